"""A call keeps to itself until it has ended well, and its guards do not grow with the data."""

import functools
import re
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.jit import forecast
from minigrad.jit.call import Call
from tests.jit.visitor import Visitor
from tests.ops.samples import sweep

X = np.arange(6.0).reshape(2, 3)
identity = mg.primitive(lambda g, out, x: g)


def elsewhere(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result(timeout=60)


def test_no_other_thread_sees_a_traced_step_before_it_ends():
    w, seen = Value(np.ones(3)), []
    kept = types.SimpleNamespace(mean=np.zeros(5000), w=w)
    optimizer = optim.Momentum([w], lr=0.1)
    visitor = Visitor()

    def look():
        held = w.raw, w.grad, kept.mean, optimizer.lr
        seen.append(([type(x) for x in held], w.data[0], kept.mean[0]))

    @mg.jit
    def step(x):
        (w * x).sum().backward()
        optimizer.step()
        kept.mean += 1
        return visitor.pause(x)

    for call in range(4):
        before = w.data[0]
        with visitor.visiting(look):
            step(X)
        assert seen.pop() == ([np.ndarray] * 3 + [float], before, call) and not seen
    assert step.compiles == 1


def test_the_nodes_of_another_thread_do_not_delay_compiling(monkeypatch):
    """A later first native call would change a seeded run's digits."""
    w, finish = Value(np.ones(3)), Call.finish

    def amid_other_work(*args):
        elsewhere(lambda: [(Value(1.0) * 2, Value(X) * 2) for _ in range(100)])
        return finish(*args)

    monkeypatch.setattr(Call, "finish", amid_other_work)
    step = mg.jit(lambda x: (w * x).sum())
    for _ in range(4):
        step(X)
    assert (step.traces, step.compiles) == (1, 1)


def test_a_load_during_a_trace_is_neither_undone_nor_replayed():
    layer = nn.Linear(3, 1)
    ones, visitor = {name: np.ones_like(x) for name, x in layer.state_dict().items()}, Visitor()
    predict = mg.jit(lambda x: visitor.pause(layer(x).sum()))
    with visitor.visiting(lambda: layer.load_state_dict(ones)):
        predict(X)
    assert (layer.weight.data == 1).all()
    layer.weight.data = 2.0
    assert [predict(X).item() for _ in range(3)] == [32] * 3
    assert (layer.weight.data == 2).all() and predict.compiles == 1


def test_a_primitive_may_wait_for_a_function_that_another_thread_compiles():
    inner = mg.jit(lambda x: x * 2)
    doubled = identity(lambda x: elsewhere(inner, x))
    outer = mg.jit(lambda x: doubled(x) + 1)
    for _ in range(4):
        np.testing.assert_array_equal(outer(X), 2 * X + 1)
    assert (inner.compiles, outer.compiles) == (1, 1)


@pytest.mark.slow
def test_a_thread_trains_eagerly_while_another_keeps_tracing():
    def train(reads):
        mg.seed(0)
        model = nn.MLP([3, 4, 1], dtype=np.float64)
        optimizer, done = optim.Adam(model.parameters()), threading.Event()

        def read():
            while reads and not done.is_set():
                predict = mg.jit(lambda x: model(x))
                assert predict(X).shape == predict(X).shape == (2, 1)

        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read)
            try:
                for _ in range(500):
                    (model(X) ** 2).mean().backward()
                    optimizer.step()
            finally:
                done.set()
            reader.result()
        return model.state_dict()

    np.testing.assert_equal(train(reads=True), train(reads=False))


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    ("count", "earlier_calls"),
    [(1, 0), (150, 0), (1, 60)],
    ids=["a traced call", "too many Values to trace at first", "past the budget"],
)
def test_a_call_that_steps_and_then_raises_changes_nothing(count, earlier_calls):
    weights, total = [Value(1.0) for _ in range(count)], np.zeros(1)
    optimizer = optim.Adam(weights)

    @mg.jit
    def step(x):
        (sum(weights) * x.sum()).backward()
        optimizer.step()
        total[0] += 1
        if len(x) == 99:
            raise Stop

    for length in range(earlier_calls):
        step(np.ones(length))
    assert step.traces < 40 and total == earlier_calls
    before = [w.data for w in weights], optimizer.state_dict()
    with pytest.raises(Stop):
        step(np.ones(99))
    np.testing.assert_equal(([w.data for w in weights], optimizer.state_dict()), before)
    assert total == earlier_calls


