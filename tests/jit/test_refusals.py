"""What compiled code cannot repeat raises TraceError, changes nothing, and makes `fit` eager."""

import functools
import itertools
import math
import pathlib
import random
import time
import types
import warnings

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.compiler.tracing import trace
from minigrad.nn import functional as F

X = np.array([1.0, -2.0, 3.0])


def fill_plain(x):
    plain = np.zeros(3)
    plain[0] = x[0]
    return plain


def add_to_plain(x):
    plain = np.zeros(3)
    plain += x
    return plain


def unrepeatable():
    seen, ticks, generator = [], itertools.count(), np.random.default_rng(0)
    cached, library = functools.lru_cache(lambda: 1.0), np
    matrix, masked = np.eye(3).view(np.matrix), np.ma.array(X, mask=X < 0)
    column, path = pd.Series(X), pathlib.Path("stop")
    return {
        "np.random": lambda x: x + np.random.rand(),
        "np.random by another name": lambda x: (lambda xp: x + xp.random.rand())(library),
        "a new generator": lambda x: x + np.random.default_rng().normal(),
        "a generator": lambda x: x + generator.normal(),
        "random": lambda x: x + random.gauss(0, 1),
        "the clock": lambda x: x + time.time() % 1,
        "print": lambda x: print(end="") or x,
        "an iterator": lambda x: x + next(ticks),
        "a list appended to": lambda x: seen.append(1) or x,
        "a cache": lambda x: x * cached(),
        "if": lambda x: x if x.sum() > 0 else -x,
        "item": lambda x: x * x[0].item(),
        "math": lambda x: x * math.exp(x[0]),
        "a mask": lambda x: x[x > 0].sum() + x,
        "nonzero": lambda x: x * len(np.nonzero(x)[0]),
        "asarray": lambda x: np.asarray(x),
        "a traced index into a plain array": lambda x: np.arange(3)[(x > 0).astype(int)],
        "filling a plain array": fill_plain,
        "adding to a plain array": add_to_plain,
        "a mask that happens to choose nothing": lambda x: x[x > 99].sum() + x,
        "a positional out": lambda x: (lambda y: np.clip(y, -1, 1, y))(x * 2),
        "a NumPy function that works in place": lambda x: np.nan_to_num(x * 2, copy=False),
        "a matrix's own product": lambda x: x * matrix[0, 0] + (x * matrix)[0, 0],
        "a masked array": lambda x: (x * masked).sum(),
        "a sample of a column": lambda x: x * column.sample(1).sum(),
        "a file": lambda x: x * path.exists(),
        "a primitive that captures data": lambda x: mg.primitive(np.add)(lambda y: y * x)(x),
    }


@pytest.mark.parametrize("name", unrepeatable())
def test_jit_raises_with_the_users_line_and_no_update(name):
    function, w = unrepeatable()[name], Value(np.ones(3))
    optimizer = optim.Adam([w])

    @mg.jit
    def step(x):
        (w * x).sum().backward()
        optimizer.step()
        return function(x)

    with pytest.raises(mg.TraceError, match=r'test_refusals.py", line \d+'):
        step(X)
    assert type(w.data) is np.ndarray and (w.data == 1).all()
    assert optimizer.state == [{}] and not w.grad.any()


@pytest.mark.parametrize("name", unrepeatable())
def test_fit_runs_eagerly_and_says_why(name):
    function, w = unrepeatable()[name], Value(np.ones(3))
    with warnings.catch_warnings():  # a loss that depends on the clock or a draw may well grow
        warnings.simplefilter("ignore", mg.ConvergenceWarning)
        result = mg.fit(lambda x: (w * function(x)).sum(), optim.GD([w], lr=0.1), X, epochs=5)
    assert (result.compiled, result.epochs) == (False, 5)
    assert "test_refusals.py" in result.why_eager
    with pytest.raises(mg.TraceError):
        mg.fit(lambda x: (w * function(x)).sum(), optim.GD([w], lr=0.1), X + 1, epochs=5, jit=True)


def test_fit_neither_repeats_nor_skips_a_side_effect():
    def run(jit):
        w, seen = Value(1.0), []

        def loss(x):
            seen.append(type(x))
            return (w * x).sum() ** 2 * len(seen)

        return mg.fit(loss, optim.GD([w], lr=0.01), X, epochs=6, jit=jit).losses, seen

    assert run(None) == run(False)


def test_no_tracer_is_carried_off_by_a_side_effect_that_starts_later():
    w, seen, settings = Value(1.0), [], types.SimpleNamespace(log=False)

    def loss(x):
        if settings.log and len(x) == 1:
            seen.append(type(x))
        return (w * x).sum()

    def callback(epoch, loss):
        settings.log = epoch >= 3

    mg.fit(loss, optim.SGD([w], lr=0.1), X, batch_size=2, epochs=6, callback=callback)
    assert seen == [np.ndarray] * 2


