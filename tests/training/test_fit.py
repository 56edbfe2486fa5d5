import itertools
import pickle
import signal
import threading
import types
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F
from minigrad.training.epochs import Epochs

X = np.linspace(-1, 1, 50)
Y = 2 * X + 1 + np.sin(40 * X) / 10
both_ways = pytest.mark.parametrize("jit", [False, True])


class Line:
    def __init__(self):
        self.params = self.slope, self.intercept = Value(0.0), Value(0.0)

    def loss(self, x, y):
        return F.mse_loss(self.slope * x + self.intercept, y)

    def fit(self, optimizer=optim.GD, data=(X, Y), lr=0.1, **options):
        return mg.fit(self.loss, optimizer(self.params, lr=lr), data, **options)


class Signs(optim.Optimizer):
    def update(self, data, grad, state, lr):
        state["steps"] = state.get("steps", 0) + 1
        state["mean"] = 0.5 * state.get("mean", 0.0) + np.sign(grad)
        return data - lr * state["mean"] / state["steps"]


@pytest.mark.parametrize(
    "optimizer",
    [optim.GD, optim.SGD, optim.MiniBatchGD, optim.Momentum, optim.RMSprop, optim.Adam, Signs],
)
def test_compiled_equals_eager(optimizer):
    eager, compiled = (Line().fit(optimizer, epochs=8, seed=1, jit=jit) for jit in (False, None))
    assert (eager.compiled, compiled.compiled) == (False, True)
    np.testing.assert_allclose(compiled.losses, eager.losses, 1e-9)


@both_ways
def test_losses_are_averaged_over_batches_by_rows(jit):
    line, twin = Line(), Line()
    optimizer, expected = optim.GD(twin.params, lr=0.1), 0
    for x, y in mg.batches((X, Y), 8, seed=3):
        loss = twin.loss(x, y)
        loss.backward()
        optimizer.step()
        expected += loss.item() * len(x) / 50
    assert line.fit(epochs=1, batch_size=8, seed=3, jit=jit).losses == pytest.approx(
        [expected], 1e-12
    )
    assert line.slope.data == pytest.approx(twin.slope.data, 1e-12)


def batches_seen(optimizer, **options):
    w, seen = Value(1.0), []
    mg.fit(
        lambda x: seen.append(x) or (w * x).sum(),
        optimizer([w], lr=1e-6),
        list(range(1, 51)),
        epochs=2,
        **options,
    )
    assert all(type(batch) is np.ndarray for batch in seen)
    # One more call, on the first batch repeated, tells a total from a mean.
    return [(batch - 1).tolist() for batch in seen[len(seen[0]) != 50 :]]


def test_batch_sizes_and_shuffles():
    assert batches_seen(optim.GD) == batches_seen(optim.SGD, batch_size=99) == [list(range(50))] * 2
    assert [len(batch) for batch in batches_seen(optim.SGD)] == [1] * 100
    first, short, second, last = batches_seen(optim.MiniBatchGD)
    assert len(short) == 18 and first != second
    assert sorted(first + short) == sorted(second + last) == list(range(50))
    assert (
        batches_seen(optim.Adam, seed=1)
        == batches_seen(optim.Adam, seed=1)
        != batches_seen(optim.Adam)
    )


@both_ways
@pytest.mark.parametrize("batch_size", [None, 25])
def test_both_stopping_rules(jit, batch_size):
    result = Line().fit(epochs=999, tol=1e-4, batch_size=batch_size, jit=jit)
    changes = np.abs(np.diff(result.losses))
    assert result.converged and changes[-1] < 1e-4 <= changes[:-1].min()

    line, path = Line(), [(0, 0)]
    options = {"epochs": 999, "step_tol": 1e-2, "batch_size": batch_size, "seed": 0, "jit": jit}
    with warnings.catch_warnings(action="ignore", category=mg.ConvergenceWarning):  # it is coarse
        result = line.fit(
            callback=lambda *_: path.append((line.slope.data, line.intercept.data)), **options
        )
        assert Line().fit(**options).epochs == result.epochs
    moves = np.abs(np.diff(path, axis=0)).max(axis=1)
    assert "step_tol" in result.reason and moves[-1] < 1e-2 <= moves[:-1].min()


@both_ways
def test_a_callback_may_change_things_and_stop_the_run(jit):
    w, target = Value(0.0), [1.0]

    def callback(epoch, loss):
        target[0] += 1
        return epoch == 5

    result = mg.fit(lambda: (w - target[0]) ** 2, optim.GD([w], lr=0.5), callback=callback, jit=jit)
    assert (result.epochs, result.converged, w.data) == (6, False, 6)
    assert "callback" in result.reason


