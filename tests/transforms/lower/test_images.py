import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats, ints, refusal
from tests.transforms.lower.cases import Fixed, case, differential, f32, i32, op, raw, same_as

IMAGE, VOLUME, RGB = floats(2, 7, 8, 4), floats(2, 5, 6, 7, 2), floats(2, 5, 6, 3, low=0, high=1)
RGB[0, 0, :3] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]]
FILTER, CHANNELS = Fixed(floats(3, 2, 4, 6)), [Fixed(floats(4, low=0.5, seed=seed)) for seed in range(4)]
BORDERS, STEP_2, STEP_3 = ("SAME", "VALID"), [1, 2, 2, 1], [1, 2, 1, 3, 1]
BOXES = f32([0, 0, 1, 1], [0.2, 0.9, 0.7, 0.1], [-0.2, 0.3, 0.8, 1.3])
WARPS = f32([0.9, 0.31, -4.7, -0.23, 1.1, 3.3, 0.01, -0.02], [2.3, 0, -9.1, 0, 3.7, -12.2, 0, 0])
KERNELS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")


def transposed(name, shape, filters, **options):
    """The forward op says which shape the input has."""
    forward = {"Conv2DBackpropInput": raw.Conv2D, "DepthwiseConv2dNativeBackpropInput": raw.DepthwiseConv2dNative}
    with tf.Graph().as_default():
        y = forward.get(name, raw.Conv3D)(input=tf.zeros(shape), filter=filters, **options)
    return op(name, list(shape), Fixed(filters), floats(*y.shape), **options)


def boxes(*shape):
    corners = floats(*shape, 2, low=0, high=0.7)
    return np.concatenate([corners, corners + floats(*shape, 2, low=0.2, high=0.5, seed=1)], -1)


SCORES = np.round(floats(30, low=0, high=1), 1)  # with ties
FLAT = f32([0, 0, 0, 1], [0, 0, 1, 1], [0, 0, 1, 1], [0.5, 0.5, 0.5, 0.5])
HALF_OVERLAP = f32([0, 0, 1, 1], [0, 0, 1, 0.5], [0, 0, 1, 0.6])

