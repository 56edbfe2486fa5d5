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
    return mg.primitive(rule)(lambda x: np.sin(x))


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
    assert (error.argument, error.index, error.claimed) == ("p['w']", (1, 0), 15)
    assert error.numeric == pytest.approx(12)
    assert "p['w'] at [1, 0]" in str(error) and "15, but" in str(error) and "2 of 5" in str(error)


def test_a_mistake_of_the_second_order_alone():
    sine = sine_with(lambda g, out, x: g * np.cos(x.detach() if isinstance(x, Value) else x))
    assert mg.gradcheck(sine, X)
    with pytest.raises(mg.GradcheckError, match=r"order 2 by x at (...) and x at \1"):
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
        (lambda: mg.gradcheck(np.sum, np.ones((2, 3)), analytic=np.ones((3, 2))), "transposed"),
        (lambda: mg.gradcheck(np.sum, X, analytic=X, vjp=np.multiply), "not both"),
        (lambda: mg.gradcheck(np.sin, np.ones(6000)), "smaller"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


W = np.array([[0.3, -1.2, 0.5], [0.7, 0.1, -0.4], [0.9, 0.2, 0.6]])


@pytest.mark.parametrize(
    "slip, hint",
    [
        (lambda d: -d, ". It is the right gradient negated"),
        (lambda d: d / 3, ". It is the right gradient times 0.33333"),
        (lambda d: d.T, ". It is the right gradient transposed"),
        (lambda d: -d.T, ". It is the right gradient transposed and negated"),
        (lambda d: 2 * d.T, ". It is the right gradient transposed times 2"),
        (lambda d: 0 * d, ". It is all zeros"),
        (lambda d: d + 1, ""),
        (lambda d: d * np.nan, ""),
    ],
)
def test_each_argument_of_a_backward_pass_has_a_line(slip, hint):
    def backward(g, x, weight):
        return weight.T @ g, slip(np.outer(g, x))

    with pytest.raises(mg.GradcheckError, match="vjp gives") as caught:
        mg.gradcheck(lambda x, weight: weight @ x, X, W, vjp=backward)
    _, first, second = str(caught.value).splitlines()
    assert first == "  x: right" and second.startswith("  weight: ")
    assert second.partition(" of 27 wrong")[2].partition(":")[0] == hint


def test_one_wrong_number_is_not_called_a_multiple():
    with pytest.raises(mg.GradcheckError, match=r"rest\[0\]: 1 of 1 wrong$"):
        mg.gradcheck(lambda a, *rest: a * rest[0], 2.0, 3.0, analytic=(3.0, 2.7))


def test_a_backward_pass_may_use_up_what_forward_kept():
    kept = []

    def forward(x, labels):
        kept.append(np.exp(x))
        return {"all": kept[-1], "sum": np.sum(x)}

    def backward(g, x, labels):
        return g["all"] * kept.pop() + g["sum"], None

    assert mg.gradcheck(forward, X, [0, 1], vjp=backward)
    with pytest.raises(mg.GradcheckError):
        mg.gradcheck(np.sin, 1.0, vjp=lambda g, x: np.cos(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_that_are_already_computed(dtype):
    def f(w, x):
        return np.tanh(w @ x).sum()

    args = W.astype(dtype), X.astype(dtype)
    dw, dx = mg.grad(f, (0, 1))(*args)
    assert mg.gradcheck(f, *args, analytic=(dw, dx))
    assert mg.gradcheck(lambda w: f(w, X), args[0], analytic=dw)
    with pytest.raises(mg.GradcheckError, match=r"x: 3 of 3 wrong.*times 1\.001"):
        mg.gradcheck(f, *args, analytic=(None, dx * 1.001))
