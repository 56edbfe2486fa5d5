"""Change something after several calls. The next call must match the plain function."""

import collections
import dataclasses
import functools
import math
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.core.trees import leaves

SCALE = 2.0
X = np.arange(6.0).reshape(2, 3)


def numbers(result):
    return [item.data if isinstance(item, Value) else item for item in leaves(result)]


def agree(compiled, *args, calls=3, **kwargs):
    for _ in range(calls):
        expected = numbers(compiled.__wrapped__(*args, **kwargs))
        results = numbers(compiled(*args, **kwargs))
        for result, wanted in zip(results, expected, strict=True):
            assert type(result) is type(wanted)
            np.testing.assert_allclose(result, wanted, rtol=1e-6, strict=True)


def follows(function, *changes, args=(X,)):
    compiled = mg.jit(function)
    agree(compiled, *args)
    assert (compiled.traces, compiled.compiles) == (1, 1)
    for change in changes:
        change()
        agree(compiled, *args)
    return compiled


def test_an_arguments_contents_shape_dtype_and_strides():
    f = mg.jit(lambda x: (x * 2).sum(0))
    unaligned = np.frombuffer(b"." + X.tobytes(), offset=1).reshape(2, 3)
    for x in (
        X,
        X + 1,
        X.T,
        X[:, ::-1],
        np.asfortranarray(X),
        X.astype("f"),
        X.astype(int),
        X[:0],
        X[0],
        unaligned,
    ):
        agree(f, x)
    np.testing.assert_array_equal(f(X.astype(">f8")), [6, 10, 14])


def test_aliasing_of_arguments():
    f = mg.jit(lambda a, b: a + 1 if a is b else a - b)
    for pair in [(X, X), (X, X.copy()), (X, X)]:
        agree(f, *pair)


def test_values_as_arguments_may_be_one_value_or_a_captured_one():
    w = Value(1.0)

    @mg.jit
    def f(a, b):
        (a * 2 + b * 3 + w * 5).backward()

    for _ in range(3):
        a, b, w.grad = Value(1.0), Value(1.0), None
        f(a, b)
        assert (a.grad, b.grad, w.grad) == (2, 3, 5)
    assert f.traces == 1
    a, w.grad = Value(1.0), None
    f(a, a)
    assert a.grad == 5
    a, w.grad = Value(1.0), None
    f(a, w)
    assert w.grad == 8


def test_number_flag_and_string_arguments():
    @mg.jit
    def f(x, power, flag=False, *, how="sum"):
        return getattr(np, how)(x**power if flag else x * power)

    for args, kwargs in [
        ((2,), {}),
        ((3,), {}),
        ((3.0,), {}),
        ((3, True), {}),
        ((3, True), {"how": "max"}),
    ]:
        agree(f, X, *args, **kwargs)


@pytest.mark.parametrize("kind", [float, int, np.float32])
def test_a_number_that_always_changes_compiles_once(kind):
    f = mg.jit(lambda x, t: x * t if t >= 0 else -x)
    for t in range(30):
        agree(f, X.astype("f"), kind(t), calls=1)
    assert f.compiles == 1 and f.traces <= 2
    agree(f, X.astype("f"), kind(-1))


def test_python_may_read_a_number_argument():
    f = mg.jit(lambda x, t, n: x[:n] * math.cos(t) + len(range(n)))
    for t, n in [(0.5, 1), (0.7, 1), (0.7, 2), (0.7, 0), (-0.0, 1)]:
        agree(f, X, t, n)


def test_a_global_in_a_helper(monkeypatch):
    def helper(x):
        return x * SCALE

    changes = (
        functools.partial(monkeypatch.setitem, globals(), "SCALE", s) for s in (3.0, 4.0, 5.0, X, 2)
    )
    assert "SCALE" in follows(lambda x: helper(x) + 1, *changes).explain()


def test_a_closure_variable_that_always_changes_compiles_twice():
    beta = 0.0
    f = mg.jit(lambda x: x * beta)
    for beta in [0.0, 0.0, *np.linspace(1, 2, 20).tolist()]:
        np.testing.assert_array_equal(f(X), X * beta)
    assert (f.traces, f.compiles) == (2, 2)


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0