CASES = [
    *(op("Conv2D", IMAGE, FILTER, strides=STEP_2, padding=border) for border in BORDERS),
    op(
        "Conv2D",
        IMAGE,
        floats(2, 2, 4, 3),
        strides=[1] * 4,
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 2, 0, 3, 0, 0],
    ),
    op("DepthwiseConv2dNative", IMAGE, FILTER, strides=STEP_2, padding="SAME"),
    *(op("Conv3D", VOLUME, Fixed(floats(2, 3, 2, 2, 3)), strides=STEP_3, padding=border) for border in BORDERS),
    case("Conv3D and Relu", lambda x: tf.nn.relu(tf.nn.conv3d(x, floats(2, 3, 2, 2, 3), STEP_3, "SAME")), VOLUME),
    op("Conv", IMAGE[None], FILTER, strides=STEP_2, padding="SAME", batch_dims=2),
    op(
        "FusedPadConv2D",
        IMAGE[:1],
        [[0, 0], [1, 2], [1, 0], [0, 0]],
        FILTER,
        mode="REFLECT",
        strides=STEP_2,
        padding="VALID",
    ),
    op(
        "FusedResizeAndPadConv2D",
        IMAGE[:1],
        [9, 5],
        [[0, 0]] * 4,
        FILTER,
        mode="SYMMETRIC",
        strides=STEP_2,
        padding="VALID",
    ),
    *(
        transposed(name, IMAGE.shape, floats(3, 2, 4, 2), strides=STEP_2, padding=border)
        for name in ("Conv2DBackpropInput", "DepthwiseConv2dNativeBackpropInput")
        for border in BORDERS
    ),
    *(
        transposed("Conv3DBackpropInputV2", VOLUME.shape, floats(2, 3, 2, 2, 3), strides=STEP_3, padding=border)
        for border in BORDERS
    ),
    *(op(name, IMAGE, ksize=[1, 3, 1, 1], strides=STEP_2, padding="SAME") for name in ("MaxPool", "AvgPool")),
    op("MaxPool", IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
    op("MaxPoolV2", IMAGE, [1, 2, 3, 1], STEP_2, padding="VALID"),
    *(
        op(name, VOLUME, ksize=[1, 3, 2, 4, 1], strides=STEP_3, padding=border)
        for name in ("MaxPool3D", "AvgPool3D")
        for border in BORDERS
    ),
    *(
        op(
            "MaxPoolWithArgmax",
            IMAGE.round(),
            ksize=[1, 3, 4, 1],
            strides=STEP_2,
            padding=border,
            include_batch_in_index=flag,
        )
        for border, flag in zip(BORDERS, (True, False), strict=True)
    ),
    *(
        op("ExtractImagePatches", IMAGE, ksizes=[1, 3, 2, 1], strides=STEP_2, rates=[1, 2, 3, 1], padding=border)
        for border in BORDERS
    ),
    op("ExtractVolumePatches", VOLUME, ksizes=[1, 2, 3, 2, 1], strides=STEP_3, padding="SAME"),
    *(
        op("Dilation2D", x, Fixed(x[0, :3, :2]), strides=STEP_2, rates=[1, 2, 1, 1], padding="SAME")
        for x in (IMAGE, ints(2, 7, 8, 4))
    ),
    op("LRN", IMAGE, depth_radius=1),
    *(
        op(name, IMAGE, *CHANNELS, is_training=is_training, results=slice(3))
        for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
        for is_training in (False, True)
    ),
    *(
        op(name, IMAGE, size, **options)
        for name in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic")
        for size, options in (([11, 5], {"half_pixel_centers": True}), (i32(3, 13), {"align_corners": True}))
    ),
    *(op("ResizeArea", IMAGE, size, align_corners=flag) for size, flag in (([3, 11], False), (i32(4, 3), True))),
    *(op("ScaleAndTranslate", IMAGE, [3, 11], [3 / 7, 1.3], [0.2, -1.0], kernel_type=kernel) for kernel in KERNELS),
    op("ScaleAndTranslate", IMAGE, i32(3, 11), f32(0.4, 1.3), f32(0, 2), antialias=False),
    *(op("CropAndResize", IMAGE, BOXES, i32(1, 0, 1), size, extrapolation_value=9) for size in ([4, 5], i32(1, 3))),
    op("CropAndResize", IMAGE, BOXES, i32(1, 0, 1), [5, 6], method="nearest"),
    op("CropAndResize", IMAGE, BOXES[:0], i32(), [2, 2]),
    op("ImageProjectiveTransformV2", IMAGE, WARPS, i32(9, 6), interpolation="NEAREST"),
    *(
        op(
            "ImageProjectiveTransformV3",
            IMAGE,
            WARPS,
            [9, 11],
            0.5,
            interpolation="BILINEAR",
            fill_mode=mode,
            tolerance=5e-5,
        )
        for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
    ),
    *(op(name, RGB) for name in ("RGBToHSV", "HSVToRGB")),
    *(
        op(name, RGB, np.float32(amount))
        for name, amount in (("AdjustHue", -0.3), ("AdjustSaturation", 1.4), ("AdjustContrastv2", 2))
    ),
    op("NonMaxSuppression", boxes(30), SCORES, 10, iou_threshold=0.3),
    op("NonMaxSuppressionV2", HALF_OVERLAP, f32(3, 2, 1), np.int32(2**31 - 1), np.float32(0.5)),
    *(op("NonMaxSuppressionV2", FLAT, f32(4, 3, 2, 1), 9, np.float32(overlap)) for overlap in (0.5, 1)),
    op("NonMaxSuppressionV5", FLAT, f32(4, 3, 2, 1), 6, 0.5, 0.0, 1.0, pad_to_max_output_size=True),
    op("NonMaxSuppressionV2", boxes(0), f32(), 5, 0.5),
    *(op("NonMaxSuppressionV3", boxes(30), SCORES, 50, overlap, 0.2) for overlap in (0.0, 0.4, 1.0)),
    op("NonMaxSuppressionV4", boxes(30), SCORES, 40, 0.3, np.float32(0.5), pad_to_max_output_size=True),
    *(op("NonMaxSuppressionV5", boxes(30), floats(30), 25, 0.3, 0.1, sigma) for sigma in (0.0, 0.5, np.float32(0))),
    op("NonMaxSuppressionWithOverlaps", floats(9, 9, low=0, high=1), floats(9), 3, 0.7, -1.0),
    *(
        op("CombinedNonMaxSuppression", boxes(2, 12, sets), floats(2, 12, 3), 4, most, 0.3, 0.4, pad_per_class=flag)
        for sets, most, flag in ((1, 20, False), (3, 5, False), (3, 20, True))
    ),
]

