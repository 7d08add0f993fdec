"""What a file's metadata tells an app."""

from typing import cast

from toco_py.deploy.inspect.report import DescribedTensorReport, MetadataReport
from toco_py.deploy.metadata import tensors
from toco_py.importers.tflite.metadata import Fields, read_metadata
from toco_py.model import Model

_TEXTS = ("name", "description", "version", "author", "license")


def report_on_metadata(model: Model) -> MetadataReport | None:
    fields, signature = read_metadata(model), model.signatures[0]
    if not fields:
        return None

    def side(which: str, names: list[str]) -> list[DescribedTensorReport]:
        described = tensors.described_tensors(fields, which, len(names))
        return [_tensor(name, each, model) for name, each in zip(names, described, strict=True)]

    report = cast(MetadataReport, {field: fields[field] for field in _TEXTS if fields.get(field)})
    report["inputs"], report["outputs"] = side("input", signature.inputs), side("output", signature.outputs)
    return report


def _tensor(name: str, described: Fields, model: Model) -> DescribedTensorReport:
    report: DescribedTensorReport = {"tensor": name}
    if "name" in described:
        report["name"] = described["name"]
    if content := _content(described.get("content", {})):
        report["content"] = content
    if normalization := tensors.normalization_of(described):
        report["mean"], report["std"] = list(normalization.mean), list(normalization.std)
    if labels := tensors.labels_of(described, model):
        report["labels"] = labels
    return report


def _content(content: Fields) -> str | None:
    properties = content.get("content_properties", {})
    match content.get("content_properties_type"):
        case "ImageProperties":
            return {"RGB": "RGB", "GRAYSCALE": "grey"}.get(properties.get("color_space"), "unknown colours")
        case "BoundingBoxProperties":
            order = tensors.corner_order(properties)
            return f"{order} boxes" if order else "boxes"
        case "AudioProperties":
            return f"sound at {properties.get('sample_rate', 0)} Hz"
    return None
