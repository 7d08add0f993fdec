"""Convolutions, pools and resizes, on attributes drawn at random."""

import random

import numpy as np
import pytest

from tests.support import floats, ints
from tests.transforms.lower.onnx.cases import (
    Open,
    case,
    check_model,
    check_node,
    each_case,
    fed,
    in_reference,
    longs,
    node_model,
    opened,
    refusal,
)

SEEDS = range(40)


def image(rng, channels, rank, least=7):
    return opened(*([rng.randint(1, 2), channels, *(rng.randint(least, least + 3) for _ in range(rank))] for _ in "ab"))


def window(rng, rank, is_dilated=True):
    kernel = [rng.randint(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [rng.randint(1, 3) for _ in kernel]}
    if rng.random() < 0.3:
        attributes["auto_pad"] = rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
        attributes["strides"] = list(map(min, kernel, attributes["strides"]))  # or onnxruntime crops
    else:
        attributes["pads"] = [rng.randrange(size) for size in kernel * 2]
        if is_dilated and rng.random() < 0.4:
            attributes["dilations"] = [rng.randint(1, 3) for _ in kernel]
    return attributes


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    rng = random.Random(seed)
    rank, group, depth, count = rng.choice([1, 2, 2, 3]), rng.randint(1, 3), rng.randint(1, 2), rng.randint(1, 2)
    attributes = window(rng, rank)
    weights, bias = floats(group * count, depth, *attributes["kernel_shape"]), floats(group * count)
    weights = fed(weights) if rng.random() < 0.15 else weights
    check_node("Conv", image(rng, group * depth, rank), weights, rng.choice([bias, None]), group=group, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed):
    rng = random.Random(seed)
    rank, group, depth, count = rng.choice([1, 2, 2, 3]), rng.randint(1, 2), rng.randint(1, 2), rng.randint(1, 2)
    attributes = window(rng, rank)
    if "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(stride) for stride in attributes["strides"]]
    weights, bias = floats(group * depth, count, *attributes["kernel_shape"]), floats(group * count)
    x = image(rng, group * depth, rank, least=4)
    check_node("ConvTranspose", x, weights, rng.choice([bias, None]), group=group, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pool(op, seed):
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 3])
    attributes = window(rng, rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = rng.randint(0, 1)
    attributes |= {
        "MaxPool": {"outputs": rng.choice([1, 1, 2]), "storage_order": rng.randint(0, 1)},
        "AveragePool": {"count_include_pad": rng.randint(0, 1)},
        "LpPool": {"p": rng.randint(1, 3)},
    }[op]
    check_node(op, image(rng, 2, rank), opset=22, **attributes)


@pytest.mark.parametrize("seed", range(80))
def test_resize(seed):
    rng = random.Random(seed)
    mode = rng.choice(["nearest", "linear", "cubic"])
    rank = 2 if mode == "cubic" else rng.choice([1, 2, 2, 2, 3])
    coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {"mode": mode, "coordinate_transformation_mode": rng.choice(coordinates)}
    if mode == "nearest":  # onnxruntime's rounding errors decide the symmetric mode's ties
        attributes["coordinate_transformation_mode"] = rng.choice([c for c in coordinates if "_symmetric" not in c])
        attributes["nearest_mode"] = rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    elif rank == 2 and rng.random() < 0.3:
        attributes["antialias"] = 1
    if mode == "cubic":
        attributes |= {"exclude_outside": rng.randint(0, 1), "cubic_coeff_a": rng.choice([-0.5, -0.75])}
    if rng.random() < 0.5:
        scales = np.array([1, 1, *rng.choices([0.5, 0.7, 1.5, 2, 2, 3], k=rank)], np.float32)
        operands = [fed(scales) if rng.random() < 0.2 else scales]
    else:
        sizes = longs(*rng.choices([1, 3, 5, 14, 16], k=rank))
        operands, attributes["axes"] = [None, fed(sizes) if rng.random() < 0.2 else sizes], list(range(2, 2 + rank))
    check_node("Resize", image(rng, 2, rank), None, *operands, tolerance=1e-4, **attributes)


IMAGE = opened([1, 4, 6, 8], [2, 4, 8, 10])
BYTES = Open(*(ints(*shape, low=0, high=256, dtype=np.uint8) for shape in ([1, 2, 6, 8], [2, 2, 7, 5])))
GRID = opened([1, 3, 5, 2], [2, 4, 2, 2], low=-1.6, high=1.6)
BOXES = Open(*(np.sort(floats(count, 2, 2, low=-2, high=14), 1).reshape(-1, 4) for count in (3, 5)))


def scales(*factors):
    return np.array(factors, np.float32)


@each_case(
    case("ConvTranspose", opened([1, 2, 4, 5], [2, 2, 4, 5]), floats(2, 3, 3, 3), strides=[2, 2], output_shape=[8, 10]),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0]),
    case("Upsample", IMAGE, scales(1, 1, 2, 1.5), opset=9, mode="linear"),
    case("Resize", IMAGE, scales(1, 1, 0.6, 0.7), opset=10),
    case("Resize", IMAGE, scales(1, 1, 1.6, 2.5), opset=10),
    case("Resize", IMAGE, scales(1, 1, 0.5, 0.5), opset=10, mode="linear"),
    case("Resize", IMAGE, scales(), scales(1, 1, 2, 2), opset=11,
         coordinate_transformation_mode="tf_half_pixel_for_nn"),
    case("Resize", IMAGE, None, scales(1, 2, 2, 1), mode="linear"),
    case("Resize", IMAGE, None, None, longs(5, 5), axes=[3, 2], keep_aspect_ratio_policy="not_larger"),
    case("Resize", BYTES, None, scales(1, 1, 2, 3)),
    case("MaxPool", BYTES, kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]),
    *(case(op, opened([1, 2, 5], [2, 2, 7])) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")),
    *(case("DepthToSpace", IMAGE, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("DepthToSpace", opened([1, 8, 2, 3], [2, 8, 3, 2]), blocksize=2, mode="CRD"),
    case("SpaceToDepth", IMAGE, blocksize=2),
    case("SpaceToDepth", IMAGE, blocksize=2, mode="CRD", opset=28, oracle=in_reference),
    *(
        case("GridSample", IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=aligns, tolerance=1e-4)
        for mode in ("nearest", "linear", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligns in (0, 1)
    ),
    case("GridSample", opened([1, 2, 3, 4, 5], [2, 2, 4, 3, 3]), opened([1, 2, 2, 3, 3], [2, 1, 2, 2, 3])),
    case("AffineGrid", opened([1, 2, 3], [2, 2, 3]), Open(longs(1, 3, 4, 5), longs(2, 3, 6, 2))),
    *(
        case("RoiAlign", IMAGE, BOXES, Open(longs(0, 0, 0), longs(1, 0, 1, 1, 0)), output_height=2, output_width=3,
             spatial_scale=0.7, sampling_ratio=ratio, mode=mode, opset=opset, tolerance=1e-4)
        for ratio, mode, opset in [(0, "avg", 16), (2, "avg", 16), (3, "avg", 10), (0, "max", 16)]
    ),
    case("MaxRoiPool", IMAGE, Open(*(np.pad(boxes, [(0, 0), (1, 0)]) for boxes in BOXES)), pooled_shape=[2, 3]),
    case("DeformConv", IMAGE, floats(6, 2, 2, 3), opened([1, 24, 3, 6], [2, 24, 4, 8]), floats(6),
         opened([1, 12, 3, 6], [2, 12, 4, 8]), group=2, offset_group=2, strides=[2, 1], dilations=[1, 2],
         pads=[1, 1, 0, 1], tolerance=1e-4),
    case("Col2Im", opened([1, 8, 8], [2, 8, 12]), Open(longs(4, 5), longs(6, 5)), longs(2, 2), strides=[2, 1],
         pads=[1, 0, 0, 0]),
    case("CausalConvWithState", opened([1, 3, 2], [2, 3, 6]), floats(3, 1, 3), floats(3), opened([1, 3, 4], [2, 3, 4]),
         dilation=2, activation="silu", outputs=2, opset=29, oracle=in_reference),
)  # fmt: skip
def test_image_ops(op, inputs, attributes):
    check_node(op, *inputs, **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("rank", [2, 3])
def test_groups_of_an_input_whose_channels_are_open(op, rank):
    model, runs = node_model(op, fed(floats(1, 4, *[5] * rank)), floats(4, 2, *[2] * rank), group=2)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "channels"
    check_model(model, *runs)


def test_a_deformable_filter_of_no_depth_is_refused():
    model, _ = node_model("DeformConv", fed(floats(1, 4, 3, 3)), floats(2, 0, 2, 2), fed(floats(1, 8, 2, 2)), opset=19)
    assert "shapes" in refusal(model)


def test_usual_layers_take_one_builtin():
    def builtins(op, *inputs, **attributes):
        return set(check_node(op, *inputs, **attributes).operators) - {"TRANSPOSE", "RESHAPE"}

    same = {"pads": [1, 1, 1, 1], "kernel_shape": [3, 3]}
    assert builtins("Conv", IMAGE, floats(5, 4, 3, 3), floats(5), **same) == {"CONV_2D"}
    assert builtins("Conv", IMAGE, floats(4, 1, 3, 3), floats(4), group=4, **same) == {"DEPTHWISE_CONV_2D"}
    assert builtins("Conv", opened([1, 4, 6], [2, 4, 9]), floats(5, 4, 3), floats(5), pads=[1, 1]) == {"CONV_2D"}
    assert builtins("ConvTranspose", IMAGE, floats(4, 3, 4, 4), floats(3), pads=[1] * 4, strides=[2, 2]) == {
        "TRANSPOSE_CONV"
    }
    assert builtins("MaxPool", IMAGE, **same) == {"MAX_POOL_2D"}
    assert builtins("AveragePool", IMAGE, **same) == {"AVERAGE_POOL_2D"}
    assert builtins("Resize", IMAGE, None, scales(1, 1, 2, 2), mode="linear") == {"RESIZE_BILINEAR"}
    assert "GATHER" not in builtins("Resize", IMAGE, None, scales(1, 1, 2, 2))
