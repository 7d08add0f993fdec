"""Describes a model of any format: its interface, its operators and what it costs."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from toco_py import ops
from toco_py.deploy.inspect.app_metadata import report_on_metadata
from toco_py.deploy.inspect.report import QuantizationReport, RefusalReport, Report, TensorReport
from toco_py.errors import ConversionError
from toco_py.importers.files import PathLike
from toco_py.importers.request import Request
from toco_py.importers.source import Source
from toco_py.importers.sources import open_model
from toco_py.model import Array, Model, costs
from toco_py.model.interface import TensorInfo, describe_signatures
from toco_py.schema.dtypes import FLOAT16, dtype_name
from toco_py.schema.runtime_versions import least_runtime_version
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import convert_source
from toco_py.transforms.refusals import NodesRefusedError

_MOST_WEIGHTS_LISTED = 5


class Examined(NamedTuple):
    model: Model | None  # a .tflite as it is, or a source converted as far as it goes
    report: Report


def examine(
    model: PathLike | Source,
    request: Request,
    tags: Collection[str] | None = None,
    partitions: bool = False,
    latency: bool = False,
) -> Examined:
    source = open_model(model, tags)
    if source.holds_builtins:
        return _examine_file(source, request, partitions, latency)
    if partitions or latency:
        raise ConversionError("partitions and latency are measured on a .tflite file. Convert the model first")
    return _examine_source(source, request)


def _examine_file(source: Source, request: Request, partitions: bool, latency: bool) -> Examined:
    model, facts = source.read(request, {}), source.describe()
    report: Report = {"format": facts.format, "file_bytes": source.path.stat().st_size, **report_on(model)}
    report["least_runtime_version"] = facts.least_runtime_version or report["least_runtime_version"]
    report["metadata"] = [*model.metadata, *model.stale_metadata]
    report["appended_files"] = list(model.appended_files)
    if described := report_on_metadata(model):
        report["app_metadata"] = described
    if partitions or latency:
        from toco_py.deploy.inspect import performance

        if request.outputs or request.bindings:
            raise ConversionError("partitions and latency are measured on the whole file. Remove --output and --bind")
        report |= performance.measure(source.path, request, partitions, latency)
    return Examined(model, report)


def _examine_source(source: Source, request: Request) -> Examined:
    facts = source.describe()
    report: Report = {"format": facts.format, "source_operators": dict(Counter(facts.operators).most_common())}
    may_be_mistyped = any(request)
    if facts.likely_inputs is not None and facts.likely_outputs is not None:
        report["likely_inputs"], report["likely_outputs"] = facts.likely_inputs, facts.likely_outputs
        request = request._replace(outputs=request.outputs or facts.likely_outputs)
    seen: list[Model] = []
    refusals: list[RefusalReport] = []
    try:
        convert_source(source, request, Options(), Observer(after_phase=lambda _, model: seen.append(model)))
    except NodesRefusedError as error:
        refusals = [{"node": each.node, "op": each.op, "reason": each.reason} for each in error.refusals]
    except ConversionError as error:
        if not seen and may_be_mistyped:
            raise
        refusals = [{"node": None, "op": None, "reason": str(error)}]
    report |= {"converts": not refusals, "refusals": refusals}
    if not seen:
        return Examined(None, report)
    for graph in seen[-1].graphs:
        graph.sort()
    return Examined(seen[-1], report | (_interface(seen[-1]) | _weights(seen[-1]) if refusals else report_on(seen[-1])))


def report_on(model: Model) -> Report:
    """The facts of a model of builtins. Costs are those of one call of its first signature."""
    operators = [(op, op.kind) for graph in model.graphs for op in graph if isinstance(op.kind, ops.Builtin)]
    counts = Counter(kind.code_name for _, kind in operators)
    first = Model(model.signatures[:1])
    return {
        **_interface(model),
        "operators": dict(counts.most_common()),
        "custom_operators": sorted({kind.name for _, kind in operators if isinstance(kind, ops.Custom)}),
        **_weights(model),
        "multiply_adds": sum(costs.multiply_adds(op) for graph in first.graphs for op in graph),
        "peak_activation_bytes": costs.peak_bytes(first.signatures[0].graph),
        "has_loops": "WHILE" in counts,
        "quantization": _quantization(model),
        "least_runtime_version": least_runtime_version({(kind.code, kind.version(op)) for op, kind in operators}),
    }


def _interface(model: Model) -> Report:
    def tensors(infos: list[TensorInfo], arrays: list[Array]) -> list[TensorReport]:
        return [_tensor(info, x) for info, x in zip(infos, arrays, strict=True)]

    described = describe_signatures(Model([each for each in model.signatures if each.key] or model.signatures[:1]))
    graphs = {each.key: each.graph for each in reversed(model.signatures)}
    return {
        "signatures": {
            key: {"inputs": tensors(inputs, graphs[key].inputs), "outputs": tensors(outputs, graphs[key].outputs)}
            for key, (inputs, outputs) in described.items()
        }
    }


def _tensor(info: TensorInfo, x: Array) -> TensorReport:
    report: TensorReport = {
        "name": info.name,
        "dtype": info.dtype if x.is_typed else None,
        "shape": None if info.shape is None else list(info.shape),
    }
    if x.quantization and x.quantization.scale.size == 1:
        report["scale"], report["zero_point"] = x.quantization.scale.item(), x.quantization.zero_point.item()
    return report


def _weights(model: Model) -> Report:
    parameters = costs.parameters(model)
    largest = sorted(parameters, key=costs.array_bytes, reverse=True)[:_MOST_WEIGHTS_LISTED]
    return {
        "parameters": sum(map(costs.element_count, parameters)),
        "parameter_bytes": sum(map(costs.array_bytes, parameters)),
        "largest_weights": [
            {
                "layer": parameters[x].origin,
                "dtype": dtype_name(x.dtype),
                "shape": list(costs.smallest_shape(x)),
                "bytes": costs.array_bytes(x),
            }
            for x in largest
        ],
    }


def _is_real(x: Array) -> bool:
    return bool(x.quantization) or x.dtype.kind == "f"


def _quantization(model: Model) -> QuantizationReport:
    """The mode is named as `--quantize` names it."""
    weights: Counter[str] = Counter()
    for x in costs.parameters(model):
        weights[dtype_name(x.dtype)] += costs.element_count(x)
    computing = [op for graph in model.graphs for op in graph if not isinstance(op.kind, ops.Quantize | ops.Dequantize)]
    # Unpacking or looking up integer weights is not computing in integers.
    computing = [op for op in computing if any(_is_real(x) and not x.is_constant for x in op.inputs)]
    reals = [x for op in computing for x in op.outputs[:1] if _is_real(x)]
    activations = Counter(dtype_name(x.dtype) for x in reals)
    integers = [name for name, _ in activations.most_common() if "int" in name]
    if integers:
        mode = "int16x8" if integers[0] == "int16" else integers[0]
    elif any("int" in name for name in weights):
        mode = "int4" if "int4" in weights else "dynamic"
    else:
        mode = "float16" if FLOAT16.name in weights else "none"
    return {"mode": mode, "parameters": dict(weights.most_common()), "operators": dict(activations.most_common())}