class Indirect:
    shared = 1.0

    def __init__(self):
        self._k, self.unread = 1.0, iter([])

    @property
    def k(self):
        return self._k * self.shared

    @k.setter
    def k(self, k):
        self._k = k


@pytest.mark.parametrize(
    "make",
    [Slotted, Indirect, lambda: types.SimpleNamespace(k=1.0), lambda: types.ModuleType("settings")],
)
def test_an_attribute(make):
    holder = make()
    holder.k = 1.0
    follows(
        lambda x: x * holder.k,
        *(functools.partial(setattr, holder, "k", k) for k in (2.0, 3.0, True)),
    )


def test_class_attributes_methods_and_attributes_named_at_run_time(monkeypatch):
    holder, name = Indirect(), "".join(["c", "d"])
    follows(
        lambda x: x * holder.k,
        lambda: monkeypatch.setattr(Indirect, "shared", 3.0),
        lambda: setattr(holder, "shared", 5.0),
        lambda: monkeypatch.setattr(Indirect, "k", property(lambda self: 7.0)),
    )
    other = types.SimpleNamespace()
    follows(
        lambda x: x * getattr(other, name, 1),
        *(functools.partial(setattr, other, name, k) for k in (2, 3)),
    )


def test_items_of_containers():
    table = {
        "a": [1.0, 2.0],
        "long": list(range(100)),
        "set": {1},
        "d": collections.defaultdict(int, k=1),
    }
    follows(
        lambda x: (
            x * sum(table["a"])
            + table["long"][50]
            + len(table["set"])
            + table["d"]["k"]
            + table.get("new", 0)
        ),
        lambda: table["a"].append(3.0),
        lambda: table["a"].__setitem__(0, 9.0),
        lambda: table["long"].reverse(),
        lambda: table["set"].add(2),
        lambda: table["d"].update(k=5),
        lambda: table.update(new=4),
    )


def test_helpers_behind_partials_defaults_and_decorators():
    weights = np.ones(3)

    @mg.no_grad()
    def helper(x, w=weights):
        return x * w

    follows(functools.partial(helper), lambda: weights.fill(2))
    follows(mg.grad(lambda x: (x * weights).sum()), lambda: weights.fill(3))
    double = mg.primitive(lambda g, out, x: g * weights[0])(lambda x: x * weights[0])
    follows(lambda x: double(Value(x)), lambda: weights.fill(4))


@pytest.mark.parametrize("size", [3, 10_000])
def test_a_captured_array_that_numpy_works_on(size):
    box = types.SimpleNamespace(c=np.ones(size))
    pair = (np.ones(size), 1)
    f = follows(
        lambda x: x * np.sin(box.c).sum() + np.median(box.c) + pair[0][0],
        lambda: box.c.fill(2),
        lambda: setattr(box, "c", np.full(size, 3.0)),
        lambda: box.c.fill(4),
    )
    assert f.compiles <= 2
    follows(
        lambda x: x * float(box.c[0]) + pair[0][0], lambda: box.c.fill(5), lambda: pair[0].fill(6)
    )


def test_captured_tables_and_values():
    frame, box = (
        pd.DataFrame({"a": [1.0, 2, 3]}),
        types.SimpleNamespace(v=Value(1.0), s=pl.Series([1.0, 2, 3])),
    )
    follows(
        lambda x: box.v * frame["a"] * box.s * x,
        lambda: frame.loc.__setitem__((0, "a"), 9.0),
        lambda: box.s.scatter(0, 7.0),
        *[lambda: setattr(box, "v", Value(box.v.data + 1))] * 3,
        lambda: setattr(box.v, "data", 8.0),
    )


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "left right")
    f = mg.jit(
        lambda tree, *, k: {
            "sum": [tree["a"][0] + tree["p"].right * k],
            "pair": Pair(tree["a"][1], 3),
        }
    )
    for k in (1.0, 2.0):
        agree(f, {"a": [X, Value(X * k)], "p": Pair(None, X + k)}, k=k)
    assert f.traces == 1
    assert type(f({"a": [X, X], "p": Pair(None, X)}, k=1.0)["pair"]) is Pair


