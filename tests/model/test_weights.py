import numpy as np
import pytest

from tests.support import floats
from toco_py.model import Graph, weights

LARGE = floats(3, 5, 300, 200)
VIEWS = [LARGE, LARGE.transpose(3, 0, 1, 2), LARGE.reshape(1, -1, 200).mT, LARGE[:, ::-2], LARGE.ravel()[::3]]


@pytest.mark.parametrize(
    "view", [*VIEWS, np.broadcast_to(LARGE[0, 0], (9, 300, 200)), LARGE[0, 0, :2]], ids=lambda x: str(x.shape)
)
def test_stripes_are_the_scaled_elements_in_order(view):
    graph, original = Graph(), LARGE.copy()
    rows, columns = floats(len(view), *[1] * (view.ndim - 1)), floats(view.shape[-1])
    scaled = graph.copy_constant(graph.copy_constant(graph.constant(view), rows), columns)
    written = b"".join(stripe.tobytes() for stripe in weights.stripes(scaled))
    assert written == (view * rows * columns).tobytes()
    assert np.array_equal(LARGE, original)


def test_constants_are_equal_only_if_every_bit_is():
    graph, pool, changed = Graph(), weights.ConstantPool(), LARGE.copy()
    changed[1, 2, 3, 4] += 1
    first = pool.first_equal(graph.constant(LARGE))
    assert pool.first_equal(graph.constant(LARGE.copy())) is first
    others = [
        *map(graph.constant, [changed, LARGE.view(np.int32), 0.0, -0.0]),
        graph.copy_constant(first, np.float32(2)),
    ]
    assert [pool.first_equal(each) for each in others] == others