test_agrees_with_tensorflow = differential(CASES)


def test_whole_image_crops_lose_the_same_edges_to_rounding():
    sizes = [(rows, columns) for rows in range(2, 30, 3) for columns in (rows + 1, rows + 2)]
    check(lambda x, at: [tf.image.crop_and_resize(x, at, [0], size) for size in sizes], floats(1, 14, 24, 1), BOXES[:1])


def channels_first(function):
    return lambda x: tf.experimental.numpy.moveaxis(function(tf.experimental.numpy.moveaxis(x, -1, 1)), 1, -1)


@pytest.mark.parametrize("border", BORDERS)
def test_grouped_transposed_convolution(border):
    """TensorFlow has no CPU kernel for it, so each group's own result is the reference."""
    filters, x = floats(3, 2, 2, 6), floats(2, *((4, 4) if border == "SAME" else (3, 4)), 6)

    def grouped(x):
        return raw.Conv2DBackpropInput(
            input_sizes=IMAGE.shape, filter=filters, out_backprop=x, strides=STEP_2, padding=border
        )

    def by_group(x):
        parts = zip(tf.split(x, 2, 3), np.split(filters, 2, 3), strict=True)
        return tf.concat([tf.nn.conv2d_transpose(y, w, [2, 7, 8, 2], STEP_2, border) for y, w in parts], 3)

    same_as(grouped, by_group, x)


def test_volumes_with_channels_first():
    filters = floats(2, 3, 2, 2, 3)

    def network(x, layout, step):
        y = tf.nn.conv3d(x, filters, step, "SAME", layout)
        y = tf.nn.max_pool3d(y, 2, 1, "SAME", layout)
        return raw.Conv3DBackpropInputV2(
            input_sizes=tf.shape(x), filter=filters, out_backprop=y, strides=step, padding="SAME", data_format=layout
        )

    same_as(
        channels_first(lambda x: network(x, "NCDHW", [1, 1, 2, 1, 3])), lambda x: network(x, "NDHWC", STEP_3), VOLUME
    )


def test_an_empty_window_is_refused():
    assert "is empty" in refusal(lambda x: tf.nn.conv2d(x, tf.zeros([0, 2, 1, 1]), 1, "SAME"), floats(1, 4, 4, 1))


def test_space_to_batch_of_a_volume_with_channels_first():
    def function(x):
        spread = tf.space_to_batch(x, [1, 2, 2, 2], [[0, 0], [1, 1], [0, 0], [2, 0]])
        return spread, tf.batch_to_space(spread * 2, [1, 2, 2, 2], [[0, 0], [1, 1], [0, 0], [1, 0]])

    check(function, floats(2, 3, 4, 6, 4), shapes=[[None, 3, 4, 6, 4]], more=[[floats(1, 3, 4, 6, 4)]])
