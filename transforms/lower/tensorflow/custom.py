"""Ops whose custom kernels LiteRT ships."""

from collections.abc import Mapping, Sequence
from typing import Any

from flatbuffers import flexbuffers

from toco_py.errors import NodeError
from toco_py.model import Array, Dim, dims
from toco_py.ops import DETECTION
from toco_py.schema.dtypes import FLOAT32
from toco_py.schema.protos import Message
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.lower.tensorflow.keeping import custom_call, plain_attributes, whole_node
from toco_py.transforms.resolve.lowering import Lowering


def _shipped(
    g: Lowering, name: str, options: Mapping[str, Any], inputs: Sequence[Array], *shapes: Sequence[Dim]
) -> list[Array]:
    return custom_call(
        g, name, flexbuffers.Dumps(dict(options)), inputs, [(FLOAT32, tuple(each)) for each in shapes], True
    )


@lowers("AudioSpectrogram")
def spectrogram(g: Lowering, x: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> list[Array]:
    g.assume(x, None, None)
    samples, channels = x.shape
    frames = max((samples - window_size) // stride + 1, 0) if isinstance(samples, int) else dims.unknown_size()
    options = {"window_size": window_size, "stride": stride, "magnitude_squared": magnitude_squared}
    return _shipped(g, g.op, options, [x], (channels, frames, (1 << (window_size - 1).bit_length()) // 2 + 1))


@lowers("Mfcc", also_reads=["lower_frequency_limit", "upper_frequency_limit", "filterbank_channel_count"])
def mfcc(g: Lowering, x: Array, rate: Array, *, dct_coefficient_count: int) -> list[Array]:
    g.assume(x, None, None, None)
    options = plain_attributes(whole_node(g))
    if options["lower_frequency_limit"] % 1 or options["upper_frequency_limit"] % 1:
        raise NodeError("LiteRT's kernel drops the fractions of the frequency limits. Use whole numbers of hertz")
    return _shipped(g, g.op, options, [x, rate], (*x.shape[:2], dct_coefficient_count))


@lowers(DETECTION)
def detection(g: Lowering, *inputs: Array) -> list[Array]:
    return detect(g, whole_node(g), inputs)


def detect(g: Lowering, node: Message, inputs: Sequence[Array]) -> list[Array]:
    """Boxes, classes, scores and their count. `node` is anything that has TensorFlow attributes."""
    options = plain_attributes(node)
    count = options["max_detections"] * options["max_classes_per_detection"]
    return _shipped(g, DETECTION, options, inputs, (1, count, 4), (1, count), (1, count), (1,))