def test_an_inner_nodes_gradient_does_not_read_as_zero():
    @mg.jit
    def f(x):
        hidden = Value(x) * 2
        hidden.sum().backward()
        return hidden

    assert f(X).grad.tolist() == [1, 1, 1]  # a traced call is a real one
    for _ in range(3):
        with pytest.raises(mg.TraceError, match="inner node"):
            _ = f(X).grad


def test_fit_carries_on_from_a_branch_on_data():
    def run(jit):
        w = Value(1.0)
        loss = lambda: w**2 if w > 0.5 else -w  # noqa: E731
        return mg.fit(loss, optim.Adam([w], lr=0.2), epochs=9, jit=jit).losses

    assert run(None) == run(False)


def test_a_history_in_an_optimizer_is_named():
    class Keeping(optim.Optimizer):
        def update(self, data, grad, state, lr):
            self.steps.append(1)
            return data - lr * grad / len(self.steps)

    w = Value(1.0)
    optimizer = Keeping([w], lr=0.1)
    optimizer.steps = []
    why = mg.fit(lambda: w * w, optimizer, epochs=3).why_eager
    assert "`Keeping.steps`" in why and "self.steps.append(1)" in why


def test_making_a_layer_inside_is_named():
    with pytest.raises(mg.TraceError, match="random draw.*make a layer"):
        mg.jit(lambda x: nn.Linear(3, 1)(x))(X)


def test_a_branch_on_data_suggests_where():
    with pytest.raises(mg.TraceError, match=r"(?s)where.*x if x\.sum"):
        mg.jit(lambda x: x if x.sum() > 0 else -x)(X)


def test_a_trace_error_that_the_function_swallows_is_still_raised():
    @mg.jit
    def f(x):
        try:
            return x * float(x[0])
        except Exception:
            return x

    with pytest.raises(mg.TraceError):
        f(X)


def test_arguments_cannot_be_changed():
    x, items = X.copy(), [X]
    with pytest.raises(mg.TraceError, match="in place"):
        mg.jit(lambda x: x.__imul__(2))(x)
    with pytest.raises(mg.TraceError, match="changed inside"):
        mg.jit(lambda items: items.append(1))(items)
    assert (x == X).all() and len(items) == 1


def test_gradients_do_not_cross_a_compiled_call_silently():
    w = Value(X)
    same = mg.primitive(lambda g, out, x: g)(lambda x: x + 0)  # which is never replayed
    f = mg.jit(lambda x: (same(w) * x * x).sum())
    f(X)
    for _ in range(3):
        with pytest.raises(mg.TraceError, match="backward"):
            (f(X) + w.sum()).backward()
    np.testing.assert_array_equal(mg.grad(f)(X).data, 2 * X * X)
    with pytest.raises(mg.TraceError, match="detach"):
        mg.jit(lambda v: v.sum().backward())(w * 2)
    assert not w.grad.any()


@pytest.mark.parametrize("bad", [(7, 0), (-8, 0), (0, 3), (0, -1)])
def test_an_index_or_label_out_of_range_raises_as_it_would_eagerly(bad):
    model = nn.Sequential(nn.Embedding(7, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    optimizer = optim.Adam(model.parameters())

    @mg.jit
    def step(tokens, labels):
        F.cross_entropy(model(tokens), labels).backward()
        optimizer.step()

    for _ in range(4):
        step(np.array([0, 1]), np.array([0, 1]))
    before, args = (model.state_dict(), optimizer.state_dict()), [np.array([1, n]) for n in bad]
    with pytest.raises((IndexError, ValueError)) as compiled:
        step(*args)
    np.testing.assert_equal((model.state_dict(), optimizer.state_dict()), before)
    with pytest.raises(compiled.type) as eager:
        step.__wrapped__(*args)
    assert str(compiled.value) == str(eager.value)


def test_an_error_in_a_call_back_to_numpy_changes_nothing():
    w = Value(0.0)

    @mg.jit
    def f(matrix):
        w.data += 1
        return np.linalg.inv(matrix)

    for _ in range(3):
        f(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        f(np.zeros((2, 2)))
    assert w.data == 3


def test_a_trace_has_a_size_limit(monkeypatch):
    assert trace.MAX_NODES > 1_000_000
    monkeypatch.setattr(trace, "MAX_NODES", 1000)
    with pytest.raises(mg.TraceError, match="limit of 1,000"):
        mg.jit(lambda x: functools.reduce(lambda a, _: a + x, range(10**12), x))(X)


def test_names_stay_text_in_generated_code():
    name = "x') or 1/0 or ('\n"
    box, table = types.SimpleNamespace(**{name: 2.0}), {name: 3.0}
    f = mg.jit(lambda d: {name: Value(d[name] * vars(box)[name] * table[name], label=name)})
    for _ in range(3):
        result = f({name: X})[name]
    assert (result.label, result.data[0], f.compiles) == (name, 6, 1)
