"""Where native code cannot run, everything runs plainly. Where it can, the process is unharmed."""

import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, hot, optim
from minigrad.compiler.native import runner
from minigrad.compiler.passes import memory
from minigrad.interrupts import uninterrupted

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
    "no GIL": (
        "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
        "free-threaded",
    ),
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
from minigrad import Value, hot, optim

hot.SECONDS_BEFORE_COMPILING = 0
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
    reasons = [result.why_eager, halve.explain(), str(error)]
print(json.dumps([[w.data.mean(), v.data, halves, halve.traces, result.compiled], reasons]))
"""


def output_of(*pieces):
    source = "\n".join(["import sys, numpy as np, minigrad as mg", *pieces])
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    if done.returncode == SKIPPED:
        pytest.skip("this system cannot set the scene")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", OBSTACLES)
def test_without_native_code_everything_runs_plainly_and_says_why(name):
    scene, words = OBSTACLES[name]
    numbers, reasons = json.loads(output_of(scene, WORK))
    assert numbers == [1 - 6 * 0.125, 0.5**4, [0, 0.5, 1, 1.5, 2], 0, False]
    assert all(words in reason for reason in reasons), reasons


@pytest.mark.parametrize("field", ["_TYPE", "_DATA", "_RANK", "_BASE", "_DTYPE", "_FLAGS"])
def test_a_field_in_another_place_is_noticed(monkeypatch, field):
    assert runner.layouts_hold()
    monkeypatch.setattr(runner, field, getattr(runner, field) - 1)
    assert not runner.layouts_hold()


def test_a_failure_to_compile_is_raised_only_where_compiling_was_asked_for(monkeypatch):
    def fail(*args):
        raise MemoryError

    w = Value(1.0)
    assert mg.fit(lambda: w * 0, optim.GD([w], lr=0.25)).compiled
    monkeypatch.setattr(memory, "plan", fail)
    monkeypatch.setattr(hot, "SECONDS_BEFORE_COMPILING", 0)
    optimizer = optim.GD([w], lr=0.25)
    for _ in range(8):
        (w * w).backward()
        optimizer.step()
    assert "MemoryError" in mg.fit(lambda: w * w, optimizer, epochs=8).why_eager
    assert w.data == 0.5**16
    with pytest.raises(MemoryError):
        mg.fit(lambda: w * w, optimizer, jit=True)


HANDLERS = """
import ctypes, faulthandler, signal

def handlers():
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return [(get(number), signal.getsignal(number)) for number in signal.valid_signals()]

signal.signal(signal.SIGINT, signal.default_int_handler)
pythons = handlers()
faulthandler.register(signal.SIGINT, chain=True)  # from C, as Polars installs its own
before = handlers()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs faulthandler.register")
def test_compiling_leaves_signal_handlers_as_they_were():
    check = "print(before != pythons, handlers() == before)"
    assert output_of(HANDLERS, COMPILE_SOMETHING, check) == "True True\n"


def test_it_compiles_while_python_shuts_down():
    late = """
import atexit
double = mg.jit(lambda x: 2 * x)
atexit.register(lambda: print([double(1.0) for _ in range(3)], double.compiles))
"""
    assert output_of(late) == "[2.0, 2.0, 2.0] 1\n"


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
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
