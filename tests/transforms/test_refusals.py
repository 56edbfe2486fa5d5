"""A handler in the user's function does not hide what a Value or a batch has refused."""

import contextlib
import math

import numpy as np
import pytest

import minigrad as mg

X = np.array([[1.0, 2.0], [3.0, -4.0]])


def _adds(total, x):
    total += x


def _sets(total, x):
    total[0] = x[0]


def _converts(total, x):
    total += math.exp(x[0])


def _in_a_loop(total, x):
    total += mg.scan(lambda c, x: (c + math.exp(x), None), 0.0, x)[0]


def _chooses(total, x):
    total += 1 if x[1] > 0 else 2


def careless(fill):
    def function(x):
        total = np.zeros(2)
        with contextlib.suppress(Exception):
            fill(total, x)
        return (total * x).sum()

    return function


@pytest.mark.parametrize("fill", [_adds, _sets, _converts, _in_a_loop])
@pytest.mark.parametrize("transform, x", [(mg.grad, X[0]), (mg.vmap, X)])
def test_a_refusal_that_was_caught_is_raised(transform, x, fill):
    with pytest.raises(TypeError, match="caught this error"):
        transform(careless(fill))(x)


def test_an_if_that_was_refused_is_raised():
    with pytest.raises(TypeError, match="cannot choose"):
        mg.vmap(careless(_chooses))(X)


def test_an_error_that_plain_arrays_give_too_may_be_caught():
    function = careless(lambda total, x: np.linalg.inv(np.outer(x, [0, 0])))
    assert mg.grad(function)(X[0]).tolist() == [0, 0]


def test_what_numpy_tries_by_itself_is_no_refusal():
    np.testing.assert_array_equal(mg.vmap(lambda n: X[0] ** n)(np.arange(2)), [[1, 1], [1, 2]])
