"""Arrays that share memory, as arguments and as results."""

import numpy as np
import pytest

import minigrad as mg


def tripled(a, b):
    a[0] = a[0] * 3
    return (a * b).sum()


@pytest.mark.parametrize("transform", [mg.value_and_grad, mg.vmap])
@pytest.mark.parametrize("kind", [np.array, lambda x: mg.Value(x, requires_grad=False)])
def test_a_warm_call_refuses_aliases_as_a_plain_one_does(transform, kind):
    compiled = mg.jit(transform(tripled))
    for _ in range(4):
        compiled(kind(np.ones((2, 2))), kind(np.ones((2, 2))))
    z = kind(np.ones((2, 2)))
    with pytest.raises(ValueError, match="shares its numbers"):
        compiled(z, z[:])
    assert compiled.compiles == 1


def test_a_warm_call_refuses_an_alias_of_an_array_that_it_closes_over():
    z = np.ones(2)
    compiled = mg.jit(lambda b: mg.grad(tripled)(z, b))
    for _ in range(4):
        compiled(np.ones(2))
    with pytest.raises(ValueError, match="shares its numbers"):
        compiled(z[:])


TAKEN = {
    "diagonal": (np.diagonal, False),
    "row": (lambda s: s[1], True),
    "contiguous": (lambda s: np.ascontiguousarray(s), True),
    "any": (lambda s: np.asanyarray(s), True),
    "required": (lambda s: np.require(s, requirements="C"), True),
    "no copy": (lambda s: np.array(s, copy=None), False),
    "a converted row": (lambda s: np.asarray(s[1]), False),
    "a copy": (lambda s: np.asfortranarray(s), True),
}


@pytest.mark.parametrize("size", [3, 70])
@pytest.mark.parametrize("name", TAKEN)
def test_a_result_shares_the_state_and_takes_writes_as_it_does_plainly(name, size):
    state, (take, must_compile) = np.eye(size), TAKEN[name]

    def traits(f):
        result = f(np.ones(2))[1]
        return result is state, np.shares_memory(result, state), result.flags.writeable

    compiled = mg.jit(plain := lambda x: (x * 2, take(state)))
    assert [traits(compiled) for _ in range(5)] == [traits(plain)] * 5
    assert compiled.compiles or not must_compile
