"""A SavedModel whose weights do not fit into a flatbuffer."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.models.reference import record_saved_model
from benchmarks.source import SAMPLE_COUNT, SAVED_MODEL

WIDTH, LAYERS = 8192, 12  # 3.2 GB


def dense_stack(folder: Path) -> None:
    rng, module = np.random.default_rng(0), tf.Module()
    scale = np.float32(WIDTH**-0.5)
    module.kernels = [tf.Variable(rng.standard_normal((WIDTH, WIDTH), np.float32) * scale) for _ in range(LAYERS)]
    module.gains = [tf.Variable(rng.uniform(1.2, 1.6, WIDTH).astype(np.float32)) for _ in range(LAYERS)]

    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        for kernel, gain in zip(module.kernels, module.gains, strict=True):
            x = tf.nn.relu(x @ kernel * gain)
        return {"y": x}

    signature = tf.function(serve, input_signature=[tf.TensorSpec([None, WIDTH], name="x")], autograph=False)
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signatures=signature)
    module.kernels.clear()
    record_saved_model(folder, {"x": rng.standard_normal((SAMPLE_COUNT, 1, WIDTH), np.float32)})
