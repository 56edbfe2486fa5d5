"""Options that are declared as fields give an ordinary constructor."""

import copy
import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim


def shown(kind):
    options = inspect.signature(kind).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in options]))


@pytest.mark.parametrize(
    "kind, expected",
    [
        (nn.Dropout2d, "(p=0.5)"),
        (nn.HuberLoss, "(reduction='mean', delta=1.0)"),
        (nn.BCELoss, "(weight=None, *, reduction='mean')"),
        (nn.RNNCell, "(input_size, hidden_size, bias=True, nonlinearity='tanh', *, dtype=None)"),
        (
            nn.RNN,
            "(input_size, hidden_size, num_layers=1, nonlinearity='tanh', bias=True, "
            "batch_first=False, dropout=0.0, bidirectional=False, *, dtype=None)",
        ),
        (
            optim.Momentum,
            "(params, lr=0.001, momentum=0.9, dampening=0.0, weight_decay=0.0, nesterov=False, *, "
            "maximize=False)",
        ),
        (optim.ExponentialLR, "(optimizer, gamma, *, warmup=0)"),
    ],
)
def test_the_signature_shows_every_option(kind, expected):
    assert shown(kind) == expected


def test_the_signature_shows_plain_types():
    options = inspect.signature(nn.Conv1d).parameters
    assert (options["groups"].annotation, options["bias"].annotation) == (int, bool)


class Wide(nn.Conv1d):
    note: str  # which is no option

    def __init__(self, width, flipped):
        self.flipped = flipped
        super().__init__(1, width, 3, padding=1, bias=False)


@pytest.mark.parametrize("made", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_with_its_own_constructor_is_copied_and_compiled(made):
    first = Wide(4, True)
    layer, x = made(first), np.ones((2, 1, 5))
    assert shown(Wide) == "(width, flipped)"
    assert (layer.out_channels, layer.flipped, layer.bias) == (4, True, None)
    run = mg.jit(lambda x: layer(x) + nn.LeakyReLU(0.5)(-x))
    for _ in range(4):
        np.testing.assert_allclose(run(x).data, first(x).data - 0.5, atol=1e-6)
    assert run.compiles == 1


def test_a_dataclass_can_call_its_bases_constructor():
    @dataclasses.dataclass
    class Halving(optim.Schedule):
        stepped: optim.Optimizer

        def __post_init__(self):
            super().__init__(self.stepped, warmup=1)

    assert Halving(optim.GD([Value(1.0)], lr=1.0)).get_last_lr() == [0.5]


def test_an_option_that_is_set_later_is_used():
    loss, pool = nn.L1Loss(), nn.MaxPool1d(2)
    run = mg.jit(lambda x: loss(pool(x), 0))
    x = np.arange(4.0)[None]
    assert [float(run(x)) for _ in range(4)] == [2] * 4
    loss.reduction, pool.stride = "sum", 1
    assert run(x) == 6


def test_an_optimizers_options_are_in_its_groups_alone():
    optimizer = optim.AdamW([Value(1.0)], 0.5)
    assert (optimizer.lr, optimizer.defaults["weight_decay"]) == (0.5, 0.01)
    assert not hasattr(optimizer, "weight_decay")


def test_a_subclass_of_a_rule_can_take_another_option_from_a_group():
    class Scaled(optim.GD):
        def update(self, data, grad, state, lr, scale=1.0, **options):
            return super().update(data, scale * grad, state, lr, **options)

    w = Value(0.0)
    w.grad = 1.0
    Scaled([{"params": w, "scale": 3.0}], lr=1.0).step()
    assert w.data == -3
    with pytest.raises(TypeError, match="scael"):
        Scaled([{"params": w, "scael": 3.0}])


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: nn.GroupNorm(2), "GroupNorm: missing.*num_channels"),
        (lambda: nn.GELU("tanh", 1), "GELU: too many"),
        (lambda: nn.Softmax(1, dim=1), "Softmax: multiple values.*dim"),
        (lambda: nn.GRU(2, 0), "hidden_size must be a whole number"),
        (lambda: nn.RNNCell(2, 2, nonlinearity="gelu"), "nonlinearity.*relu"),
        (lambda: optim.GD([Value(1.0)], 0.1, True), "momentum must be a number"),
        (lambda: optim.Adam([Value(1.0)], learning_rate=0.1), "write `lr=`"),
        (lambda: optim.Adam([{"params": Value(1.0), "eps": -1}]), "eps must be a number from 0"),
        (lambda: optim.ReduceLROnPlateau(optim.GD([Value(1.0)]), warmup=1), "no `warmup=`"),
    ],
)
def test_a_bad_call_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


@pytest.mark.parametrize(
    "layer, option, bad",
    [
        (nn.RNN(2, 2), "nonlinearity", "Tanh"),
        (nn.RNNCell(2, 2), "nonlinearity", "Tanh"),
        (nn.GELU(), "approximate", "Tanh"),
        (nn.Upsample(scale_factor=2), "mode", "Nearest"),
        (nn.Conv1d(2, 2, 1), "padding", "Same"),
        (nn.Dropout(), "p", 2),
    ],
)
def test_a_bad_option_that_is_set_later_is_refused(layer, option, bad):
    setattr(layer, option, bad)
    with pytest.raises(ValueError, match=str(bad)):
        layer(np.ones((2, 2, 2)))


def test_a_default_stride_is_fixed_when_the_pool_is_made():
    pool = nn.MaxPool1d(2)
    pool.kernel_size = 3
    assert pool(np.ones((1, 9))).shape == (1, 4)


@pytest.mark.parametrize("wrap", [lambda step: step, mg.jit])
def test_clearing_its_state_resets_an_optimizer(wrap):
    w = mg.Value(np.ones(2))
    optimizer = mg.optim.Adam([w], lr=0.1)

    @wrap
    def step():
        (w * w).sum().backward()
        optimizer.step()

    def run():
        w.data = 1.0
        for _ in range(5):
            step()
        return w.tolist()

    first = run()
    optimizer.state.clear()
    assert run() == pytest.approx(first, rel=1e-12)