@pytest.mark.parametrize("answer", [1, 1.0, np.ones(2), Value([1.0, 1.0])])
def test_only_true_stops_a_run(answer):
    assert Line().fit(epochs=3, callback=lambda *_: answer).epochs == 3


def test_a_summed_loss_is_validated_on_all_the_rows_at_once():
    w, x = Value(1.0), np.ones(3000)
    result = mg.fit(lambda x: (w * x).sum(), optim.GD([w], lr=0.0), x, validation=x, epochs=1)
    assert result.validation_losses == result.losses == [3000]


def test_a_loss_may_index_a_small_captured_array():
    def run(jit):
        line, rows = Line(), np.arange(50)
        optimizer = optim.Adam(line.params)
        return mg.fit(lambda i: line.loss(X[i], Y[i]), optimizer, rows, epochs=9, seed=0, jit=jit)

    assert run(None).compiled
    np.testing.assert_allclose(run(None).losses, run(False).losses)


class Adagrad(optim.Optimizer):
    def update(self, data, grad, state, lr):
        total = state.setdefault("total", np.zeros(data.shape))
        total += grad * grad
        return data - lr * grad / np.sqrt(total)


def test_a_rule_may_start_its_state_as_plain_zeros():
    def run(jit):
        w = Value([1.0, 2.0])
        return mg.fit(lambda: (w * w).sum(), Adagrad([w], lr=0.1), epochs=9, jit=jit).losses

    np.testing.assert_allclose(run(True), run(False))


def test_an_earlier_backward_pass_does_not_count():
    line = Line()
    line.loss(X, Y).backward()
    assert line.fit(epochs=3).losses == Line().fit(epochs=3).losses


def test_a_second_fit_neither_traces_nor_compiles(short_fits_compile):
    line = Line()
    optimizer = optim.Adam(line.params)
    mg.fit(line.loss, optimizer, (X, Y), epochs=5)
    steps = (
        optimizer._compiled.fit_steps.on_next_batch,
        optimizer._compiled.fit_steps.on_short_batch,
    )
    counts = [(step.traces, step.compiles) for step in steps]
    mg.fit(line.loss, optimizer, (X + 1, Y), epochs=5)
    assert [(step.traces, step.compiles) for step in steps] == counts == [(1, 1)] * 2


@both_ways
def test_early_stopping_restores_the_best_weights_and_buffers(jit):
    rng = np.random.default_rng(0)
    data, held_out = ((rng.normal(size=(40, 4)), rng.normal(size=(40, 1))) for _ in range(2))
    model = nn.Sequential(
        nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.1), nn.Linear(32, 1)
    )
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    schedule = optim.ExponentialLR(optimizer, 0.99)

    def loss(x, y):
        return F.mse_loss(model(x), y)

    result = mg.fit(
        loss,
        optimizer,
        data,
        validation=held_out,
        patience=4,
        model=model,
        schedule=schedule,
        jit=jit,
    )
    assert "stopped early" in result.reason and model.training
    assert np.argmin(result.validation_losses) == result.epochs - 5
    assert optimizer.lr == pytest.approx(0.02 * 0.99**result.epochs)
    model.eval()
    assert loss(*held_out).item() == pytest.approx(min(result.validation_losses))


@both_ways
@pytest.mark.parametrize("optimizer", [optim.GD, optim.SGD])
def test_nan_in_the_data_is_not_blamed_on_the_rate(jit, optimizer):
    line, y = Line(), np.where(np.arange(50) == 17, np.nan, Y)
    with pytest.raises(ValueError, match="NaN in row 17 of column 1"):
        line.fit(optimizer, (X, y), jit=jit)
    assert line.slope.data == 0


@pytest.mark.parametrize("seed", [None, 3])
def test_a_burst_of_shuffled_epochs_diverges_where_single_ones_do(seed):
    def outcome(jit):
        mg.seed(0)
        line, calls = Line(), Value(0.0, requires_grad=False)

        def loss(x, y):
            calls.data += 1
            return line.loss(x + mg.random.uniform(x.shape, x.dtype), y) * (1 + calls / 100)

        with pytest.raises(mg.DivergenceError, match=r"epoch \d\d") as caught:
            options = {"batch_size": 16, "epochs": 1000, "seed": seed, "jit": jit}
            mg.fit(loss, optim.GD(line.params, lr=2.0), (X, Y), **options)
        return str(caught.value), line.slope.data

    message, slope = outcome(jit=False)
    assert outcome(jit=True) == (message, pytest.approx(slope, rel=1e-6))


