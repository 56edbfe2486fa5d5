"""Each sampler has its distribution, and draws alike eagerly, compiled and under `vmap`."""

import numpy as np
import pytest
from scipy import special, stats

import minigrad as mg
from minigrad import Value, random

N, UNLIKELY = 100_000, 1e-3
LOGITS = np.array([0.5, -1.0, 2.0, 0.0])
# Each sampler for one number, and the probability of each outcome or its distribution's name.
SAMPLERS = {
    "uniform": (random.uniform, "uniform"),
    "normal": (random.normal, "norm"),
    "normal64": (lambda shape: random.normal(shape, np.float64), "norm"),
    "integers": (lambda shape: random.integers(-3, 4, shape) + 3, np.full(7, 1 / 7)),
    "bernoulli": (lambda shape: random.bernoulli(0.3, shape), [0.7, 0.3]),
    "categorical": (lambda shape: random.categorical(LOGITS, shape=shape), special.softmax(LOGITS)),
}


def fits(draws, law):
    if isinstance(law, str):
        return stats.kstest(draws.astype(float), law).pvalue > UNLIKELY
    return stats.chisquare(np.bincount(draws), len(draws) * np.array(law)).pvalue > UNLIKELY


@pytest.mark.parametrize("name", SAMPLERS)
def test_distribution_and_independence(name):
    sample, law = SAMPLERS[name]
    first, second, by_row = sample(N), sample((N,)), mg.vmap(lambda _: sample(()))(np.zeros(N))
    assert fits(first, law) and fits(second, law) and fits(by_row, law)
    for a, b in [(first, second), (first[1:], first[:-1]), (by_row[1:], by_row[:-1])]:
        assert stats.pearsonr(a.astype(float), b.astype(float)).pvalue > UNLIKELY


def test_the_tails_of_normal():
    counts = np.histogram(random.normal(10 * N), edges := [-np.inf, -4, -3, 0, 3, 4, np.inf])[0]
    assert stats.chisquare(counts, 10 * N * np.diff(stats.norm.cdf(edges))).pvalue > UNLIKELY


def test_every_order_is_as_likely():
    orders = mg.vmap(lambda _: random.permutation(4))(np.zeros(N))
    _, which = np.unique(orders, axis=0, return_inverse=True)
    assert fits(which, np.full(24, 1 / 24))
    assert sorted(random.permutation([[3, 4], [1, 2]]).tolist()) == [[1, 2], [3, 4]]


def test_compiled_draws_are_the_eager_ones():
    def draw(logits, high):
        draws = [sample(shape) for sample, _ in SAMPLERS.values() for shape in [(50, 3), ()]]
        draws += [random.categorical(logits, 0), random.bernoulli(mg.sigmoid(logits))]
        return [*draws, random.permutation(9), random.permutation(LOGITS), random.integers(high)]

    compiled, logits, runs = mg.jit(draw), Value(np.ones((3, 20))), []
    for function in (draw, compiled):
        mg.seed(3)
        runs.append([x for high in range(5, 11) for x in function(logits, high)])
    assert compiled.compiles == 1
    for eager, native in zip(*runs, strict=True):
        if eager.dtype == np.float64:  # compiled `log` and `cos` round in their own way
            np.testing.assert_allclose(native, eager, rtol=1e-14, strict=True)
        else:
            np.testing.assert_array_equal(native, eager, strict=True)


def test_each_row_draws_from_its_own_parameters():
    logits = np.where(np.eye(3), 1e30, -np.inf)
    assert mg.vmap(random.categorical)(Value(logits)).tolist() == [0, 1, 2]
    assert mg.vmap(random.bernoulli)(np.array([0.0, 1.0])).tolist() == [False, True]


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: random.normal(0.0, 1.0), "whole number"),
        (lambda: random.integers(3, (2, 2)), "shape="),
        (lambda: random.integers(3, 3), "above low"),
        (lambda: random.bernoulli([0.5, 1.5]), "sigmoid"),
        (lambda: random.bernoulli([0.5, 0.5], (1,)), "broadcast"),
        (lambda: random.categorical([-np.inf, -np.inf]), "finite"),
        (lambda: random.categorical([0.0, np.nan]), "NaN"),
        (lambda: random.categorical(np.ones((2, 3)), shape=()), "broadcast"),
        (lambda: random.permutation(2.5), "whole number"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


@pytest.mark.parametrize(
    "low, high",
    [
        (np.int8(-100), np.int8(100)),
        (np.uint8(3), 300),
        (np.uint64(0), np.uint64(3 * 2**60)),
        (0, 3 * 2**61),
        (-(2**62), 2**63),
        (-(2**63), 2**63),
    ],
)
def test_integers_are_even_over_any_range(low, high):
    def draw():
        return mg.random.integers(low, high, (6000,))

    numbers = draw()
    assert numbers.dtype == np.int64 and low <= int(numbers.min()) and int(numbers.max()) < high
    offsets, span = [n - int(low) for n in numbers.tolist()], int(high) - int(low)
    for thirds in ([3 * n // span for n in offsets], [n % 3 for n in offsets]):
        assert abs(np.bincount(thirds) - 2000).max() < 170
    compiled = mg.jit(draw)
    for _ in range(3):
        mg.seed(0)
        assert (compiled() == numbers).all()


def test_integers_take_traced_limits_and_refuse_those_beyond_int64():
    draw = mg.jit(lambda ends: mg.random.integers(ends[0], ends[1], (50,)))
    for ends in [np.array([-100, 100], np.int8)] * 3 + [np.array([0, 9]), np.array([0, 2**62])] * 3:
        mg.seed(0)
        expected = mg.random.integers(*ends.tolist(), (50,))
        mg.seed(0)
        assert (draw(ends) == expected).all()
    with pytest.raises(ValueError, match="int64"):
        mg.random.integers(2**64)
