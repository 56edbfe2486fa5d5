"""`mg.gradcheck` must catch mistakes, and must not cry wolf."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad import Value, nn
from minigrad.nn import functional as F
from tests.ops.samples import SAMPLES, sweep

pytestmark = pytest.mark.filterwarnings("error::minigrad.KinkWarning")
X = np.array([0.5, -1.0, 2.0])


def sine_with(rule):
    return mg.primitive(rule)(np.sin)


@pytest.mark.parametrize("sample", sweep(SAMPLES[::3], 8), ids=repr)
def test_right_derivatives_pass(sample):
    assert mg.gradcheck(sample.call, *sample.arguments(np.float32), order=2)


@pytest.mark.parametrize(
    "f, x",
    [
        (np.log, 1e-9),
        (np.exp, 300.0),
        (np.sqrt, 1e15),
        (lambda x: x**2, 0.0),
        (lambda x: x**3, 0),
        (lambda x: np.sin(1e4 * x), 0.3),
        (lambda x: 1e9 + x * x, 1.5),
        (lambda x: 1e-12 * np.sin(x), 1.0),
        (lambda x: (x - x.mean()).sum(), X * 100.1),
        (lambda x: np.sin(x.astype(np.float32)), X),
        (mg.log_softmax, np.array([1.0, 2.0, -np.inf])),
        (mg.relu, 1e-3),
    ],
)
def test_awkward_scales_raise_no_false_alarm(f, x):
    assert mg.gradcheck(f, x, order=2)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: -g * np.cos(x),
        lambda g, out, x: g * np.cos(x) * 1.0001,
        lambda g, out, x: np.cos(x),
        lambda g, out, x: abs(g) * np.cos(x),
        lambda g, out, x: g * np.nan,
        lambda g, out, x: g * 0,
    ],
)
@pytest.mark.parametrize("f", [lambda y: y, np.sum, lambda y: 1e-5 * y, lambda y: y + 1e5])
def test_wrong_rules_are_caught(rule, f):
    with pytest.raises(mg.GradcheckError, match="is wrong"):
        mg.gradcheck(lambda x: f(sine_with(rule)(x)), X)


def test_the_error_gives_the_worst_entry():
    def f(scale, p):
        return scale * (p["w"] ** 2).sum()

    def by_hand(scale, p):
        return (p["w"] ** 2).sum(), {"w": 2 * scale * p["w"] + [[0, 0.1], [3, 0]]}

    with pytest.raises(mg.GradcheckError) as caught:
        mg.gradcheck(f, 2, {"w": np.array([[1.0, 2.0], [3.0, 4.0]])}, analytic=by_hand)
    error = caught.value
    assert (error.argument, error.index, error.claimed) == ("args[1]['w']", (1, 0), 15)
    assert error.numeric == pytest.approx(12)
    assert (
        "args[1]['w'] at [1, 0]" in str(error)
        and "15, but" in str(error)
        and "2 of 5" in str(error)
    )


def test_a_mistake_of_the_second_order_alone():
    sine = sine_with(lambda g, out, x: g * np.cos(x.detach() if isinstance(x, Value) else x))
    assert mg.gradcheck(sine, X)
    with pytest.raises(
        mg.GradcheckError, match=r"order 2 by args\[0\] at (...) and args\[0\] at \1"
    ):
        mg.gradcheck(sine, X, order=2)


def test_analytic_checks_plain_python_and_skips_none():
    def f(x, data):
        return math.exp(x) * np.nansum(data)

    assert mg.gradcheck(f, 1.0, X, analytic=lambda x, data: (math.exp(x) * data.sum(), None))
    assert mg.gradcheck(
        lambda x: x[0] * x[1], [2.0, 3.0], analytic=lambda x: np.array([x[1], x[0]])
    )
    assert mg.gradcheck(lambda x: x.tanh(), Value(0.5), analytic=lambda x: (1 - x.tanh() ** 2,))


@pytest.mark.parametrize(
    "f, x, order",
    [
        (mg.relu, 0.0, 1),
        (abs, X - 2, 1),
        (np.max, np.ones(3), 1),
        (lambda x: np.clip(x, 0, 1) + np.sin(x), 1.0, 1),
        (np.floor, 1.0, 1),
        (np.sign, 0.0, 1),
        (np.sqrt, 0.0, 1),
        (lambda x: mg.relu(x) ** 2, 0.0, 2),
    ],
)
def test_a_kink_is_reported_and_is_no_mistake(f, x, order):
    with pytest.warns(mg.KinkWarning, match="kink"):
        assert mg.gradcheck(f, x, order=order)


def test_a_kink_excuses_no_mistake():
    with pytest.raises(mg.GradcheckError, match="kink.*not between"):
        mg.gradcheck(mg.relu, 0.0, analytic=lambda x: 5.0)
    with pytest.raises(mg.GradcheckError, match=r"at \[1\] is wrong"):
        mg.gradcheck(lambda x: abs(x).sum(), np.array([0.0, 1.0]), analytic=lambda x: [0, 2])


def test_modules_are_checked_and_left_as_they_were():
    class Net(nn.Module):
        def __init__(self):
            self.inner = nn.MLP([3, 4, 2], activation=mg.tanh)
            self.register_buffer("seen", 0.0)

        def forward(self, x):
            self.seen.data += 1
            return self.inner(x) * (mg.random.uniform((2, 2)) + 1)

    model, rows = Net(), np.stack([X, X + 1]).astype(np.float32)
    model(rows).sum().backward()
    state, grads = model.state_dict(), [p.grad.copy() for p in model.parameters()]
    assert mg.gradcheck(model, rows)
    assert mg.gradcheck(lambda m, labels: F.cross_entropy(m(rows), labels), model, [0, 1], order=2)
    with pytest.raises(mg.GradcheckError, match="bias"):
        mg.gradcheck(lambda _: model(rows).sum() + model.parameters()[1].detach().sum(), model)
    for name, array in model.state_dict().items():
        assert_array_equal(array, state[name], strict=True)
    for p, grad in zip(model.parameters(), grads):
        assert_array_equal(p.grad, grad, strict=True)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mg.gradcheck(lambda: 1.0), "nothing to check"),
        (lambda: mg.gradcheck(np.log, -1.0), "NaN"),
        (lambda: mg.gradcheck(np.sin, 1.0, order=0), "order"),
        (lambda: mg.gradcheck(np.sin, X, analytic=np.cos), "scalar"),
        (lambda: mg.gradcheck(np.sum, X, analytic=lambda x: x[:, None]), r"shape \(3, 1\)"),
        (lambda: mg.gradcheck(np.add, 1.0, 2.0, analytic=lambda x, y: 1.0), "2 gradients"),
        (lambda: mg.gradcheck(np.sin, np.ones(6000)), "smaller"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
