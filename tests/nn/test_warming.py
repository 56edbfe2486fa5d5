"""A layer that has turned native in eager code behaves as its plain ops do."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn
from minigrad.core.hot import counted
from minigrad.nn import functional as F
from minigrad.nn import warming

SHAPE = 4, 4, 20
X, SHARES = np.random.default_rng(0).uniform(-1, 1, (2, *SHAPE)).astype(np.float32)
SHARES = mg.softmax(SHARES, 1)
QUICK = {
    "lstm": lambda: nn.LSTM(20, 3, bidirectional=True),
    "conv": lambda: nn.Conv1d(4, 6, 3, padding=1, groups=2),
    "nll": lambda: lambda x: F.nll_loss(x, SHARES.argmax(1), ignore_index=2),
}
SLOW = {
    "gru": lambda: nn.GRU(20, 3, 2, bias=False, batch_first=True),
    "rnn": lambda: nn.RNN(20, 3, nonlinearity="relu"),
    "transpose": lambda: nn.ConvTranspose1d(4, 2, 4, 2, 1),
    "upsample": lambda: nn.Upsample(scale_factor=1.5, mode="linear"),
    "pad": lambda: lambda x: F.pad(x, (2, 1), "reflect"),
    "max": lambda: nn.MaxPool2d(3, 2, 1),
    "global max": lambda: nn.AdaptiveMaxPool1d(1),
    "average": lambda: nn.AdaptiveAvgPool2d(3),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "layer norm": lambda: nn.LayerNorm(20),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "activations": lambda: nn.Sequential(nn.ELU(), nn.GELU(), nn.SiLU(), nn.LeakyReLU()),
    "dropout": nn.Dropout,
    "huber": lambda: lambda x: F.huber_loss(x, SHARES, delta=0.5),
    "logistic": lambda: lambda x: F.binary_cross_entropy_with_logits(x, SHARES),
    "shares": lambda: lambda x: F.cross_entropy(x, SHARES, label_smoothing=0.1),
}


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(warming, "WORK_OF_COMPILING", 1)
    yield
    counted.kinds.clear()


def run(make, calls=6):
    mg.seed(0)
    layer, found = make(), []
    for turn in range(calls):
        x = Value(X * (1 + turn))
        y = layer(x)
        y = y[0] + y[1][-1].sum() if type(y) is tuple else y
        y.backward(np.cos(np.arange(y.size)).reshape(y.shape))
        found += [y.data, x.grad, *(p.grad.copy() for p in getattr(layer, "parameters", list)())]
    return found


def warmed(function, *args):
    for _ in range(5):
        function(*args).sum().backward()
    assert function(*args).node.parents[0].op.name == "native_layer"


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_results_and_gradients_are_those_of_the_ops(name):
    make = (QUICK | SLOW)[name]
    native = run(make)
    compiled = [kind.native for kind, _ in counted.kinds.values() if kind.native]
    assert any(forward.compiles and backward.compiles for forward, backward in compiled)
    with mg.disable_jit():
        plain = run(make)
    for ours, theirs in zip(native, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def test_a_seeded_run_keeps_its_digits_whatever_ran_before():
    for first, second in zip(run(QUICK["conv"]), run(QUICK["conv"])):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("name", ["lstm", "conv"])
def test_second_derivatives(name):
    layer = QUICK[name]()

    def curvature():
        y = layer(x := Value(X))
        y = y[0] if type(y) is tuple else y
        (slope,) = mg.gradients((y * y).sum(), [x], create_graph=True)
        return mg.gradients((slope * slope).sum(), [x, *layer.parameters()])

    with mg.disable_jit():
        plain = curvature()
    for _ in range(4):
        native = curvature()
    for ours, theirs in zip(native, plain):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("bad", [0.0, np.inf, np.nan])
def test_an_entry_that_is_not_used_leaks_no_nan(bad):
    x = Value(np.float32([4, 1]))
    warmed(F.elu, x)
    x = Value(np.float32([4, bad]))
    F.elu(np.sqrt(x))[0].backward()
    assert x.grad.tolist() == [0.25, 0]


def test_data_may_change_before_backward_and_is_still_checked():
    x, labels = Value(np.float32([[1, 2]])), np.array([1])
    warmed(F.nll_loss, x, labels)
    x.grad, loss = None, F.nll_loss(x, labels)
    labels[0] = 7
    loss.backward()
    assert x.grad.tolist() == [[0, -1]]
    with pytest.raises(IndexError, match="class 7"):
        F.nll_loss(x, labels)


@pytest.mark.parametrize("y", [3, 4, 7, -2, -3, 5.0])
def test_whole_float32_powers_of_any_sign(y):
    x = np.float32([-np.inf, -3.7, -1e-3, -0.0, 0.0, 0.4, 1e20, np.nan])
    with np.errstate(all="ignore"):
        result = (value := Value(x)) ** y
        result.backward(np.ones(8))
        wanted, slopes = np.float32(np.float64(x) ** y), np.float32(y * np.float64(x) ** (y - 1))
    np.testing.assert_allclose(result.data, wanted, rtol=3e-7)
    np.testing.assert_allclose(value.grad, slopes, rtol=3e-7)
    assert (np.signbit(result.data) == np.signbit(wanted))[:-1].all()
