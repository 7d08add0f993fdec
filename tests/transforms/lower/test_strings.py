import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, floats, ints, refusal
from tests.transforms.lower.cases import case, differential, op

WORDS, SCORES = np.array([[b"a", b""], [b"bc", b"d"]], object), floats(3, 12)

CASES = [
    *(op(f"StringToHashBucket{form}", WORDS, num_buckets=1) for form in ("", "Fast")),
    op("StringToHashBucketStrong", WORDS, num_buckets=1, key=[1, 2]),
    op("AsString", SCORES > 0),
    op("AsString", ints(5, dtype=np.int8), width=4, fill="0"),
    case("best class", lambda x: tf.as_string(tf.argmax(x, 1)[:, None] + 1), SCORES, static=True),
    case("best classes", lambda x: tf.as_string(tf.math.top_k(x, 2).indices, width=3), SCORES, static=True),
]

test_agrees_with_tensorflow = differential(CASES)


def test_the_labels_of_a_classifier_head():
    check(lambda x: tf.as_string(tf.tile(tf.range(12)[None], [tf.shape(x)[0], 1])), SCORES, shapes=[[None, 12]])


@pytest.mark.parametrize(
    ("function", "x"), [(tf.as_string, ints(3)), (lambda words: tf.strings.to_hash_bucket_fast(words, 2), WORDS)]
)
def test_the_general_cases_are_refused(function, x):
    assert "--flex-ops" in refusal(function, x)
