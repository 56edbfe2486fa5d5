"""Threads, processes, pickles, the cache and memory."""

import contextlib
import copy
import gc
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.compiler.native import machine
from minigrad.compiler.passes import memory
from minigrad.jit.budget import CALLS_THAT_PAY
from minigrad.jit.forecast import noting
from minigrad.jit.function import MAX_VARIANTS
from minigrad.jit.recording import Recording

X = np.linspace(-1, 1, 200 * 200).reshape(200, 200)


def plain(x):
    return np.tanh(x @ x).sum()


@mg.jit
def decorated(x):
    return plain(x)


def trainer(wrap):
    model = nn.MLP([200, 8, 1])
    optimizer = optim.Adam(model.parameters())

    @wrap
    def step(x):
        loss = (model(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def test_threads_share_one_compiled_function():
    model = nn.MLP([200, 300, 4], activation=mg.tanh)
    predict = mg.jit(lambda x: model(x))

    def work(i):
        x = X[: 100 + i % 3] * i
        np.testing.assert_allclose(predict(x).data, model(x).detach().data, atol=1e-4)

    # One shape is compiled beforehand. Whether the others are depends on how the threads meet.
    for i in (0, 3, 6):
        work(i)
    assert predict.compiles == 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(300)))


@pytest.mark.slow
def test_threads_train_their_own_models():
    def steps(wrap):
        mg.seed(0)
        return [trainer(wrap) for _ in range(4)]

    def train(step):
        return [step(X).item() for _ in range(30)]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(
            list(pool.map(train, steps(mg.jit))), list(map(train, steps(lambda f: f))), 1e-3
        )


def test_no_grad_belongs_to_one_thread():
    with mg.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (Value(1.0) * 2).requires_grad).result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_old_code_and_compiles_new():
    expected = [decorated(X) for _ in range(3)][-1]
    if not (child := os.fork()):
        signal.alarm(60)
        fresh = mg.jit(lambda x: np.exp(x @ x.T / 200).sum())
        results = [fresh(X) for _ in range(3)]
        os._exit(0 if decorated(X) == expected and np.allclose(results, results[0]) else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("function", [decorated, mg.jit(plain)])
@pytest.mark.parametrize("clone", [lambda f: pickle.loads(pickle.dumps(f)), copy.deepcopy])
def test_pickles_and_copies_rebuild_their_code(function, clone):
    expected = [function(X) for _ in range(3)][-1]
    twin = clone(function)
    assert [twin(X) for _ in range(3)][-1] == expected
    assert twin.compiles == 1


@pytest.mark.slow
def test_the_cache_is_bounded_and_frees_native_code():
    f = mg.jit(lambda x: np.tanh(x).sum(axis=1))  # whose kernel has the length of a row in it
    libraries = []
    for length in range(1, 3 * MAX_VARIANTS):
        for _ in range(2 * CALLS_THAT_PAY):
            f(np.ones((2, 1000 + length)))
        libraries += map(weakref.ref, f._variants[0].program.libraries.values())
    assert len(f._variants) == MAX_VARIANTS and libraries[0]() is None
    del f
    machine._recent.clear()
    gc.collect()
    assert not any(library() for library in libraries)


def test_a_function_that_never_repeats_is_not_traced_for_ever():
    f = mg.jit(lambda x: x.sum())
    assert [f(np.ones(n)) for n in range(300)] == list(range(300))
    assert f.traces < 40


def test_more_shapes_than_the_cache_holds_do_not_compile_for_ever():
    f = mg.jit(lambda x: x.sum())
    lengths = np.random.default_rng(0).integers(1, 3 * MAX_VARIANTS, 2000).tolist()
    assert [f(np.ones(n)) for n in lengths] == lengths
    assert f.traces < 50


@pytest.mark.parametrize(("owner", "name"), [(memory, "plan"), (Recording, "call")])
def test_ctrl_c_while_tracing_or_compiling_loses_nothing(monkeypatch, owner, name):
    w = Value(np.zeros(4))
    optimizer = optim.Momentum([w], lr=1.0, momentum=0.5)

    @mg.jit
    def step(rows):
        w[rows].sum().backward()
        optimizer.step()

    def interrupt(*args):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupt)
    for _ in range(7):
        with contextlib.suppress(KeyboardInterrupt):
            step(np.array([0]))
    assert step.compiles == 1 and type(optimizer.state[0].popitem()[1]) is np.ndarray
    assert w.data[0] == -sum(2 - 0.5**i for i in range(6))


