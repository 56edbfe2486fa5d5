"""Where native code cannot run, everything runs plainly. Where it can, the process is unharmed."""

import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, optim
from minigrad.compiler import why_not_native
from minigrad.compiler.native import runner
from minigrad.compiler.passes import memory
from minigrad.core.interrupts import uninterrupted
from minigrad.jit import eager

SKIPPED = 77
DENY_EXECUTABLE_MEMORY = f"""
import ctypes
if sys.platform != "linux" or ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    sys.exit({SKIPPED})
"""
COMPILE_SOMETHING = """
double = mg.jit(lambda x: 2 * x)
assert [double(1.0) for _ in range(3)] == [2, 2, 2] and double.compiles == 1
"""
# Each is the code that sets the scene, and words of the reason that users are given.
OBSTACLES = {
    "no executable memory": (DENY_EXECUTABLE_MEMORY, "executable memory"),
    "none any more": (COMPILE_SOMETHING + DENY_EXECUTABLE_MEMORY, "executable memory"),
    "no llvmlite": ("sys.modules['llvmlite'] = None", "llvmlite is missing"),
    "an llvmlite that reads other IR": (
        "from llvmlite import binding as b; parse = b.parse_assembly\n"
        "b.parse_assembly = lambda text, *rest: parse(text.replace('ptr', 'pointer'), *rest)",
        "llvmlite is missing or does not work",
    ),
    "a hidden C interface": (
        "from llvmlite import binding as b; parse = b.parse_assembly\n"
        "b.parse_assembly = lambda text, *rest: parse(text.replace('@PyList', '@Gone'), *rest)",
        "no function Gone_Append",
    ),
    "an llvmlite that makes wrong code": (
        "from llvmlite import binding as b; parse = b.parse_assembly\n"
        "b.parse_assembly = lambda text, *rest: parse(text.replace('@PyList_Append', "
        "'@PySequence_Contains'), *rest)",
        "wrong result",
    ),
    "no GIL": ("sys.version += ' free-threading build'", "free-threaded"),
    "another interpreter": ("sys.implementation.name = 'other'", "needs CPython"),
    "another processor": (
        "from llvmlite import binding as b; b.get_process_triple = lambda: 's390x-ibm-linux'",
        "this is s390x",
    ),
    "another layout": (
        "from minigrad.compiler.native import runner; runner._SHAPE += 1",
        "lays out its objects",
    ),
}
WORK = """
import json
from minigrad.jit import eager
from minigrad import Value, optim
from minigrad.compiler import why_not_native

eager.SECONDS_BEFORE_COMPILING = 0
w, v = Value(np.ones(10_000)), Value(1.0)
optimizer = optim.GD([w], lr=0.125)
for _ in range(6):
    mg.relu(w).sum().backward()
    optimizer.step()

halve = mg.jit(lambda x: x / 2)
halves = [halve(float(i)) for i in range(5)]
result = mg.fit(lambda: v * v, optim.GD([v], lr=0.25), epochs=4)
try:
    mg.fit(lambda: v * v, optim.GD([v], lr=0.25), jit=True)
except mg.TraceError as error:
    reasons = [why_not_native(), result.why_eager, halve.explain(), str(error)]
print(json.dumps([[w.data.mean(), v.data, halves, halve.compiles, result.compiled], reasons]))
"""


def output_of(*pieces):
    source = "\n".join(["import sys, numpy as np, minigrad as mg", *pieces])
    command = [sys.executable, "-c", source]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode == SKIPPED:
        pytest.skip("this system cannot set the scene")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_native_code_runs_here():
    assert why_not_native() is None


@pytest.mark.parametrize("name", OBSTACLES)
def test_without_native_code_everything_runs_plainly_and_says_why(name):
    scene, words = OBSTACLES[name]
    numbers, reasons = json.loads(output_of(scene, WORK))
    assert numbers == [1 - 6 * 0.125, 0.5**4, [0, 0.5, 1, 1.5, 2], 0, False]
    assert all(words in reason for reason in reasons), reasons


def test_no_code_is_loaded_that_could_not_run():
    load = """
from minigrad.compiler.native import machine, threads
try:
    threads.forever(threads.write_worker(machine.host()))
except OSError:
    print("refused")
"""
    assert output_of(DENY_EXECUTABLE_MEMORY, load) == "refused\n"


EAGER_NET = """
from minigrad.jit import eager
from minigrad import Value, optim
from minigrad.nn import functional as F

eager.SECONDS_BEFORE_COMPILING = 0

def trained():
    x = Value(np.arange(9600.0).reshape(2, 3, 40, 40) % 7 - 3)
    filters = Value(np.ones((2, 3, 3, 3)))
    optimizer = optim.Adam([x, filters], lr=0.01)
    for _ in range(6):
        F.max_pool2d(F.conv2d(mg.relu(x), filters), 2).sum().backward()
        optimizer.step()
    return x.tolist(), filters.tolist()

with mg.disable_jit():
    expected = trained()
"""
HARDSHIPS = {
    "no executable memory": DENY_EXECUTABLE_MEMORY,
    "no llvmlite": "sys.modules['llvmlite'] = None",
    "no more imports": "sys.meta_path.clear()",
    "no more imports after LLVM's": "mg.compiler.why_not_native(); sys.meta_path.clear()",
    "warnings as errors": "import warnings; warnings.simplefilter('error'); np.seterr(all='raise')",
}


