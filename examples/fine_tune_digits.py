"""Fine-tune the digits model in LiteRT, on digits that are seen in a mirror.

Needs tensorflow to export the model, and after that only ai-edge-litert. Writes into the current folder:

    digits_trainable/          a SavedModel with the signatures infer, train, get_weights and set_weights
    digits_trainable.tflite    the same, with builtin operators only
    digits_weights.npz         the weights after training
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import toco_py

HERE = Path(__file__).parent
IMAGES, LABELS = tf.TensorSpec([None, 8, 8, 1]), tf.TensorSpec([None], tf.int32)
TRAINING_IMAGES, BATCH_SIZE, EPOCHS = 150, 25, 20


def export(folder: str) -> None:
    module = tf.Module()
    model = module.model = tf.saved_model.load(str(HERE / "digits"))
    trainable = list(model.trainable_variables)
    weights = {f"w{index}": variable for index, variable in enumerate(trainable)}
    optimizer = keras.optimizers.Adam(0.01)
    optimizer.build(trainable)
    module.optimizer_state = optimizer.variables

    @tf.function
    def infer(image):
        return model.serve(image)

    @tf.function
    def train(image, label):
        with tf.GradientTape() as tape:
            of_label = tf.gather(model.serve(image)["probabilities"], label, batch_dims=1)
            loss = -tf.reduce_mean(tf.math.log(of_label + 1e-20))
        optimizer.apply(tape.gradient(loss, trainable), trainable)
        return {"loss": loss}

    @tf.function
    def get_weights():
        return {name: variable.read_value() for name, variable in weights.items()}

    @tf.function
    def set_weights(**values):
        for name, value in values.items():
            weights[name].assign(value)
        return {"count": tf.constant(len(values))}  # a signature needs an output

    weight_specs = {name: tf.TensorSpec(variable.shape) for name, variable in weights.items()}
    signatures = {
        "infer": infer.get_concrete_function(IMAGES),
        "train": train.get_concrete_function(IMAGES, LABELS),
        "get_weights": get_weights.get_concrete_function(),
        "set_weights": set_weights.get_concrete_function(**weight_specs),
    }
    tf.saved_model.save(module, folder, signatures)


def report(when: str, interpreter: Interpreter, images: np.ndarray, labels: np.ndarray) -> None:
    guesses = interpreter.get_signature_runner("infer")(image=images)["probabilities"].argmax(1)
    print(f"{when}: {np.sum(guesses == labels)} of {len(labels)} mirrored digits are read correctly")


def main() -> None:
    export("digits_trainable")
    toco_py.convert("digits_trainable", output="digits_trainable.tflite")

    images = np.load(HERE / "digits_samples.npz")["image"][:, :, ::-1].copy()
    labels = np.load(HERE / "digits_labels.npy")
    held_out = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]

    interpreter = Interpreter("digits_trainable.tflite")
    report("before training", interpreter, *held_out)
    train = interpreter.get_signature_runner("train")
    for _ in range(EPOCHS):
        for start in range(0, TRAINING_IMAGES, BATCH_SIZE):
            train(image=images[start : start + BATCH_SIZE], label=labels[start : start + BATCH_SIZE])
    report("after training", interpreter, *held_out)
    np.savez("digits_weights.npz", **interpreter.get_signature_runner("get_weights")())

    restarted = Interpreter("digits_trainable.tflite")
    restarted.get_signature_runner("set_weights")(**np.load("digits_weights.npz"))
    report("after restoring", restarted, *held_out)


if __name__ == "__main__":
    main()