@both_ways
def test_an_infinite_gradient_under_a_finite_loss(jit):
    w = Value(20.0)
    with pytest.raises(mg.DivergenceError, match="gradient.*epoch 20"):
        mg.fit(lambda: w + np.sign(w - w) * w.sqrt(), optim.GD([w], lr=1.0), jit=jit)
    assert w.data == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, Y[:3])}, r"unequal lengths, \[50, 3\]"),
        ({"data": ([], [])}, "empty"),
        ({"data": ([1, 2], ["a", "b"])}, "column 1.*text"),
        ({"data": ([1, None], [1, 2])}, "column 0.*row 1"),
        ({"data": zip(X, Y)}, "tuple of columns"),
        ({"data": list(zip(X, Y))}, r"takes \(x, y\), but the data has 50 columns"),
        ({"callback": [print]}, "callback"),
        ({"lr": -1.0}, "rate"),
        ({"epochs": 1.5}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"tol": -1}, "tol"),
        ({"patience": 2}, "validation"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Line().fit(**options)


@both_ways
def test_a_bad_loss_is_named(jit):
    w = Value(1.0)
    with pytest.raises(ValueError, match=r"scalar.*\(50,\)"):
        mg.fit(lambda x: w * x, optim.GD([w], lr=0.1), X, jit=jit)
    with pytest.raises(TypeError, match="must return a Value"):
        mg.fit(lambda x: w.data, optim.GD([w], lr=0.1), X, jit=jit)
    with pytest.raises(mg.DivergenceError, match="before any update"):
        mg.fit(lambda: mg.log(-w), optim.GD([w], lr=0.1), jit=jit)


@both_ways
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
def test_ctrl_c_stops_a_run_with_the_parameters_whole(jit, monkeypatch, request):
    # A test run that is started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    a, b, bursts, advance = Value(0.0), Value(np.zeros(1000)), itertools.count(), Epochs.advance
    ctrl_c = threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])

    def advance_and_interrupt(run, most):
        if next(bursts) == 8:  # by when the step is native, if it is to be
            ctrl_c.start()
        advance(run, most)

    monkeypatch.setattr(Epochs, "advance", advance_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        mg.fit(lambda: a + b.sum(), optim.GD([a, b], lr=1.0), epochs=10**12, jit=jit)
    assert a.data < 0 and (b.data == a.data).all()


def test_the_bar_shows_only_when_asked_or_on_long_interactive_runs(capsys, monkeypatch):
    Line().fit(epochs=3)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(mg.training.loop, "SECONDS_BEFORE_A_BAR", 10**6)
    Line().fit(epochs=3)
    assert not capsys.readouterr().err
    monkeypatch.setattr(mg.training.loop, "SECONDS_BEFORE_A_BAR", 0)
    Line().fit(epochs=3)
    assert "3/3" in capsys.readouterr().err


def traces_of(optimizer):
    return optimizer._compiled.fit_steps.on_all_rows.traces


@pytest.mark.parametrize(
    "options, traces",
    [({"epochs": 40}, 0), ({"epochs": 5000}, 1), ({"epochs": 10**6, "tol": 1e-9}, 0)],
)
def test_a_default_fit_compiles_only_where_that_pays(options, traces):
    w = Value(0.0)
    optimizer = optim.GD([w], lr=0.1)
    result = mg.fit(lambda: (w - 1) ** 2, optimizer, **options)
    assert traces_of(optimizer) == traces and w.data == pytest.approx(1, abs=1e-3)
    before = w.data
    assert result.compiled and w.data == before


def test_short_runs_add_up_to_one_worth_compiling():
    w = Value(0.0)
    optimizer, counts = optim.GD([w], lr=1e-5), []

    def loss():
        return (w - 1) ** 2

    for _ in range(40):
        mg.fit(loss, optimizer, epochs=500)
        counts.append(traces_of(optimizer))
    assert counts[0] == 0 and counts[-1] == 1
    assert 1 - w.data == pytest.approx((1 - 2e-5) ** 20_000)


def test_a_short_run_still_says_what_would_stand_in_the_way():
    w = Value(1.0)
    result = mg.fit(lambda x: w * w if x.sum() > 0 else -w, optim.SGD([w]), ([1, 2],), epochs=2)
    assert "x.sum() > 0" in pickle.loads(pickle.dumps(result)).why_eager and not result.compiled


@pytest.mark.parametrize("optimizer", [optim.GD, optim.Adam])
def test_an_error_about_the_whole_step_names_the_users_function(optimizer):
    w, kept = Value(1.0), types.SimpleNamespace(whole=np.zeros(4), part=np.zeros(2))

    def my_loss(x):
        kept.whole = x[:, None] * np.ones(4)
        kept.part = kept.whole.reshape(-1)[::3]
        return (w * x).sum()

    with pytest.raises(mg.TraceError, match="`my_loss` returns or keeps a view"):
        mg.fit(my_loss, optimizer([w]), np.ones(64), epochs=3, jit=True)
