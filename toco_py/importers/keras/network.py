"""Spells a model out as one list of calls, through the models and wrappers inside it, and names every tensor."""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import Any

from toco_py.importers.keras.calls import NodeKey, Wiring
from toco_py.importers.keras.layers import MODELS, Layer, Link, UnknownModelError, flatten, map_leaves
from toco_py.importers.keras.masks import SEQUENCE_LAYERS_DROP_MASKS, pass_masks_in, pass_masks_on
from toco_py.importers.keras.tensors import Calls, Tensor

_CALLS_KEEP_THEIR_TRAINING_FLAG = (3, 16)  # as in Keras 2. In between, the model's own flag overrode it


class Network:
    def __init__(self, model: Layer) -> None:
        if model.class_name not in MODELS:
            raise UnknownModelError(f"the model is of class {model.class_name}, whose code is not in the file")
        self.calls = Calls()
        self._wiring = cache(Wiring)
        self._models: dict[str, Tensor] = {}  # the results of the models inside, by path
        self._own_names: dict[str, str] = {}  # for each path, its end that lies in the innermost model
        if model.class_name == "Functional":
            wiring = self._wiring(model)
            self.input_structure = map_leaves(lambda link: _input(wiring.layers[link.layer]), wiring.inputs)
        else:
            self.input_structure = _sequential_input(model)
        inputs = flatten(self.input_structure)
        results = self._apply_model(model, "", inputs, is_training=False)
        self.inputs = dict(zip(_input_names(self.input_structure), inputs, strict=True))
        self.outputs = self._named_outputs(model, results)
        self.tensors = self._named_tensors(inputs)

    def _apply(
        self, layer: Layer, path: str, args: list[Any], kwargs: dict[str, Any], count: int, is_training: bool
    ) -> list[Tensor]:
        """`count` is the number of results that are read."""
        flag = kwargs.pop("training", None)
        if flag is not None and not (3, 0) <= layer.version < _CALLS_KEEP_THEIR_TRAINING_FLAG:
            is_training = bool(flag)
        if layer.class_name.startswith(("ops.", "tf.")):
            return self.calls.add(layer, path, args, kwargs, count)
        if not args and "inputs" in kwargs:
            args = [kwargs.pop("inputs")]
        mask = pass_masks_in(layer, args, kwargs)
        if layer.class_name in MODELS:
            results = self._apply_model(layer, f"{path}/", self._enter(layer, path, args[0], mask), is_training)
            self._models |= {f"{path}:{index}" if index else path: x for index, x in enumerate(results)}
            return results
        if layer.class_name == "TimeDistributed":
            return self._apply_at_each_step(layer, path, args[0], mask, count, is_training)
        if layer.class_name == "SpectralNormalization" and not is_training:  # training has normalised the kernel
            return self._apply(layer.children["layer"], path, args, kwargs, count, is_training)
        if is_training:
            kwargs["training"] = True
        results = self.calls.add(layer, path, args, kwargs, count)
        if layer.class_name == "TextVectorization":
            _declare_tokens(results[0], layer)
        pass_masks_on(self.calls, layer, mask)
        return results

    def _enter(self, model: Layer, path: str, given: Any, masks: Any) -> list[Tensor]:
        """A model's arguments, fitted to its input layers."""
        if model.class_name == "Functional":
            wiring = self._wiring(model)
            layers = [wiring.layers[link.layer] for link in flatten(wiring.inputs)]
            if isinstance(given, dict) and not isinstance(wiring.inputs, dict):
                given, masks = ([each[layer.name] for layer in layers] for each in (given, masks))
        else:
            layers = [layer for layer in model.members[:1] if layer.class_name == "InputLayer"]
        if not layers:
            return flatten(given)
        fitted = []
        for layer, x, mask in zip(layers, flatten(given), flatten(masks), strict=True):
            fitted += self._apply(layer, self._path(f"{path}/", layer.name), [x], {"mask": mask}, 1, False)
        return fitted

    def _path(self, prefix: str, name: str) -> str:
        self._own_names[prefix + name] = name
        return prefix + name

    def _apply_model(self, model: Layer, prefix: str, inputs: list[Tensor], is_training: bool) -> list[Tensor]:
        if model.class_name == "Functional":
            return self._apply_functional(self._wiring(model), prefix, inputs, is_training)
        repeats: Counter[str] = Counter()
        for layer in model.members:
            if layer.class_name != "InputLayer":
                if any(each.settings.get("return_state") for each in (layer, *layer.children.values())):
                    raise UnknownModelError(f"layer {layer.name!r} ({layer.class_name}) has several results")
                path = self._path(prefix, _call_name(layer.name, repeats[layer.name]))
                inputs = self._apply(layer, path, [_one_or_all(inputs)], {}, 1, is_training)
                repeats[layer.name] += 1
        return inputs

    def _apply_functional(self, wiring: Wiring, prefix: str, inputs: list[Tensor], is_training: bool) -> list[Tensor]:
        results: dict[NodeKey, list[Tensor]] = {
            wiring.key(link): [x] for link, x in zip(flatten(wiring.inputs), inputs, strict=True)
        }

        def tensor_of(link: Any) -> Any:
            if not isinstance(link, Link):
                return link
            tensor = results[wiring.key(link)][link.result]
            if tensor.call and link.dtype:
                tensor.dtype, tensor.shape = link.dtype, link.shape
            return tensor

        for key in wiring.in_order():
            layer, args, kwargs, _ = wiring.nodes[key]
            args, kwargs = map_leaves(tensor_of, [args, kwargs])
            path = self._path(prefix, _call_name(*key))
            results[key] = self._apply(layer, path, args, kwargs, wiring.result_counts[key], is_training)
        return [tensor_of(link) for link in flatten(wiring.outputs)]

    def _apply_at_each_step(
        self, wrapper: Layer, path: str, given: Any, masks: Any, count: int, is_training: bool
    ) -> list[Tensor]:
        """The steps become a part of the batch."""
        inner, add_step = wrapper.children["layer"], self.calls.add_step
        sequences, mask = flatten(given), flatten(masks)[0]
        rows = [add_step("MergeSteps", wrapper, f"{path}/steps_{index}", x) for index, x in enumerate(sequences)]
        if mask:
            rows[0].mask = add_step("MergeSteps", wrapper, f"{path}/steps_mask", mask)
        inner_path = self._path(f"{path}/", inner.name)
        merged = self._apply(inner, inner_path, [_one_or_all(rows)], {}, count, is_training)
        results = []
        for index, y in enumerate(merged):
            name = f"{path}:{index}" if index else path
            result = add_step("SplitSteps", wrapper, name, y, sequences[0])
            if wrapper.is_keras_2 and y.mask:
                result.mask = add_step("SplitSteps", wrapper, f"{name}/mask", y.mask, sequences[0])
            elif wrapper.is_keras_2 and mask:
                result.mask = add_step("StepMask", wrapper, f"{name}/mask", mask)
            elif wrapper.version < SEQUENCE_LAYERS_DROP_MASKS:
                result.mask = mask
            results.append(result)
        return results

    def _named_outputs(self, model: Layer, results: list[Tensor]) -> dict[str, Tensor]:
        """By a dict's keys, by the layers' names in Keras 2, or else by number."""
        if model.class_name == "Functional":
            structure = self._wiring(model).outputs
            names = [link.layer for link in flatten(structure)]
        else:
            structure, names = None, [model.members[-1].name] * len(results)
        if isinstance(structure, dict) and all(isinstance(link, Link) for link in structure.values()):
            by_key = dict(zip(sorted(structure), results, strict=True))
            return {key: by_key[key] for key in structure}
        if not model.is_keras_2:
            return {f"output_{index}": x for index, x in enumerate(results)}
        outputs: dict[str, Tensor] = {}
        repeats: Counter[str] = Counter()
        for name, x in zip(names, results, strict=True):
            free = name
            while free in outputs:
                repeats[name] += 1
                free = f"{name}_{repeats[name]}"
            outputs[free] = x
        return outputs

    def _named_tensors(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        """Each by its path, and by its layer's own name where no other layer has that."""
        tensors = {x.name: x for x in (*inputs, *(x for call in self.calls for x in call.results))} | self._models
        counts = Counter(self._own_names.values())
        for path, name in self._own_names.items():
            if counts[name] > 1 or name in tensors or path not in tensors:
                continue
            first = tensors[name] = tensors[path]
            if first.call and first.name == path:  # not a model, whose result has its last layer's name
                for x in first.call.results:
                    x.name = name + x.name.removeprefix(path)
                    tensors[x.name] = x
        return tensors


def _one_or_all(tensors: list[Tensor]) -> Tensor | list[Tensor]:
    return tensors[0] if len(tensors) == 1 else tensors


def _call_name(name: str, index: int) -> str:
    return f"{name}@{index + 1}" if index else name


def _input(layer: Layer, name: str | None = None) -> Tensor:
    if layer.class_name == "InputLayer" and any(layer.settings.get(key) for key in ("sparse", "ragged", "type_spec")):
        raise UnknownModelError(f"layer {layer.name!r} (InputLayer) is sparse or ragged")
    tensor = Tensor(name or layer.name)
    tensor.dtype = "float32" if layer.policy.startswith(("mixed_", "int8_from")) else layer.policy
    tensor.shape = layer.input_shape
    return tensor


def _sequential_input(model: Layer) -> Tensor:
    """Older files leave out the input layer, and give the shape to the first layer, however deep that lies."""
    first = model.members[0]
    if first.class_name == "InputLayer":
        return _input(first)
    layer = first
    while layer.input_shape is None and layer.class_name in MODELS:
        layer = next((each for each in layer.members if each.class_name == "InputLayer"), layer.members[0])
    tensor = _input(layer, f"{first.name}_input" if model.is_keras_2 else "input_layer")
    tensor.shape = layer.input_shape or model.input_shape
    return tensor


def _input_names(structure: Any, key: str | None = None) -> list[str]:
    """An input in a dict is named by its key."""
    if isinstance(structure, dict):
        return [name for key in sorted(structure) for name in _input_names(structure[key], key)]
    if isinstance(structure, list):
        return [name for item in structure for name in _input_names(item)]
    return [key or structure.name]


def _declare_tokens(tokens: Tensor, layer: Layer) -> None:
    """So that a model can be cut after its TextVectorization, which has no lowering to infer this from."""
    settings = layer.settings
    if settings.get("output_mode") == "int":
        tokens.dtype, tokens.shape = "int64", [None, settings.get("output_sequence_length")]
    else:
        width = settings.get("max_tokens") if settings.get("pad_to_max_tokens") else settings.get("vocabulary_size")
        is_counted = not layer.is_keras_2 and settings.get("output_mode") != "tf_idf"
        tokens.dtype, tokens.shape = "int64" if is_counted else "float32", [None, width]