@pytest.mark.parametrize("name", HARDSHIPS)
def test_eager_code_is_unharmed_by_trying_to_compile(name):
    assert output_of(EAGER_NET, HARDSHIPS[name], "print(trained() == expected)") == "True\n"


def test_eager_code_needs_no_deeper_stack_for_trying_to_compile():
    squeeze = """
def works_within(limit):
    try:
        sys.setrecursionlimit(limit)
        return trained() == expected
    except RecursionError:
        return False
    finally:
        sys.setrecursionlimit(1000)

mg.compiler.why_not_native()
with mg.disable_jit():
    plain = [limit for limit in range(10, 40) if works_within(limit)]
print(len(plain) > 0, [limit for limit in plain if not works_within(limit)])
"""
    assert output_of(EAGER_NET, squeeze) == "True []\n"


@pytest.mark.parametrize("field", ["_TYPE", "_DATA", "_RANK", "_BASE", "_DTYPE", "_FLAGS"])
def test_a_field_in_another_place_is_noticed(monkeypatch, field):
    assert runner.layouts_hold()
    monkeypatch.setattr(runner, field, getattr(runner, field) - 1)
    assert not runner.layouts_hold()


def test_a_failure_to_compile_is_raised_only_where_compiling_was_asked_for(
    monkeypatch, short_fits_compile
):
    def fail(*args):
        raise MemoryError

    w = Value(1.0)
    assert mg.fit(lambda: w * 0, optim.GD([w], lr=0.25)).compiled
    monkeypatch.setattr(memory, "plan", fail)
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    optimizer = optim.GD([w], lr=0.25)
    for _ in range(8):
        (w * w).backward()
        optimizer.step()
    assert "MemoryError" in mg.fit(lambda: w * w, optimizer, epochs=8).why_eager
    assert w.data == 0.5**16
    with pytest.raises(MemoryError):
        mg.fit(lambda: w * w, optimizer, jit=True)


HANDLERS = """
import ctypes, signal

def handlers():
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return [(get(number), signal.getsignal(number)) for number in signal.valid_signals()]

signal.signal(signal.SIGINT, signal.default_int_handler)
pythons = handlers()
import polars  # which installs a handler of its own, unknown to the signal module
before = handlers()
"""


@pytest.mark.parametrize("work", [COMPILE_SOMETHING, EAGER_NET + "trained()"], ids=["jit", "eager"])
def test_compiling_leaves_signal_handlers_as_they_were(work):
    check = "print(before != pythons, handlers() == before, 'llvmlite' in sys.modules)"
    assert output_of(HANDLERS, work, check) == "True True True\n"


def test_it_compiles_in_an_exit_handler():
    late = """
import atexit
double = mg.jit(lambda x: 2 * x)
atexit.register(lambda: print([double(1.0) for _ in range(3)], double.compiles))
"""
    assert output_of(late) == "[2.0, 2.0, 2.0] 1\n"


@pytest.mark.parametrize("earlier", [COMPILE_SOMETHING, ""], ids=["compiled", "never traced"])
def test_it_runs_plainly_while_python_shuts_down(earlier):
    later = """
import gc

class Litter:
    def __del__(self, triple=mg.jit(lambda x: 3 * x)):
        print([triple(1.0) for _ in range(3)], triple.explain())

gc.collect()
litter = Litter()
litter.cycle = litter
del litter
"""
    assert output_of(earlier, later).startswith("[3.0, 3.0, 3.0] native code cannot")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_waits_for_the_test_on_another_thread():
    fork_during_the_test = """
import os, threading
from minigrad.compiler import why_not_native
from minigrad.compiler.native import runner

def layouts_hold():
    if testing.is_set():  # a child has inherited the test half done
        return False
    testing.set()
    return forking.wait()

testing, forking, runner.layouts_hold = threading.Event(), threading.Event(), layouts_hold
os.register_at_fork(before=forking.set)
threading.Thread(target=why_not_native).start()
testing.wait()
if os.fork():
    os.wait()
else:
    print(why_not_native(), flush=True)
    os._exit(0)
"""
    assert output_of(fork_during_the_test) == "None\n"


needs_signals = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")


@needs_signals
def test_a_handlers_error_is_not_taken_for_an_obstacle():
    ring_during_the_test = """
import signal, threading
from minigrad.compiler import why_not_native
from minigrad.compiler.native import runner

def handler(*args):
    if not rung.is_set():
        rung.set()
        raise TimeoutError

def layouts_hold():
    while not rung.wait(0.01):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
    return True

rung, runner.layouts_hold = threading.Event(), layouts_hold
signal.signal(signal.SIGALRM, handler)
try:
    why_not_native()
except TimeoutError:
    print("timed out", why_not_native())
"""
    assert output_of(ring_during_the_test) == "timed out None\n"


@needs_signals
def test_what_any_handler_raises_waits_for_an_uninterrupted_call():
    handled, steps = threading.Event(), []

    def handler(*args):
        if not handled.is_set():
            handled.set()
            raise TimeoutError

    def work():
        while not handled.wait(0.01):  # a signal that comes just before a wait does not end it
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        steps.append(np.arange(10**6).sum())

    old = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            uninterrupted(work)
        assert len(steps) == 1
    finally:
        signal.signal(signal.SIGUSR1, old)
