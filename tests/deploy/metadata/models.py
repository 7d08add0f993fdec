"""Small models that know four colours. They choose wrongly as soon as their pixels are scaled wrongly."""

from pathlib import Path

import numpy as np

from tests.support import tf, trace, v1

NAMES = ["night", "slate", "snow", "brick red"]
COLOURS = np.array([[20, 20, 30], [110, 115, 125], [235, 235, 235], [200, 70, 50]], np.uint8)
HEIGHT, WIDTH = 16, 32
CENTRED = {"mean": 127.5, "std": 127.5}
IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
PLAIN = np.broadcast_to(COLOURS[:, None, None], (len(COLOURS), HEIGHT, WIDTH, 3))
# Left, top, width and height of a patch of each of the last two colours, on the first.
PATCHES = {"snow": [16, 0, 16, 8], "brick red": [0, 8, 16, 8]}
CLASSES = np.zeros((HEIGHT, WIDTH), int)
CLASSES[:8, 16:], CLASSES[8:, :16] = 2, 3
SCENE = COLOURS[CLASSES]
QUARTERS = np.float32([[0, 0, 0.5, 0.5], [0, 0.5, 0.5, 1], [0.5, 0, 1, 0.5], [0.5, 0.5, 1, 1]])


def photos(count=24):
    """Quarters of random colours, with noise."""
    rng = np.random.default_rng(0)
    colours = COLOURS[rng.integers(0, len(COLOURS), (count, 2, 2))]
    colours[: count // 2] = colours[: count // 2, :1, :1]
    images = colours.repeat(HEIGHT // 2, 1).repeat(WIDTH // 2, 2)
    return np.clip(images + rng.normal(0, 12, images.shape), 0, 255).astype(np.uint8)


def logits(x, scaling=CENTRED):
    """For each pixel, highest for the nearest colour."""
    std = np.broadcast_to(scaling["std"], 3)
    centres = (COLOURS - np.array(scaling["mean"])) / std
    weights = 8 * centres * (std / 127.5) ** 2
    bias = -(weights * centres).sum(1) / 2
    return tf.nn.conv2d(x, np.float32(weights.T)[None, None], 1, "SAME") + np.float32(bias)


def classifier(x, scaling=CENTRED):
    return tf.nn.softmax(tf.reduce_mean(logits(x, scaling), [1, 2]))


def quarter_scores(x):
    """Without the first two colours, which are background."""
    pooled = tf.nn.avg_pool2d(logits(x), [HEIGHT // 2, WIDTH // 2], [HEIGHT // 2, WIDTH // 2], "VALID")
    return tf.nn.softmax(tf.reshape(pooled, [-1, 4, len(COLOURS)]))[..., 2:]


def suppressing_detector(x, unused_classes=(0, 0)):
    scores = tf.pad(quarter_scores(x), [(0, 0), (0, 0), unused_classes])
    return list(tf.image.combined_non_max_suppression(QUARTERS[None, :, None], scores, 3, 5, score_threshold=0.3))


def ranking_detector(x, boxes=QUARTERS):
    """Its outputs come in an odd order, with integer classes and a scalar count."""
    scores = quarter_scores(x)
    best, order = tf.math.top_k(tf.reduce_max(scores, -1), 3)
    classes = tf.gather(tf.argmax(scores, -1), order, batch_dims=1)
    return best, tf.reduce_sum(tf.cast(best > 0.3, tf.int32)), tf.gather(boxes, order), classes


def save(function, shape=(None, HEIGHT, WIDTH, 3), dtype=np.float32, edit=None):
    """Writes m.pb, and returns the arguments that convert it."""
    graph, _, outputs = trace(function, [np.zeros((), dtype)], [shape])
    graph_def = graph.as_graph_def()
    if edit:
        edit(graph_def)
    Path("m.pb").write_bytes(graph_def.SerializeToString())
    return {"model": "m.pb", "output": "m.tflite", "outputs": [y.op.name for y in outputs]}


def save_post_processed_detector():
    """As the Object Detection API exports one."""

    def detector(x):
        scores = tf.pad(quarter_scores(x), [(0, 0), (0, 0), (1, 0)])
        anchors = np.concatenate([(QUARTERS[:, :2] + QUARTERS[:, 2:]) / 2, QUARTERS[:, 2:] - QUARTERS[:, :2]], 1)
        return tf.raw_ops.IdentityN(input=[tf.zeros([1, 4, 4]), scores, anchors, x], name="detect")[::-1]

    def edit(graph_def):
        (node,) = (each for each in graph_def.node if each.name == "detect")
        node.op = "TFLite_Detection_PostProcess"
        del node.attr["T"], node.input[-1]
        for name, count in {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}.items():
            node.attr[name].CopyFrom(v1.AttrValue(i=count))
        for name in ("y_scale", "x_scale", "h_scale", "w_scale", "nms_score_threshold", "nms_iou_threshold"):
            node.attr[name].CopyFrom(v1.AttrValue(f=0.4))

    return save(detector, edit=edit)
