"""LBFGS as an optimizer among the others: in `fit`, by `step(closure)`, saved, and misused."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import minigrad as mg
from minigrad import Value, nn, optim

pytestmark = pytest.mark.filterwarnings("error::minigrad.ConvergenceWarning")


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def solved(f, start, bounds=None, dtype=None, **options):
    x = Value(start, dtype=dtype)
    result = mg.fit(lambda: f(x), optim.LBFGS([x], bounds and {x: bounds}), **options)
    return x.data, result


def test_an_epoch_is_an_iteration():
    seen = []
    x, result = solved(rosenbrock, [-1.2, 1.0], callback=lambda epoch, loss: seen.append(loss))
    assert_allclose(x, 1, rtol=1e-12)
    assert result.converged
    assert seen == result.losses == sorted(seen, reverse=True)
    assert seen[0] == pytest.approx(24.2)
    assert solved(rosenbrock, [-1.2, 1.0])[1].losses == seen
    assert solved(rosenbrock, [-1.2, 1.0], epochs=3)[1].losses == seen[:3]
    assert solved(lambda x: rosenbrock(x) + 1, [-1.2, 1.0], tol=1e-4)[1].epochs < result.epochs


@pytest.mark.parametrize("jit, size, compiles", [(None, 1, 0), (True, 1, 1), (None, 10**6, 1)])
def test_it_compiles_only_where_that_pays(jit, size, compiles):
    x, t = Value([0.0, 0.0]), np.linspace(0, 1, size + 2)
    optimizer = optim.LBFGS([x])
    result = mg.fit(lambda t: ((x[0] * t + x[1] - 2 * t) ** 2).mean() + 1, optimizer, t, jit=jit)
    assert optimizer._compiled.fit_steps.with_gradient.compiles == compiles
    assert result.converged and result.compiled
    assert_allclose(x.data, [2, 0], atol=1e-10)


def test_many_parameters_of_many_scales():
    random = np.random.default_rng(0)
    scales = 10 ** random.uniform(-3, 3, 150)
    X, y = random.normal(size=(400, 150)), random.normal(size=400)
    b, result = solved(lambda b: ((y - (X * scales) @ b) ** 2).sum(), np.zeros(150), jit=False)
    assert result.converged
    assert_allclose(b * scales, np.linalg.lstsq(X, y)[0], atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_hold_at_every_trial_and_match_scipys_answer(seed):
    low = np.random.default_rng(seed).uniform(-0.5, 0.9, 6)
    high = low + [0.5, 0, 2, 0.3, 1, 0.2]

    def inside(x):
        assert np.all((low <= x) & (x <= high))
        return rosenbrock(x)

    x, result = solved(inside, np.zeros(6), (low, high))
    options = {"bounds": list(zip(low, high)), "jac": True, "tol": 1e-15}
    assert result.converged
    assert_allclose(x, minimize(mg.value_and_grad(rosenbrock), low, **options).x, atol=1e-6)


def test_float32_stays_float32_and_inside_its_bounds():
    x, result = solved(lambda x: ((x - 3) ** 2).sum(), [0, 0], (None, [0.1, 9]), np.float32)
    assert result.converged and x.dtype == np.float32 and float(x[0]) <= 0.1
    assert_allclose(x, [0.1, 3], rtol=1e-6)


def test_it_backs_off_from_nan_and_from_errors():
    assert solved(lambda x: 1000 * x - np.log(x), 0.5)[0] == pytest.approx(1e-3, rel=1e-10)
    x, _ = solved(lambda x: 1000 * x.sum() - 2 * np.log(np.linalg.cholesky(x)).sum(), [[0.5]])
    assert_allclose(x, 1e-3, rtol=1e-10)
    with pytest.raises(mg.DivergenceError, match="before any update"):
        solved(np.log, -1.0)


@pytest.mark.parametrize(
    "f, start, bounds, reason",
    [
        (lambda x: (x[0] - 1) ** 2, [0.0, 0.0], (-2, 2), r"does not depend on x\[1\]"),
        (lambda x: np.sqrt(x[0]) + (x[1] - 3) ** 2, [1.0, 0.0], None, "Give bounds"),
        (lambda x: -(x * x).sum(), [1.0], None, "has a minimum"),
    ],
)
def test_a_stall_is_not_called_convergence(f, start, bounds, reason):
    with pytest.warns(mg.ConvergenceWarning, match=reason):
        assert not solved(f, start, bounds, jit=False)[1].converged


def test_running_out_of_the_default_epochs_warns(monkeypatch):
    monkeypatch.setattr(optim.LBFGS, "epochs", 3)
    with pytest.warns(mg.ConvergenceWarning, match="still falling"):
        solved(rosenbrock, [-1.2, 1.0])


def test_other_optimizers_point_to_it():
    w = Value(1.0)
    with pytest.raises(mg.DivergenceError, match="LBFGS"):
        mg.fit(lambda: w**4, optim.GD([w], lr=10.0))
    w.data = 1.0
    with pytest.warns(mg.ConvergenceWarning, match="LBFGS"):
        mg.fit(lambda: w**2, optim.GD([w], lr=1e-9), tol=1e-6)


X = np.linspace(-2, 2, 24, dtype="f")[:, None]


def net(*middle):
    model = nn.Sequential(nn.Linear(1, 4), *middle, nn.Tanh(), nn.Linear(4, 1))
    return model, optim.LBFGS(model.parameters())


def trained(model, optimizer, **options):
    return mg.fit(lambda x, y: ((model(x) - y) ** 2).mean(), optimizer, (X, X * X), **options)


def test_a_checkpoint_or_a_copy_carries_on_as_an_unbroken_run(tmp_path):
    first = net()
    unbroken = copy.deepcopy(first)
    trained(*first, epochs=7)
    mg.save(tmp_path / "run", *first)
    mg.load(tmp_path / "run", *(second := net()))
    expected = trained(*unbroken, epochs=20).losses[7:]
    assert trained(*copy.deepcopy(first), epochs=13).losses == expected
    assert trained(*second, epochs=13).losses == expected


def test_validation_frozen_parameters_and_buffers():
    model, optimizer = net(nn.BatchNorm1d(4))
    model[0].weight.requires_grad, frozen = False, model[0].weight.data.copy()
    result = trained(model, optimizer, validation=(X, -X * X), patience=2)
    assert "stopped early" in result.reason
    assert_array_equal(model[0].weight.data, frozen)
    assert model[1].state_dict()["num_batches_tracked"] == np.argmin(result.validation_losses) + 1
    with pytest.raises(RuntimeError, match="model.eval"):
        trained(*net(nn.Dropout(0.5)))


def test_step_takes_a_closure():
    x = Value([-1.2, 1.0])

    def closure():
        optimizer.zero_grad()
        (loss := rosenbrock(x)).backward()
        return loss

    optimizer = optim.LBFGS([x])
    with mg.no_grad():
        losses = [optimizer.step(closure).item() for _ in range(4)]
    assert losses[0] == pytest.approx(24.2) and losses[1] > 1e-6
    assert_allclose(x.data, 1, rtol=1e-12)
    x.data = [0.0, 0.0]
    assert optim.GD([x], lr=0.25).step(closure).item() == 1
    assert_array_equal(x.data, [0.5, 0])
    optimizer.step(compiled := mg.jit(closure))  # it had finished, and starts again
    assert rosenbrock(x.data) < 0.1 and compiled.compiles == 1


def test_ctrl_c_leaves_the_last_point_that_was_kept():
    x, calls, kept = Value([-1.2, 1.0]), iter(range(99)), []

    def loss():
        if next(calls) == 20:
            raise KeyboardInterrupt
        return rosenbrock(x)

    with pytest.raises(KeyboardInterrupt):
        mg.fit(loss, optim.LBFGS([x]), callback=lambda *_: kept.append(x.data.copy()))
    assert_array_equal(x.data, kept[-1])


def test_plot_descent_draws_its_path():
    plt.switch_backend("agg")
    x = Value([0.0, 0.0])
    ax = mg.plot_descent(lambda: rosenbrock(x), [optim.LBFGS([x])], batch_size=1)
    assert ax.lines[0].get_label() == "LBFGS" and not x.data.any()
    assert_allclose(ax.lines[0].get_xydata()[-1], 1)
    plt.close("all")


def _scheduled(w):
    schedule = optim.ExponentialLR(optimizer := optim.LBFGS([w]), 0.5)
    mg.fit(lambda: (w - 3) ** 4, optimizer, schedule=schedule)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda w: optim.LBFGS([w], lr=0.1), "no `lr`"),
        (lambda w: optim.LBFGS([w], 0.1), "must be a dict"),
        (_scheduled, "no schedule"),
        (lambda w: optim.LBFGS([{"params": [w], "weight_decay": 1}]), "belongs in the loss"),
        (lambda w: optim.LBFGS([w], {Value(1.0): (0, 1)}), "not one of"),
        (lambda w: optim.LBFGS([w], {w: (1, 0)}), "no number lies"),
        (lambda w: optim.LBFGS([w], {w: 0}), "needs bounds"),
        (lambda w: optim.LBFGS([w]).step(), r"step\(closure\)"),
        (lambda w: optim.LBFGS([w]).step(lambda: w * w), "must call backward"),
        (
            lambda w: mg.fit(lambda x: w * x.sum(), optim.LBFGS([w]), X, batch_size=2),
            "all the rows",
        ),
        (lambda w: mg.fit(lambda x: w * x.sum(), optim.LBFGS([w]), [1, np.nan]), "NaN in row 1"),
        (lambda w: mg.fit(lambda: (w * X - X[:, 0]).var(), optim.LBFGS([w])), r"\(24, 1\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        mistake(Value(1.0))
