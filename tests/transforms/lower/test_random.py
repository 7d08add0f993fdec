import numpy as np
import pytest
import tensorflow as tf

from tests.support import RUNTIMES, check_saved_model, invoke, refusal
from tests.transforms.lower.cases import case, converted_from, differential, f32, i32, i64, op, raw

SEED = i64(-3, 2**40)


def with_algorithm(seed):
    key, counter, algorithm = raw.StatelessRandomGetKeyCounterAlg(seed=seed)
    return [
        raw.StatelessRandomUniformV2(shape=[3], key=key, counter=counter, alg=each)
        for each in (algorithm, raw.StatelessRandomGetAlg())
    ]


CASES = [
    *(op(name, [3, 5], SEED) for name in ("StatelessRandomUniform", "StatelessRandomNormal")),
    op("StatelessRandomUniformInt", i32(2, 7), i32(-1, 9), -(2**31), 2**30),
    case("uniform", lambda shape, seed: tf.random.stateless_uniform(shape, seed), i32(3, 3), SEED),
    case("normal", lambda seed: tf.random.stateless_normal([7], seed), i32(1, 2)),
    case("integers", lambda seed: tf.random.stateless_uniform([9], seed, -5, 20, tf.int32), SEED),
    op("StatelessTruncatedNormal", [7, 9], SEED),
    case("truncated", lambda seed: tf.random.stateless_truncated_normal([50], seed), SEED),
    op("StatelessRandomUniformFullInt", [5], SEED, dtype=tf.int64),
    case("bits", lambda seed: tf.random.stateless_uniform([5], seed, None, None, tf.int32), SEED),
    case("long", lambda seed: tf.random.stateless_uniform([40], seed, -5, 2**62 + 9, tf.int64), SEED),
    op("StatelessMultinomial", f32([0, 1, -np.inf, 2], [3, 3, 1, -1e9], [0, 0, 0, 0]), 21, SEED),
    case("algorithm", with_algorithm, SEED),
    *(op(name, i32(3, 5), dtype=tf.float32, seed=1, seed2=2) for name in ("RandomUniform", "RandomStandardNormal")),
]

test_agrees_with_tensorflow = differential(CASES)

COUNT = 20_000
# Ops whose sequences are not TensorFlow's, so that only their distributions can be compared.
DRAWS = {
    "TruncatedNormal": lambda x: tf.random.truncated_normal([COUNT], seed=1),
    "RandomUniformInt": lambda x: tf.random.uniform([COUNT], -3, 4, tf.int32, seed=1),
    "RandomShuffle": lambda x: tf.random.shuffle(tf.range(2.0 * COUNT), seed=1)[:COUNT],
    "Multinomial": lambda x: tf.random.categorical(x, COUNT, tf.int32, seed=1),
    "RandomUniform": lambda x: tf.cast(tf.random.uniform([COUNT], dtype=tf.half, seed=1), tf.float32),
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution_is_tensorflows(name):
    logits = f32([0, 1, -1, 2])
    want = np.sort(DRAWS[name](logits).numpy(), None)
    contents = converted_from(DRAWS[name], logits).contents
    for load in RUNTIMES.values():
        interpreter = load(contents)
        (first,), (second,) = invoke(interpreter, [logits]), invoke(interpreter, [logits])
        assert (first != second).any()
        below = [np.searchsorted(each, want, "right") / COUNT for each in (np.sort(first, None), want)]
        assert np.abs(below[0] - below[1]).max() < 0.025


def test_other_generators_are_refused():
    assert "philox" in refusal(lambda seed: tf.random.stateless_uniform([2], seed, alg="threefry"), SEED)


# These change a variable, and so are tested on a SavedModel.
EDITED = ("RngReadAndSkip", "RngSkip")


@pytest.mark.parametrize("state", [[7, 0, 0], [-3000, 5, 9], [-1, 0, 1]], ids=["plain", "carry later", "carry at once"])
def test_a_generator_goes_on_from_call_to_call(state, tmp_path):
    module = tf.Module()
    generator = module.generator = tf.random.Generator.from_state(state, "philox")

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def draw(x):
        raw.RngSkip(resource=generator.state.handle, algorithm=1, delta=2)
        noise = {
            "normal": generator.normal(tf.shape(x)),
            "uniform": generator.uniform([9]),
            "seeds": generator.make_seeds(),
        }
        return noise | {"whole": generator.uniform([3], 0, 10, tf.int32), "cut": generator.truncated_normal([5])}

    tf.saved_model.save(module, str(tmp_path), draw)
    check_saved_model(tmp_path, [{"x": np.zeros(size, np.float32)} for size in (3, 3, 6)])
