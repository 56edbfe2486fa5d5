"""What `fit` reports means the same however it was trained, and what does not train says so."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")
both_ways = pytest.mark.parametrize("jit", [False, True])
X = np.random.default_rng(0).normal(size=70)
Y = 2 * X + 1 + np.random.default_rng(1).normal(size=70)

LOSSES = {
    "total": lambda r, w: (r**2).sum(),
    "half a total": lambda r, w: 0.5 * (r @ r),
    "a total over a fixed number": lambda r, w: (r**2).sum() / 70,
    "a negative total": lambda r, w: (r**2 - 100).sum(),
    "mean": lambda r, w: (r**2).mean(),
    "a total over its rows": lambda r, w: (r**2).sum() / len(r),
    "a mean and a speck of a total": lambda r, w: (r**2).mean() + 1e-10 * abs(r).sum(),
    "a mean and a penalty": lambda r, w: (r**2).mean() + 3 * w**2,
    "a total that most rows add nothing to": lambda r, w: mg.relu(r - 3).sum(),
}


@pytest.mark.parametrize(
    "batch_size, jit",
    [(1, False), (8, False), pytest.param(32, True, marks=pytest.mark.slow), (69, False)],
)
@pytest.mark.parametrize("name", LOSSES)
def test_an_epochs_loss_is_that_of_all_the_rows(name, batch_size, jit):
    w, seen = Value(0.5), []

    def loss(x, y):
        return LOSSES[name](y - w * x, w)

    options = {"batch_size": batch_size, "jit": jit, "callback": lambda _, x: seen.append(x)}
    result = mg.fit(loss, optim.SGD([w], 0), (X, Y), epochs=2, validation=(X, Y), **options)
    assert_allclose([result.losses, result.validation_losses, seen], loss(X, Y).item())


def test_it_takes_one_more_call_at_the_start_and_that_leaves_no_trace():
    class Remembering(nn.Linear):
        def forward(self, x):
            calls.append((len(x), self.weight.item()))
            self.last = getattr(self, "last", 0) + 1
            return super().forward(x)

    calls, model = [], Remembering(1, 1)
    start, optimizer = model.weight.item(), optim.SGD(model.parameters(), 1e-4)
    data = X[:, None], Y[:, None]
    mg.fit(lambda x, y: F.ssr(model(x), y), optimizer, data, epochs=2, batch_size=10, jit=False)
    assert len(calls) == 15 and model.last == 14 and calls[0][1] == start


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_first_batch_that_shows_only_a_penalty_does_not_make_a_mean(batch_size, seed):
    w, options = Value(0.5), {"epochs": 1, "batch_size": batch_size, "seed": seed}
    result = mg.fit(lambda y: mg.relu(y - w - 4).sum() + 1e-6 * w, optim.SGD([w], 0), Y, **options)
    assert result.losses == [pytest.approx(np.maximum(Y - 4.5, 0).sum(), abs=1e-4)]


@pytest.mark.parametrize("batch_size", [1, 8, 32])
def test_a_total_is_told_beside_a_large_penalty_or_in_one_row(batch_size):
    w, options = Value(3.0), {"epochs": 1, "batch_size": batch_size}
    result = mg.fit(lambda y: ((y - w) ** 2).sum() + 1e3 * w, optim.SGD([w], 0), Y, **options)
    assert result.losses == [pytest.approx(((Y - 3) ** 2).sum() + 3e3 * -(-70 // batch_size))]
    for seed in range(9):
        result = mg.fit(
            lambda x: (w * x).sum(), optim.SGD([w], 0), np.eye(70)[0], seed=seed, **options
        )
        assert result.losses == [3]


@pytest.mark.parametrize("zero", [0, 300])
def test_a_run_that_has_hardly_begun_has_not_converged_wherever_zero_is(zero):
    w = Value(zero + 0.35)
    assert not mg.fit(lambda: (w - zero - 0.6) ** 2, optim.GD([w]), tol=1e-3).converged


def test_a_large_intercept_does_not_hide_a_slope_that_has_overshot():
    a, b, x = Value(5.0), Value(0.0), (X - X.mean()) / 10
    with pytest.warns(mg.ConvergenceWarning, match="Standardise"):
        optimizer = optim.GD([a, b], 0.02)
        mg.fit(lambda: ((1e3 + 2 * x - a * x - b) ** 2).mean(), optimizer, tol=1e-3, epochs=999)


@pytest.mark.parametrize("rule", [{"tol": 1e-6}, {"tol": 1e-4}, {"step_tol": 1e-2}])
def test_a_large_intercept_does_not_hide_a_slope_that_has_not_moved(rule):
    a, b = Value(0.0), Value(0.0)
    with pytest.warns(mg.ConvergenceWarning, match="Standardise"):
        optimizer = optim.GD([a, b], 0.1)
        mg.fit(
            lambda x: ((100 + 2 * x - a * x - b) ** 2).mean(),
            optimizer,
            (X - X.mean()) / 100,
            **rule,
        )


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, y: (p - y) * (p - y),
        lambda p, y: (p - y) ** 2 * y,
        lambda p, y: np.log(np.cosh(p - y)),
        lambda p, y: mg.softplus(-y * p),
        lambda p, y: -mg.scipy.stats.poisson.logpmf(y, p),
        lambda p, y: -mg.scipy.stats.gamma.logpdf(y, 2, scale=p),
        lambda p, y: -mg.scipy.stats.t.logpdf(y, 3, p),
    ],
)
def test_crossed_rows_are_refused_in_an_error_or_a_log_loss(loss):
    w = Value([[1.0]])
    with pytest.raises(ValueError, match="every prediction meets every target"):
        loss(np.exp(X[:, None] @ w), np.arange(1.0, 71)).mean().backward()


def test_a_loss_that_takes_one_size_of_batch_is_averaged():
    w = Value(1.0)
    options = {"epochs": 1, "batch_size": 10}
    result = mg.fit(lambda x: (w * x.reshape(5, 2)).mean(), optim.SGD([w], 0), X, **options)
    assert result.losses == [pytest.approx(X.mean())]


@both_ways
def test_the_verdict_on_batches_counts_a_penalty_as_the_steps_did(jit):
    w = Value(0.0)

    def loss(x, y):
        return ((y - w * x) ** 2).sum() + w**2

    optimizer = optim.GD([w], 2e-3, weight_decay=2)
    options = {"batch_size": 10, "schedule": optim.ExponentialLR(optimizer, 0.95), "jit": jit}
    assert mg.fit(loss, optimizer, (X, Y), epochs=999, tol=1e-4, **options).converged
    assert w.data == pytest.approx(X @ Y / (X @ X + 14), rel=1e-2)


def test_the_verdict_calls_the_loss_only_where_the_run_ended():
    w, seen = Value([0.0, 0.0]), []

    def loss():
        seen.append(w.data.copy())
        return ((Y - w[0] * X - w[1]) ** 2).mean()

    result = mg.fit(loss, optim.GD([w], 0.2), tol=1e-9, jit=False)
    assert result.converged and len(seen) == result.epochs + 1
    assert_allclose(seen[-1], w.data, rtol=0)


@pytest.mark.parametrize("make", [lambda p: optim.GD(p, 0.1), optim.LBFGS])
def test_the_verdict_on_a_compiled_loop_is_compiled(make):
    w = Value([0.5, 0.0])

    def loss(x, y):
        fitted = mg.scan(lambda level, x: (w[0] * level + x,) * 2, 0.0, x)[1]
        return ((fitted + w[1] - y) ** 2).mean()

    optimizer = make([w])
    assert mg.fit(loss, optimizer, (X, Y), tol=1e-10, epochs=999).converged
    product = optimizer._compiled.fit_steps.product
    assert product.compiles and not product.refusal and product.traces <= 4


@pytest.mark.parametrize("make", [lambda p: optim.GD(p, 0.1), optim.LBFGS])
def test_weights_that_patience_restores_are_the_ones_judged(make):
    w = Value(0.0)
    options = {"validation": (X, -Y), "patience": 999, "tol": 1e-12, "epochs": 999}
    result = mg.fit(
        lambda x, y: ((y - w**3 * x - w * x) ** 2).mean() / 9, make([w]), (X, Y), **options
    )
    assert "weights are those of" in result.reason and not result.converged


@pytest.mark.parametrize(
    "make, options",
    [
        (optim.LBFGS, {}),
        (lambda p: optim.GD(p, 0.2), {"tol": 1e-9}),
        (lambda p: optim.GD(p, 0.2), {}),
        (lambda p: optim.Adam(p, 0.1), {"epochs": 5}),
        (lambda p: optim.SGD(p, 0.02), {"epochs": 5}),
    ],
)
@pytest.mark.parametrize("y", [Y, 2 * X + 1, pytest.param(0 * X, marks=pytest.mark.slow)])
def test_a_cell_that_is_run_again_at_its_minimum_is_silent(make, options, y):
    a, b = Value(1.0), Value(3.0)
    for _ in range(6):
        mg.fit(lambda x, y: ((y - a * x - b) ** 2).mean(), make([a, b]), (X, y), **options)
    assert_allclose([a.data, b.data], np.polyfit(X, y, 1), atol=0.5)


def test_a_limit_that_a_callback_keeps_is_no_stall():
    w = Value(0.0)

    def clip(*_):
        w.data = min(w.data, 1)

    result = mg.fit(lambda: (w - 3) ** 2, optim.GD([w], 0.1), tol=1e-9, callback=clip)
    assert "callback" in result.reason and not result.converged and w.data == 1


@pytest.mark.parametrize("make", [lambda p: optim.GD(p, 0.1), optim.LBFGS])
def test_a_parameter_that_the_loss_never_reaches_is_named(make):
    slope, spare = Value(0.0), Value(0.0, label="spare")
    with pytest.warns(mg.ConvergenceWarning, match="does not depend on spare"):
        assert not mg.fit(lambda: (slope - 1) ** 2, make([slope, spare]), tol=1e-9).converged


def test_batches_serve_every_epoch_as_fit_would():
    loader, seen, w = mg.batches(np.arange(1.0, 61), 8, seed=1), [], Value(1.0)
    epochs = [[x.tolist() for (x,) in loader] for _ in range(3)]
    assert [len(each) for each in epochs] == [len(loader)] * 3 == [8] * 3
    options = {"epochs": 3, "batch_size": 8, "seed": 1}
    mg.fit(
        lambda x: seen.append(x.tolist()) or w * x.sum(),
        optim.GD([w], 0),
        np.arange(1.0, 61),
        **options,
    )
    assert seen[1:] == sum(epochs, []) and epochs[0] != epochs[1]
    assert len(mg.batches(X, 8, drop_last=True)) == len(next(mg.batches(X, 8))[0]) == 8


@both_ways
def test_backward_inside_the_loss_does_not_double_the_step(jit):
    w = Value(1.0)

    def loss():
        (square := w * w).backward()
        return square

    mg.fit(loss, optim.GD([w], 0.1), epochs=5, jit=jit)
    assert w.data == pytest.approx(0.8**5)


def test_a_step_inside_the_loss_is_refused():
    w = Value(1.0)
    optimizer = optim.GD([w], 0.1)

    def loss():
        (square := w * w).backward()
        optimizer.step()
        return square

    with pytest.raises(RuntimeError, match="steps the optimizer itself"):
        mg.fit(loss, optimizer)


@pytest.mark.parametrize("make", [optim.GD, optim.LBFGS])
@pytest.mark.parametrize("start", [1.0, [1.0, 2.0]])
def test_a_loss_that_was_computed_before_fit_is_refused(make, start):
    w = Value(start)
    loss = (w * w).sum()
    with pytest.raises(RuntimeError, match="computed before"):
        mg.fit(lambda: loss, make([w]))


@pytest.mark.parametrize("start", [1.0, [1.0, 2.0]])
@pytest.mark.parametrize("last", [lambda loss: loss, lambda loss: abs(loss / 4) + 1])
def test_a_loss_that_was_computed_before_a_loop_is_refused(start, last):
    w = Value(start)
    optimizer, loss = optim.GD([w], 0.1), (w * w).sum()
    with pytest.raises(RuntimeError, match="compute the loss again"):
        for _ in range(2):
            optimizer.zero_grad()
            last(loss).backward()
            optimizer.step()
    assert np.all(w.data >= 0.8 * np.array(start))


def test_one_loss_may_serve_two_optimizers_in_turn():
    a, b = Value(1.0), Value(1.0)
    optimizers = optim.GD([a], 0.1), optim.GD([b], 0.1)
    for _ in range(3):
        loss = a * a + b * b
        for optimizer in optimizers:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert a.data == b.data == pytest.approx(0.8**3)


@pytest.mark.parametrize("make", [lambda p: optim.GD(p, 0.1), optim.LBFGS])
def test_so_is_a_penalty_that_was_computed_before(make):
    w = Value(0.0)
    penalty = w**2
    with pytest.raises(RuntimeError, match="a part of it"):
        mg.fit(lambda: (w - 2) ** 2 + penalty, make([w]), tol=1e-9)


def test_a_lucky_draw_does_not_make_a_mean_a_total():
    w = Value(1.0)
    for seed in range(40):
        mg.seed(seed)
        options = {"epochs": 1, "jit": False}
        result = mg.fit(
            lambda x: ((w * mg.random.normal(x.shape)) ** 2).mean(), optim.SGD([w], 0), X, **options
        )
        assert result.losses[0] < 2


def test_two_columns_that_are_nearly_alike_are_found_among_many():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(600, 300)), Value(np.zeros(300))
    A[:, 1] = A[:, 0] + 0.01 * rng.normal(size=600)
    y = A @ np.r_[7, -7, rng.normal(size=298)]
    options = {"tol": 1e-5, "epochs": 999, "jit": False}
    with warnings.catch_warnings(action="ignore", category=mg.ConvergenceWarning):
        result = mg.fit(lambda: ((y - A @ b) ** 2).mean(), optim.GD([b], 0.1), **options)
    assert "tol=" in result.reason and not result.converged


def test_fit_inside_grad_is_refused():
    def validation_loss(penalty):
        w = Value(0.0)
        mg.fit(lambda: (w - 1) ** 2 + penalty * w**2, optim.LBFGS([w]))
        return w**2

    with pytest.raises(RuntimeError, match="no gradient flows through fit"):
        mg.grad(validation_loss)(1.0)


@pytest.mark.parametrize("middle", [lambda: nn.BatchNorm1d(3), nn.Dropout])
def test_a_model_that_was_left_in_eval_mode_is_named(middle):
    model = nn.Sequential(nn.Sequential(nn.Linear(1, 3), middle()), nn.Linear(3, 1)).eval()

    def run():
        optimizer = optim.Adam(model.parameters())
        mg.fit(lambda x, y: F.mse_loss(model(x), y), optimizer, (X[:, None], Y[:, None]), epochs=1)

    with pytest.warns(UserWarning, match=r"eval mode.*model\.train\(\)"):
        run()
    model[0].requires_grad_(False)
    run()
    model.requires_grad_().train()[0][1].eval()
    run()


@both_ways
def test_a_result_that_a_module_keeps_is_no_parameter(jit, tmp_path):
    class Keeping(nn.Linear):
        def forward(self, x):
            self.out = super().forward(x)
            self.history = [self.out.detach()]
            return self.out

    model, data = Keeping(1, 1), (X[:, None], Y[:, None])
    model.bias.requires_grad = False
    optimizer, options = optim.Adam(model.parameters()), {"validation": data, "epochs": 2}
    mg.fit(
        lambda x, y: F.mse_loss(model(x), y), optimizer, data, jit=None if jit else False, **options
    )
    assert list(model.state_dict()) == ["weight", "bias"] and len(model.parameters()) == 2
    mg.save(tmp_path / "run", model)
    mg.load(tmp_path / "run", Keeping(1, 1))


def test_a_saved_constant_that_an_op_made_still_loads():
    model = nn.Module()
    model.table = Value([1.0, 2.0], requires_grad=False) * 2
    model.load_state_dict({"table": np.array([5.0, 6.0])})
    assert model.table.tolist() == [5, 6] and not model.state_dict()


@pytest.mark.parametrize("mode, level", [("min", -5.0), ("max", -5.0), ("min", 5.0), ("max", 5.0)])
def test_the_rate_falls_on_a_plateau_of_either_sign(mode, level):
    optimizer = optim.GD([Value(1.0)], 1.0)
    schedule = optim.ReduceLROnPlateau(optimizer, mode, patience=2)
    for _ in range(4):
        schedule.step(level)
    assert optimizer.lr == 0.1


@both_ways
def test_a_divergence_carries_the_losses_so_far(jit):
    w = Value(1.0)
    with pytest.raises(mg.DivergenceError, match="epoch 5") as caught:
        mg.fit(lambda: w**4, optim.GD([w], lr=10.0), jit=jit)
    losses = pickle.loads(pickle.dumps(caught.value)).losses
    assert len(losses) == 5 and losses[:2] == [1, 39**4]


MODEL, W = nn.Linear(1, 1), Value(1.0)
COLUMNS = {"area": X, "price": Y}


@pytest.mark.parametrize(
    "slip, remedy",
    [
        (lambda: mg.fit(MODEL, optim.GD([W]), (X, Y)), "loss, and not the model"),
        (lambda: mg.fit(MODEL, optim.GD([W]), X[:, None]), "loss, and not the model"),
        (lambda: mg.fit(F.ssr, optim.GD([W]), X, Y), r"optimizer, \(x, y\)"),
        (lambda: mg.fit(F.ssr, optim.GD([W]), mg.batches((X, Y))), "its own batches"),
        (lambda: mg.fit(F.ssr, optim.GD([W]), (X, Y), learning_rate=1), "lr="),
        (lambda: nn.MSELoss(W, 1.0), r"MSELoss\(\)\(prediction, target\)"),
        (lambda: nn.CrossEntropyLoss(Value([[1.0, 2]]), [0]), r"\(\)\(prediction"),
        (lambda: mg.fit(W.exp, optim.GD([W]), schedule=optim.StepLR(optim.GD([W]), 1)), "another"),
        (lambda: mg.fit(W.__mul__, optim.GD([W]), X, validation=X[:, None]), "reshape one"),
        (lambda: W ^ 2, r"\*\*"),
        (lambda: Value(2.0, "a"), "label="),
        (lambda: optim.Momentum([W], learning_rate=0.1), "Momentum has no `learning_rate=`.*lr="),
        (lambda: optim.Adagrad([W], learning_rate=0.1), "lr="),
        (lambda: MODEL.predict(X), r"model\(x\)"),
        (
            lambda: mg.fit(lambda d: W * d["area"], optim.SGD([W]), pd.DataFrame(COLUMNS)),
            "no names",
        ),
        (lambda: mg.fit(lambda d: W * d.area, optim.GD([W]), pd.DataFrame(COLUMNS)), "no names"),
        (
            lambda: mg.fit(
                lambda d: W * d["area"], optim.LBFGS([W]), pl.DataFrame(COLUMNS), jit=True
            ),
            "no names",
        ),
    ],
)
def test_a_common_slip_gets_its_remedy(slip, remedy):
    with (
        warnings.catch_warnings(),
        pytest.raises((TypeError, ValueError, AttributeError), match=remedy),
    ):
        slip()
