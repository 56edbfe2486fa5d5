"""Layers, losses, optimizers and schedules match PyTorch's over options that Hypothesis draws."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F
from tests.parity.test_layers import compare, function_pair, pair, torch
from tests.parity.test_optimizers import follow, grouped

pytestmark = pytest.mark.filterwarnings("ignore:(reduction. 'mean'|enable_nested_tensor)")
CASES = {}


def case(function):
    CASES[function.__name__] = function


class Draws:
    def __init__(self, data, compiled):
        self.draw, self.compiled, self.rng = data.draw, compiled, np.random.default_rng(0)

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def flag(self):
        return self.draw(st.booleans())

    def whole(self, low, high):
        return self.draw(st.integers(low, high))

    def wholes(self, count, low, high):
        return tuple(self.whole(low, high) for _ in range(count))

    def compare(self, layers, *shapes, constants=(), **options):
        inputs = [self.rng.normal(size=x) if type(x) is tuple else x for x in shapes]
        try:  # only options that PyTorch takes
            call = options.get("call", lambda layer, *args: layer(*args))
            call(layers[1], *(x if x is None else torch.tensor(x) for x in (*inputs, *constants)))
        except RuntimeError:
            assume(False)
        compare(*layers, inputs, self.compiled, constants=constants, **options)


@case
def conv_transpose(d):
    n, groups = d.one(2, 1), d.whole(1, 2)
    stride, dilation = d.wholes(n, 1, 3), d.wholes(n, 1, 2)
    extra = tuple(d.whole(0, max(both) - 1) for both in zip(stride, dilation))
    args = d.wholes(n, 1, 3), stride, d.wholes(n, 0, 1), extra, groups, d.flag(), dilation
    layers = pair(f"ConvTranspose{n}d", 2 * groups, 3 * groups, *args)
    d.compare(layers, (*d.one((2,), ()), 2 * groups, *d.wholes(n, 3, 4)))


@case
def upsample(d):
    n = d.one(2, 1)
    mode = d.one("nearest", "bilinear" if n == 2 else "linear")
    # Where "nearest" at 1.1 keeps the size, PyTorch's own gradient fails PyTorch's gradcheck.
    factors = tuple(d.one(2.0, 3.0, 1.5, 0.6, 2.7 if mode == "nearest" else 1.1) for _ in range(n))
    size = d.one({"scale_factor": factors}, {"size": d.wholes(n, 1, 9)})
    corners = None if mode == "nearest" else d.flag()
    d.compare(
        pair("Upsample", **size, mode=mode, align_corners=corners), (2, 2, *d.wholes(n, 2, 6))
    )


@case
def adaptive_pool(d):
    n = d.one(2, 1)
    size = d.one(d.whole(1, 5), d.wholes(n, 1, 5), (None, 3)[-n:])
    with_ties = d.rng.normal(size=(*d.one((2,), ()), 2, *d.wholes(n, 2, 7))).round()
    d.compare(pair(f"Adaptive{d.one('Max', 'Avg')}Pool{n}d", size), with_ties)


@case
def max_pool(d):
    n = d.one(2, 1)
    args = d.wholes(n, 2, 3), d.wholes(n, 1, 3), d.wholes(n, 0, 1), d.wholes(n, 1, 2)
    d.compare(pair(f"MaxPool{n}d", *args, ceil_mode=not d.flag()), (2, 2, *d.wholes(n, 3, 8)))


@case
def group_norm(d):
    layers = pair("GroupNorm", d.one(2, 1, 3), 6, d.one(1e-5, 0.1), not d.flag())
    d.compare(layers, (2, 6, *d.one((3, 2), (4,), ())))


@case
def rms_norm(d):
    d.compare(pair("RMSNorm", d.one(4, (3, 4)), d.one(None, 0.1), not d.flag()), (2, 3, 4))


@case
def unflatten_and_dropout2d(d):
    args = d.one(1, -2), d.one((2, 3), (-1, 2), (6, 1)), d.one(0.0, 1.0)
    layers = [x.Sequential(x.Unflatten(*args[:2]), x.Dropout2d(args[2])) for x in (nn, torch.nn)]
    d.compare(layers, (2, 6, 3))


def cell(d, name, *args):
    rows, size = d.one((2,), ()), d.whole(1, 4)

    def twice(cell, x, hidden, memory):
        return cell(x, cell(x, (hidden, memory) if name == "LSTMCell" else hidden * memory)), cell(
            x
        )

    shapes = (*rows, 3), (*rows, size), (*rows, size)
    d.compare(pair(name, 3, size, not d.flag(), *args), *shapes, call=twice)


CASES["rnn_cell"] = lambda d: cell(d, "RNNCell", d.one("tanh", "relu"))
CASES["gru_cell"] = lambda d: cell(d, "GRUCell")
CASES["lstm_cell"] = lambda d: cell(d, "LSTMCell")


@case
def transformer(d):
    options = d.one("relu", "gelu"), d.one(1e-5, 0.1), (first := d.flag()), d.flag(), not d.flag()
    layers = pair("TransformerEncoderLayer", 4, d.one(2, 1), 6, 0.0, *options)
    if not d.flag():
        norms = d.one((None, None), pair("LayerNorm", 4))
        layers = [x.TransformerEncoder(y, 2, z) for x, y, z in zip((nn, torch.nn), layers, norms)]
    masks = d.one(~np.tri(3, dtype=bool), None), d.one(np.array([[0, 0, 1], [0, 0, 0]]) > 0, None)
    d.compare(layers, (2, 3, 4) if first else (3, 2, 4), constants=masks)


@case
def pad(d):
    mode = d.one("constant", "reflect", "replicate", "circular")
    border = d.wholes(d.one(4, 2), -1 if mode == "constant" else 0, 2)
    value = d.one(1.5, None) if mode == "constant" else None
    d.compare(function_pair("pad", pad=border, mode=mode, value=value), (2, 3, 4))


@case
def normalize(d):
    options = {"p": d.one(2, 1, 3.0, np.inf), "dim": d.whole(-2, 1), "eps": d.one(1e-12, 2.0)}
    d.compare(function_pair("normalize", **options), (3, 4))


@case
def cosine_similarity(d):
    layers = function_pair("cosine_similarity", dim=d.whole(-2, 1))
    d.compare(layers, (3, 4), d.one((3, 4), (4,), (3, 1)))


@case
def binary_cross_entropy(d):
    weight = d.one(None, np.array([0.5, 2.0, 1.0]))
    layers = pair("BCELoss", weight=weight, reduction=d.one("mean", "sum", "none"))
    d.compare(layers, (5, 3), (5, 3), call=lambda loss, x, y: loss(x.sigmoid(), y.sigmoid()))


@case
def smooth_l1(d):
    layers = pair("SmoothL1Loss", reduction=d.one("mean", "sum", "none"), beta=d.one(1.0, 0.4, 0.0))
    d.compare(layers, (5, 3), (5, 3))


@case
def kl_div(d):
    logs, reduction = d.flag(), d.one("batchmean", "mean", "sum", "none")

    def call(loss, x, y):
        return loss(x.log_softmax(1), y.log_softmax(1) if logs else y.softmax(1))

    d.compare(pair("KLDivLoss", reduction=reduction, log_target=logs), (5, 3), (5, 3), call=call)


def both(d, make, steps=20):
    follow(lambda *p: make(optim, *p), lambda *p: make(torch.optim, *p), d.compiled, steps)


@case
def adagrad(d):
    args = d.one(0.01, 0.2), d.one(0.0, 0.1), d.one(0.0, 0.1), d.one(0.0, 0.5), d.one(1e-10, 0.1)
    climbs = d.flag()
    both(d, lambda library, *params: [library.Adagrad(params, *args, maximize=climbs)])


@case
def adadelta(d):
    args, climbs = (d.one(1.0, 0.5), d.one(0.9, 0.3), d.one(1e-6, 0.01), d.one(0.0, 0.1)), d.flag()
    both(d, lambda library, *params: [library.Adadelta(params, *args, maximize=climbs)])


@case
def one_cycle(d):
    options = {
        "max_lr": d.one(0.1, [0.05, 0.2]),
        **d.one({"total_steps": 20}, {"epochs": 3, "steps_per_epoch": 7}),
        "pct_start": d.one(0.3, 0.45, 0.02),
        "anneal_strategy": d.one("cos", "linear"),
        "cycle_momentum": not d.flag(),
        "base_momentum": d.one(0.85, [0.5, 0.7]),
        "div_factor": d.one(25.0, 3.0),
        "final_div_factor": d.one(1e4, 2.0),
        "three_phase": d.flag(),
    }
    name = d.one("Adam", "SGD", "RMSprop")

    def make(library, w, b):
        optimizer = getattr(library, name)([{"params": [w]}, {"params": [b]}], lr=0.1)
        return optimizer, library.lr_scheduler.OneCycleLR(optimizer, **options)

    both(d, make)


@case
def plateau(d):
    args = d.one("min", "max"), d.one(0.1, 0.6), d.whole(0, 3), d.one(1e-4, 0.3)
    args += d.one("rel", "abs"), d.whole(0, 2), d.one(0.0, [0.01, 0.05]), d.one(1e-8, 0.005)
    ours = optim.ReduceLROnPlateau(grouped(optim, Value(1.0), [Value(1.0)]), *args)
    twin = grouped(torch.optim, torch.ones(1), [torch.ones(1)])
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(twin, *args)
    step = mg.jit(ours.step) if d.compiled else ours.step
    figures = d.rng.normal(size=40).cumsum()
    if "rel" in args:  # PyTorch takes a negative figure that has not changed for a better one
        figures = abs(figures)
    for figure in [np.nan, *figures.tolist()]:
        step(figure), theirs.step(figure)
        assert ours.get_last_lr() == theirs.get_last_lr()
    assert not d.compiled or step.compiles == 1


@pytest.mark.parametrize(
    "compiled, divisor",
    [
        pytest.param(False, 8, id="a few"),
        pytest.param(False, 1, id="eager", marks=pytest.mark.slow),
        pytest.param(True, 8, id="compiled", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_drawn_options(name, compiled, divisor):
    @settings(max_examples=settings().max_examples // divisor)
    @given(st.data())
    def check(data):
        CASES[name](Draws(data, compiled))

    check()


@pytest.mark.parametrize("name", ["conv_transpose", "upsample", "one_cycle", "plateau"])
def test_the_first_options_compiled(name):
    test_drawn_options(name, compiled=True, divisor=settings().max_examples)


@given(st.lists(st.integers(0, 4), min_size=1), st.sampled_from([-1, 5, 7]))
def test_one_hot(labels, classes):
    expected = torch.nn.functional.one_hot(torch.tensor(labels), classes).numpy()
    np.testing.assert_array_equal(F.one_hot(labels, classes), expected, strict=True)


def test_binary_cross_entropy_at_the_ends():
    p, y = [0.0, 0.0, 1.0, 1.0, 1e-30], [0.0, 1.0, 0.0, 1.0, 1.0]
    ours, theirs = Value(p), torch.tensor(p, dtype=torch.float64, requires_grad=True)
    loss = F.binary_cross_entropy(ours, y)
    expected = torch.nn.functional.binary_cross_entropy(theirs, theirs.new_tensor(y))
    loss.backward(), expected.backward()
    np.testing.assert_allclose([loss.data, *ours.grad], [expected.item(), *theirs.grad.tolist()])


@pytest.mark.parametrize(
    "name, args, shape",
    [
        ("ConvTranspose2d", (2, 3, 4, 2, 1), (2, 2, 3, 3)),
        ("Upsample", (None, 2.0, "bilinear"), (2, 2, 3, 3)),
        ("AdaptiveAvgPool2d", (2,), (2, 2, 3, 5)),
        ("GroupNorm", (2, 4), (2, 4, 3)),
        ("RMSNorm", (4,), (2, 4)),
        ("LSTMCell", (3, 4), (2, 3)),
        ("TransformerEncoderLayer", (4, 2, 6, 0.0), (3, 2, 4)),
    ],
)
def test_float32_stays_float32(name, args, shape):
    x = np.random.default_rng(0).normal(size=shape)
    compare(*pair(name, *args, dtype=np.float32), [x], False, dtype=np.float32)
