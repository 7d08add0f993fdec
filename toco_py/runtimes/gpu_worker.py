"""LiteRT's GPU accelerator, as `gpu.py` runs it in a `Worker`."""

from typing import Any

import numpy as np
from ai_edge_litert import compiled_model as litert
from ai_edge_litert import schema_py_generated as schema


class Server:
    def load(self, contents: bytes, in_float32: bool, may_use_cpu: bool) -> int:
        """Returns the number of operators in the first subgraph."""
        devices = litert.HardwareAccelerator.GPU
        if may_use_cpu:
            devices |= litert.HardwareAccelerator.CPU
        options = litert.Options(hardware_accelerators=devices, gpu_options=litert.GpuOptions(enforce_f32=in_float32))
        self._file = schema.Model.GetRootAs(contents)  # it also keeps the weights alive
        self._model = litert.CompiledModel.from_buffer(contents, options=options)
        return int(self._file.Subgraphs(0).OperatorsLength())

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The accelerator knows tensors only by the names that a signature gives them, if there is one."""
        file, graph = self._file, self._file.Subgraphs(0)
        fed = [graph.Inputs(index) for index in range(graph.InputsLength())]
        fetched = [graph.Outputs(index) for index in range(graph.OutputsLength())]
        key = self._model.get_signature_by_index(0)["key"]
        input_names = output_names = {index: (graph.Tensors(index).Name() or b"").decode() for index in fed + fetched}
        signatures = [
            schema.SignatureDefT.InitFromObj(file.SignatureDefs(i)) for i in range(file.SignatureDefsLength())
        ]
        for signature in signatures:
            if signature.subgraphIndex == 0:
                key = signature.signatureKey.decode()
                input_names = {each.tensorIndex: each.name.decode() for each in signature.inputs or ()}
                output_names = {each.tensorIndex: each.name.decode() for each in signature.outputs}
        results = self.run_signature(key, {input_names[index]: x for index, x in zip(fed, inputs, strict=True)})
        return [results[output_names[index]] for index in fetched]

    def run_signature(self, key: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        model = self._model
        declared = model.get_input_tensor_details(key)
        for name, value in inputs.items():
            if tuple(declared[name]["shape"]) != value.shape:
                model.resize_input_tensor_by_name(key, name, value.shape)
        fed = {name: model.create_input_buffer_by_name(key, name) for name in inputs}
        fetched = {name: model.create_output_buffer_by_name(key, name) for name in model.get_output_tensor_details(key)}
        for name, value in inputs.items():
            fed[name].write(value)
        model.run_by_name(key, fed, fetched)
        return {name: _read(buffer) for name, buffer in fetched.items()}


def _read(buffer: Any) -> np.ndarray:
    details = buffer.get_tensor_details()
    shape = details["shape"]
    return np.asarray(buffer.read(int(np.prod(shape)), np.dtype(details["dtype"]).type)).reshape(shape)
