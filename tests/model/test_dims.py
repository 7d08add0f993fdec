import operator
import random

import pytest

from toco_py.errors import NodeError
from toco_py.model import Sym, dims

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


def test_what_symbols_prove_holds_for_every_value():
    """Expressions that come out equal, or as a number, must do so whatever the sizes are."""
    rng = random.Random(0)
    for _ in range(300):
        terms = [(dims.unknown_size(), [rng.randint(1, 9) for _ in range(8)]) for _ in range(2)]
        terms += [(number, [number] * 8) for number in (1, 2, 3, 6)]
        for _ in range(12):
            (a, a_values), (b, b_values), function = rng.choice(terms), rng.choice(terms), rng.choice(OPERATORS)
            if function in OPERATORS[:3] or min(b_values) > 0:
                terms.append((function(a, b), list(map(function, a_values, b_values))))
        first_values = {}
        for term, values in terms:
            assert first_values.setdefault(term, values) == values
            assert not dims.is_size(term) or min(values) >= 0
            assert not (isinstance(term, Sym) and term.cannot_be_one and 1 in values)


def test_flattening_a_batch_leaves_a_known_size():
    batch = dims.unknown_size()
    assert dims.product([batch, 7, 7, 64]) // batch == 3136


def test_two_inputs_never_share_a_symbol():
    (a,), (b,) = dims.declared_shape([None]), dims.declared_shape([-1])
    (both,) = dims.broadcast((a,), (b,))
    assert len({a, b, both}) == 3
    assert dims.broadcast((both,), (a,)) == dims.broadcast((b,), (a,)) == (both,)


def test_a_value_that_may_have_wrapped_around_is_not_divided():
    assert isinstance(dims.unknown_value() * 3 % 3, Sym)


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(NodeError, match=r"shapes \[2,3\] and \[4\] do not broadcast"):
        dims.broadcast((2, 3), (4,))
