"""`fit` finds the modules that a loss uses, and keeps their state whole."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_equal

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.engine import snapshot
from minigrad.nn import functional as F
from minigrad.training import loop

pytestmark = pytest.mark.filterwarnings("ignore::minigrad.ConvergenceWarning")
both_ways = pytest.mark.parametrize("jit", [False, True])
X = np.random.default_rng(0).normal(size=(64, 2))
Y = X @ [[1.0], [-2.0]]


class Net(nn.Module):
    def __init__(self):
        self.norm, self.out = nn.BatchNorm1d(2), nn.Linear(2, 1)
        self.register_buffer("calls", 0.0)

    def forward(self, x):
        self.calls.data += 1
        return self.out(F.dropout(self.norm(x), 0.2, self.training))

    def loss(self, x, y):
        return F.mse_loss(self.forward(x), y)


def by_a_helper(net):
    nets = {"only": net}

    def helper(x):
        return nets["only"].forward(x)

    return lambda x, y: F.mse_loss(helper(x), y)


LOSSES = [lambda net: lambda x, y: F.mse_loss(net(x), y), lambda net: net.loss, by_a_helper]


@both_ways
@pytest.mark.parametrize("make", LOSSES)
def test_validation_is_in_eval_mode_and_leaves_no_trace(make, jit):
    def run(**options):
        mg.seed(0)
        net = Net()
        options |= {"epochs": 3, "jit": jit, "callback": lambda *_: None}
        return net, mg.fit(make(net), optim.Adam(net.parameters()), (X, Y), **options)

    net, result = run(validation=(X + 100, Y))
    assert_equal(net.state_dict(), run()[0].state_dict())
    assert all(module.training for module in net.modules())
    assert result.validation_losses[-1] == net.eval().loss(X + 100, Y).item()


def test_each_module_gets_its_own_mode_back():
    net = Net()
    net.norm.eval()
    mg.fit(net.loss, optim.Adam(net.parameters()), (X, Y), epochs=2, validation=(X, Y))
    assert [module.training for module in net.modules()] == [True, False, True]


@both_ways
@pytest.mark.parametrize("make", LOSSES)
def test_buffers_go_back_after_a_divergence(make, jit):
    net = Net()
    with pytest.raises(mg.DivergenceError, match=r"at epoch \d+") as caught:
        mg.fit(make(net), optim.GD(net.parameters(), lr=30), (X, Y), jit=jit)
    epoch = int(str(caught.value).split("epoch ")[1].split(",")[0])
    assert net.calls.item() == net.norm.num_batches_tracked.item() == epoch > 0


def test_so_do_those_of_a_module_that_is_not_trained():
    layers, w = iter([nn.BatchNorm1d(2, affine=False)] * 99), Value(np.ones(2))
    norm = next(layers)
    with pytest.raises(mg.DivergenceError, match="epoch 0"):
        mg.fit(lambda x: (next(layers)(x) @ w).sum() * np.inf, optim.GD([w]), (X,), jit=False)
    assert norm.running_var.tolist() == [1, 1]


@both_ways
@pytest.mark.parametrize("end", ["Ctrl-C", "divergence", "Ctrl-C in the restore"])
def test_the_best_weights_are_restored_however_the_run_ends(end, jit, monkeypatch):
    net, states = Net(), []
    optimizer = optim.GD(net.parameters(), lr=0.1)

    def interrupting(array):
        if next(countdown, 0) == 1:
            raise KeyboardInterrupt
        return array.copy() if isinstance(array, np.ndarray) else array

    def callback(epoch, loss):
        states.append(net.state_dict())
        if epoch == 5 and end == "Ctrl-C":
            raise KeyboardInterrupt
        if epoch == 5 and end == "divergence":
            optimizer.lr = 1e38
        elif epoch == 5:
            monkeypatch.setattr(snapshot, "copied", interrupting)
            return True

    countdown = iter([3, 2, 1])
    options = {"validation": (X, -Y), "patience": 50, "callback": callback, "jit": jit}
    # The rate of 1e38 leaves weights that are finite, but overflow on the validation data.
    quietly = np.errstate(over="ignore", invalid="ignore")
    with pytest.raises((KeyboardInterrupt, mg.DivergenceError)), quietly:
        mg.fit(net.loss, optimizer, (X, Y), **options)
    assert_equal(net.state_dict(), states[0])


def test_a_validation_loss_that_is_nan_is_named():
    w = Value(1.0)
    with pytest.warns(mg.ConvergenceWarning, match="validation loss is NaN from epoch 0"):
        with np.errstate(invalid="ignore"):
            options = {"validation": ([-1.0],), "patience": 2}
            mg.fit(lambda x: np.log(w * x).sum(), optim.GD([w]), ([1.0],), **options)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_validation_loss_is_that_of_all_the_rows(reduction):
    model, rows = nn.Linear(2, 3), np.tile(X, (32, 1))
    labels = np.repeat([1, -100], 1024)

    def loss(x, y):
        return F.cross_entropy(model(x), y, reduction=reduction)

    options = {"epochs": 1, "validation": (rows, labels)}
    result = mg.fit(loss, optim.Adam(model.parameters()), (X, labels[:64]), **options)
    assert_allclose(result.validation_losses, loss(rows, labels).item())


def fit_on(data, **options):
    w = Value(1.0)
    mg.fit(lambda x, y: (w * x).sum() + (w * y).sum(), optim.GD([w]), data, epochs=1, **options)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("b", [[1.0, np.nan], [1.0, np.inf], ["1", "x"]])
def test_an_error_gives_the_frames_own_name_for_a_column(make, b):
    frame = make({"z": [1.0, 2.0], "a": [1.0, 2.0], "b": b})
    for data in [(frame, [1, 2]), ([1, 2], frame["b"])][: 1 if make is pl.DataFrame else 2]:
        with pytest.raises((TypeError, ValueError), match="row [01] of column 'b'"):
            fit_on(data)
        with pytest.raises((TypeError, ValueError), match="validation.*of column 'b'"):
            fit_on(([1, 2], [1, 2]), validation=data)


def test_labels_in_another_order_are_an_error():
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [3.0, 1.0, 2.0]}, index=[7, 8, 9])
    with pytest.raises(ValueError, match=r"y\.loc\[x\.index\]"):
        fit_on((frame["x"], frame["y"].sort_values()))
    with pytest.raises(ValueError, match="another order"):
        fit_on((frame, frame["y"]), validation=(frame[["y", "x"]], frame["y"]))
    fit_on((frame["x"], frame["y"].reset_index(drop=True)))  # no label in common: by position


@pytest.mark.parametrize("jit, count", [(None, 1), (False, 0)])
def test_a_long_eager_run_says_why_once(monkeypatch, recwarn, jit, count):
    monkeypatch.setattr(loop, "SECONDS_BEFORE_SAYING_EAGER", -1)
    w = Value(1.0)
    mg.fit(lambda: w * w if w > 0 else -w, optim.GD([w]), callback=lambda *_: None, jit=jit)
    said = [str(each.message) for each in recwarn if each.category is RuntimeWarning]
    assert len(said) == count and all("test_state.py" in text for text in said)


def test_a_module_that_only_a_metric_calls_is_in_eval_mode_for_that_alone():
    layers, w, modes = iter([norm := nn.BatchNorm1d(2)] * 9), Value(1.0), []

    def metric(x):
        (layer := next(layers))(x)
        modes.append(layer.training)
        return 0

    mg.fit(lambda x: w * x.mean(), optim.GD([w]), (X,), epochs=2, metrics={"metric": metric})
    assert modes == [False, False] and norm.training and norm.running_var.tolist() == [1, 1]
