"""What the metadata says of one input or output."""

from collections.abc import Sequence

from toco_py.importers.tflite.metadata import Fields, first_subgraph, read_metadata
from toco_py.model import Model
from toco_py.runtimes.samples.scaling import Normalization

AXIS_LABELS, VALUE_LABELS = "TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS"
CORNERS = {"yxyx": [1, 0, 3, 2], "xyxy": [0, 1, 2, 3]}  # where the left, top, right and bottom are
_NORMALIZATION = "NormalizationOptions"


def content(properties_type: str = "FeatureProperties", axes: Sequence[int] = (), **properties: object) -> Fields:
    """`axes` are the first and the last that one item takes up."""
    fields: Fields = {"content_properties_type": properties_type, "content_properties": properties}
    if axes:
        fields["range"] = dict(zip(("min", "max"), axes, strict=True))
    return fields


def corner_order(properties: Fields) -> str | None:
    if properties.get("type") != "BOUNDARIES":
        return None
    index = properties.get("index") or CORNERS["xyxy"]
    return next((order for order, corners in CORNERS.items() if corners == index), None)


def described_tensors(fields: Fields, side: str, count: int) -> list[Fields]:
    """`side` is input or output. The descriptions are the metadata's own, to be edited in place."""
    tensors: list[Fields] = first_subgraph(fields).get(f"{side}_tensor_metadata", [])
    return tensors if len(tensors) == count else [{} for _ in range(count)]


def normalization_of(tensor: Fields) -> Normalization | None:
    for unit in tensor.get("process_units", []):
        if unit.get("options_type") == _NORMALIZATION:
            mean, std = (unit.get("options", {}).get(field, []) for field in Normalization._fields)
            if len(mean) == len(std) > 0 and min(std) > 0:
                return Normalization.of(mean, std)
    return None


def described_normalization(model: Model, position: int) -> Normalization | None:
    inputs = model.signatures[0].inputs
    return normalization_of(described_tensors(read_metadata(model), "input", len(inputs))[position])


def set_normalization(tensor: Fields, normalization: Normalization) -> None:
    others = [unit for unit in tensor.get("process_units", []) if unit.get("options_type") != _NORMALIZATION]
    tensor["process_units"] = [{"options_type": _NORMALIZATION, "options": normalization._asdict()}, *others]


def label_files(tensor: Fields) -> list[Fields]:
    """Any after the first are translations."""
    return [each for each in tensor.get("associated_files", []) if each.get("type") in (AXIS_LABELS, VALUE_LABELS)]


def labels_of(tensor: Fields, model: Model) -> list[str] | None:
    for each in label_files(tensor)[:1]:
        if contents := model.appended_files.get(each.get("name", "")):
            return [line.decode(errors="replace") for line in contents.splitlines()]
    return None


def set_labels(tensor: Fields, model: Model, labels: Sequence[str], file_type: str) -> None:
    replaced = label_files(tensor)
    for each in replaced:
        model.appended_files.pop(each.get("name", ""), None)
    others = [each for each in tensor.get("associated_files", []) if each not in replaced]
    name = "labels.txt"
    while name in model.appended_files:
        name = f"class_{name}"
    model.appended_files[name] = "".join(f"{label}\n" for label in labels).encode(errors="replace")
    tensor["associated_files"] = [
        {"name": name, "description": "The names of the classes.", "type": file_type},
        *others,
    ]