def test_a_type_test_that_tells_a_tracer_from_its_number_is_named():
    def rank(k):
        try:
            return k.ndim + 1
        except AttributeError:
            return 0

    f = mg.jit(lambda x, k: x * k * rank(k))
    assert [f(X, k).sum() for k in (0.0, 1.0, 2.0, 3.0)] == [0] * 4 and not f.compiles
    assert re.search(r"(?s)tells a tracer.*return k\.ndim \+ 1", f.explain())


def test_rounding_that_has_grown_is_not_taken_for_another_path(monkeypatch):
    is_close = forecast.Forecast._is_close
    monkeypatch.setattr(
        forecast.Forecast, "_is_close", lambda self, *args: self.loosely and is_close(self, *args)
    )
    layer = nn.Linear(3, 2)
    f = mg.jit(lambda x: sum(layer(x).tanh() for _ in range(2)))
    for _ in range(3):
        np.testing.assert_allclose(f(X).data, 2 * layer(X).tanh().data, rtol=1e-6)
    assert f.compiles == 1


def test_a_constant_that_the_copy_gets_wrong_is_never_compiled_in():
    kept = types.SimpleNamespace()
    f = mg.jit(lambda x: x * (object.__hash__(kept) % 2**20))
    for _ in range(5):
        np.testing.assert_array_equal(f(X), f.__wrapped__(X))
    assert not f.compiles and "the result came out otherwise" in f.explain()


def readers(size):
    big, items = np.ones(size), [1.0] * size
    pair, fortran = (big, 1), np.ones((size // 100, 100), order="F")
    frame, table = pd.DataFrame({"a": big}), dict(enumerate(items))
    return {
        "a tuple": lambda x: x * pair[0][7],
        "a partial": functools.partial(lambda data, x: x * data[7], big),
        "a default": lambda x, data=big: x * data[7],
        "Python reads an entry": lambda x: x * float(big[7]),
        "asarray": lambda x: x * np.asarray(big)[7],
        "Fortran order": lambda x: x * fortran[7, 7],
        "a list": lambda x: x * items[7],
        "a dict": lambda x: x * table[7],
        "a column": lambda x: x * frame["a"].to_numpy()[7] * frame["a"].iloc[8],
    }


@pytest.mark.parametrize("name", sweep(readers(100), 3))
def test_a_call_does_not_go_through_data_that_it_does_not_read(name):
    f = mg.jit(readers(1_100_000)[name])
    for _ in range(4):
        f(X)
    tracemalloc.start()
    result, peak = f(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == X).all() and (f.traces, f.compiles) == (1, 1) and peak < 50_000


def adam_on_a_huge_parameter():
    w = Value(np.linspace(1, 2, 2**20 + 1))
    optimizer = mg.optim.Adam([w], lr=0.1)

    def step():
        w[:9].sum().backward()
        optimizer.step()

    return w, optimizer, step


def test_tracing_a_step_takes_at_most_twice_the_memory_of_making_it():
    peaks = []
    for wrap in (lambda step: mg.disable_jit()(step), mg.jit):
        w, _, step = adam_on_a_huge_parameter()
        step = wrap(step)
        step()
        tracemalloc.start()
        step()
        peaks.append(tracemalloc.get_traced_memory()[1] / w.data.nbytes)
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_huge_state_can_be_written_in_place():
    found = []
    for wrap in (lambda step: step, mg.jit):
        w, optimizer, step = adam_on_a_huge_parameter()

        def damped(w=w, optimizer=optimizer, step=step):
            step()
            w.data[:3] *= 0.5

        def forget(optimizer=optimizer):
            optimizer.state[0]["exp_avg"][:5] = 0

        damped, forget = wrap(damped), wrap(forget)
        for _ in range(4):
            damped()
            forget()
        found.append(np.hstack([w.data[:12], optimizer.state[0]["exp_avg"][:12]]))
    np.testing.assert_allclose(*found, rtol=1e-12)
    assert forget.compiles == damped.compiles == 1