def test_a_method_on_two_models_and_jit_inside_jit():
    class Net(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(3, 2)

        @mg.jit
        def forward(self, x):
            return self.layer(x).tanh()

    first, second = Net(), Net()
    for net in (first, second, first):
        agree(Net.forward, net, X)
        np.testing.assert_allclose(net(X).data, net.layer(X).tanh().data, 1e-6)
    follows(lambda x: first(x) * 2, lambda: setattr(first, "layer", nn.Linear(3, 4)))


def test_no_grad_around_the_call():
    w = Value(2.0)
    f = follows(lambda x: w * x)
    with mg.no_grad():
        assert not any(f(X).requires_grad for _ in range(3))
    assert f(X).requires_grad


def test_the_rate_changes_without_compiling_again():
    def run(wrap):
        w = Value([1.0, 2.0])
        optimizer = optim.Adam([w], lr=0.1)
        schedule = optim.CosineAnnealingLR(optimizer, 20, warmup=3)

        @wrap
        def step():
            (w**2).sum().backward()
            optimizer.step()
            schedule.step()

        for i in range(12):
            optimizer.lr *= 1 + i % 2
            step()
        return w.data, optimizer.lr, step

    (data, rate, step), (expected, expected_rate, _) = run(mg.jit), run(lambda f: f)
    np.testing.assert_allclose([*data, rate], [*expected, expected_rate], 1e-12)
    assert step.compiles == 1


def test_results_and_snapshots_kept_from_earlier_calls_do_not_change():
    w = Value(np.zeros(3))

    @mg.jit
    def step(x):
        (w * x).sum().backward()
        w.data -= 1
        return w.data, w * 1, x

    kept = [(*numbers(step(np.ones(3))), w.data, w.grad, w.data[1:], w.detach()) for _ in range(6)]
    for i, (data, product, x, *others) in enumerate(kept, start=1):
        assert [data[0], product[0], x[0], others[-1].data[0]] == [-i, -i, 1, -i]
        assert others[1][0] == i


def test_a_graph_made_before_a_compiled_step_keeps_its_numbers():
    w = Value([3.0])

    @mg.jit
    def bump():
        w.data += 1

    for _ in range(4):
        bump()
    loss = (w * w).sum()
    bump()
    loss.backward()
    assert (w.data, w.grad) == (8, 14)


def test_writes_through_views_and_swaps():
    def run(wrap):
        a, b = Value(X), Value(-X)

        @wrap
        def shuffle():
            a.data, b.data = b.data[::-1] + 1, a.data
            row = a.data[0]
            a.data[:, 1] *= 2
            row -= 1
            b.data.T[2] = row[:2]

        for _ in range(5):
            shuffle()
        return a.data, b.data

    np.testing.assert_array_equal(run(mg.jit), run(lambda f: f))


def test_what_has_no_kernel_runs_through_numpy():
    @mg.jit
    def compiled(x):
        return np.linalg.eigh(x @ x.T)[0], np.abs(np.fft.hfft(x)), np.sort(-x) % 2

    agree(compiled, X)
    agree(compiled, X**2)
    assert compiled.traces == 1 and "call" in compiled.kernels()


@pytest.mark.parametrize("keys", ["ab", (1, 2)])
def test_the_order_of_a_dict(keys):
    steps = dict(zip(keys, (np.sin, np.exp)))
    follows(
        lambda x: functools.reduce(lambda y, step: step(y), steps.values(), x),
        lambda: steps.update({keys[0]: steps.pop(keys[0])}),
    )


def double_buffer(s, x):
    s.b[...] = s.a + x
    s.a, s.b = s.b, s.a


def clipped_total(s, x):
    s.a += x
    s.a = np.clip(s.a, -5, 5)


@pytest.mark.parametrize("step", [double_buffer, clipped_total])
@pytest.mark.parametrize("size", [4, 5000])
def test_an_array_that_is_written_to_and_then_replaced(step, size):
    def run(wrap):
        s = types.SimpleNamespace(a=np.zeros(size), b=np.ones(size), w=Value(np.ones(size)))
        f, held = wrap(lambda x: step(s, x * s.w.sum().data / size)), []
        for i in range(8):
            held += s.a, s.b  # so a write that misses an old array is seen
            f(np.full(size, i / 4))
        return f, s, held

    f, s, held = run(mg.jit)
    np.testing.assert_allclose(held, run(lambda f: f)[2])
    assert (f.traces, f.compiles) == (1, 1)
    s.a = s.b = s.w.data
    with pytest.raises(mg.TraceError, match="shares its memory"):
        f(np.ones(size))