def test_compiling_can_be_switched_off(monkeypatch):
    f, w = mg.jit(lambda x: x if x > 0 else -x), Value(1.0)
    with mg.disable_jit():
        assert f(np.array(-1.0)) == 1
    monkeypatch.setenv("MINIGRAD_JIT", "0")
    assert f(np.array(-1.0)) == 1
    assert "switched off" in mg.fit(lambda: w * w, optim.GD([w], lr=0.1)).why_eager


def test_it_shows_its_kernels():
    for _ in range(2):
        decorated(X)
    assert "matmul" in decorated.kernels() and "tanh add.reduce" in decorated.kernels()
    assert "define" in decorated.kernels(llvm=True)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
@pytest.mark.parametrize("delay", [0.05, 0.051, 0.052])
def test_ctrl_c_never_leaves_half_an_update(delay, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    scalar, tensor = Value(0.0), Value(np.zeros(100_000))

    @mg.jit
    def bump():
        scalar.data += 1
        tensor.data += 1

    for _ in range(3):
        bump()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(delay, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        for _ in range(10**7):
            bump()
    assert (tensor.data == scalar.data).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep():
    def running():
        stats = (x.read_text() for x in pathlib.Path("/proc/self/task").glob("*/stat"))
        return sum(stat.rpartition(")")[2].split()[0] == "R" for stat in stats)

    for _ in range(3):
        decorated(X)
    assert any(time.sleep(0.01) or running() == 1 for _ in range(6000))  # this thread alone


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_memory_is_flat(pytestconfig):
    command = [sys.executable, "-m", "tests.jit.growth", "100000", "60"]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    after_steps, after_functions = (float(line.split()[0]) for line in output.splitlines())
    assert after_steps < 0.5 and after_functions < 3


INTERRUPTED = """
import gc, signal
import numpy as np
from llvmlite.binding import TargetMachine
import minigrad as mg

def interrupt(machine, module):
    TargetMachine.emit_object = emit
    signal.raise_signal(signal.SIGINT)
    print("LLVM carried on")
    return emit(machine, module)

signal.signal(signal.SIGINT, signal.default_int_handler)
double = mg.jit(lambda x: 2 * x)
print(double(np.ones(2)))
emit, TargetMachine.emit_object = TargetMachine.emit_object, interrupt
for _ in range(3):
    try:
        print(double(np.ones(2)))
    except KeyboardInterrupt:
        print("interrupted")
    gc.collect()
"""


def test_ctrl_c_while_llvm_works_loses_only_that_call():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout == "[2. 2.]\nLLVM carried on\ninterrupted\n[2. 2.]\n[2. 2.]\n"


@pytest.mark.parametrize("cleared", [0.0, None])
def test_a_model_of_many_values_is_recorded_once(cleared):
    weights = [Value(float(i)) for i in range(150)]

    @mg.jit
    def halve():
        sum(w * w for w in weights).backward()
        for w in weights:
            w.data -= 0.25 * w.grad
            w.grad = cleared

    for _ in range(4):
        halve()
    assert [w.data for w in weights] == [i / 16 for i in range(150)]
    assert (len(halve._variants), halve.compiles) == (1, 1)


def test_threads_may_note_their_paths_at_once():
    """Python 3.12 crashes if a frame that asked for instructions runs with nothing tracing it."""

    def count():
        yield from range(99)

    def work(_):
        numbers = count()
        with noting([], {count.__code__}):
            next(numbers)
        return sum(numbers)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(work, range(2000))) == {4851}
    finally:
        sys.setswitchinterval(interval)
