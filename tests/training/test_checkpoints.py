"""Saving and resuming, crashes while saving, and files that do not fit."""

import itertools
import json
import os
import pickle
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import minigrad as mg
from minigrad import Value, nn, optim
from tests.sweeps import mostly_slow

HERE = Path(__file__).parent
SCRIPT = HERE / "training_run.py"
build, train = map(runpy.run_path(SCRIPT).get, ["build", "train"])
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(mg.__file__).parents[1])}


def everything(run):
    states = {name: part.state_dict() for name, part in run.items()}
    return states, mg.random.stream.get().words.tolist()


@pytest.fixture
def saved(tmp_path):
    """The path of a checkpoint, three epochs into the run."""
    run = build()
    train(**run)
    mg.save(tmp_path / "run.safetensors", **run)
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize("jit", mostly_slow([False, True], [False]))
def test_resuming_in_a_new_process_equals_the_unbroken_run(tmp_path, jit):
    run = build()
    train(**run, jit=jit)
    mg.save(tmp_path / "half", **run)
    command = [sys.executable, SCRIPT, tmp_path / "half", tmp_path / "resumed", str(jit)]
    subprocess.run(command, check=True, env=ENVIRONMENT)

    mg.seed(0)
    run = build()
    train(**run, epochs=6, jit=jit)
    mg.save(tmp_path / "unbroken", **run)
    resumed, unbroken = load_file(tmp_path / "resumed"), load_file(tmp_path / "unbroken")
    assert resumed.keys() == unbroken.keys()
    for name, array in unbroken.items():
        np.testing.assert_allclose(resumed[name], array, rtol=0, atol=1e-5 if jit else 0)
    assert metadata(tmp_path / "resumed") == metadata(tmp_path / "unbroken") or jit


def metadata(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


SAVE_FOREVER = """
import itertools, sys, numpy as np, minigrad as mg
w = mg.Value(np.zeros(1_000_000))
for count in itertools.count(1):
    w.data = count
    mg.save(sys.argv[1], model=[w])
    print(flush=True)
"""


@pytest.mark.parametrize("attempt", mostly_slow(range(3), [0]))
def test_a_process_killed_while_saving_leaves_a_file_that_loads(tmp_path, attempt):
    command = [sys.executable, "-c", SAVE_FOREVER, tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
        process.stdout.readline()
        while process.poll() is None and len(os.listdir(tmp_path)) < 2:  # until it is writing
            time.sleep(0.0002)
        process.kill()
    w = Value(np.zeros(1_000_000))
    mg.load(tmp_path / "run", model=[w])
    assert w.data.min() == w.data.max() >= 1


def test_a_save_that_fails_keeps_the_old_file_and_leaves_no_other(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        mg.save(saved, **build())
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="links and permissions")
def test_saving_keeps_links_and_permissions(saved):
    link = saved.with_name("latest")
    link.symlink_to(saved)
    saved.chmod(0o600)
    mg.save(link, model=[Value(1.0)])
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    assert list(load_file(saved)) == ["0"]


def test_version_1_opens():
    """The file is never to be written again: it stands for those that users hold."""
    model = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
    model.scale = Value(0.0)
    optimizer = optim.Adam(model.parameters())
    schedule = optim.StepLR(optimizer, 1, 0.5)
    mg.load(HERE / "version_1.safetensors", model, optimizer, schedule)

    # It was saved after mg.seed(7) and one step from ones, at gradient 2 and rate 0.5.
    for param, state in zip(model.parameters(), optimizer.state, strict=True):
        np.testing.assert_allclose(param.data, 0.5, rtol=1e-6)
        np.testing.assert_allclose(state["exp_avg"], 0.2, rtol=1e-6)
        np.testing.assert_allclose(state["exp_avg_sq"], 0.004, rtol=1e-6)
        assert state["step"] == 1
    assert model[1].running_mean.item() == 3
    assert optimizer.lr == 0.25
    schedule.step()
    assert optimizer.lr == 0.125
    drawn = mg.random.uniform((3,))
    mg.seed(7)
    np.testing.assert_array_equal(drawn, mg.random.uniform((3,)))


def rewrite(change):
    def damage(path):
        tensors, notes = load_file(path), metadata(path)
        change(tensors, notes)
        save_file(tensors, path, notes)

    return damage


MOMENT = "minigrad/optimizer/state/0/exp_avg"


def without_state(tensors, notes):
    state = json.loads(notes["minigrad.state"])
    del state["optimizer"]["dict"]["state"]
    notes["minigrad.state"] = json.dumps(state)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "cut short, or": lambda path: path.write_bytes(b""),
    "not a safetensors file": lambda path: path.write_text("x,y\n1,2\n3,4\n"),
    "version 2.*upgrade": rewrite(lambda t, notes: notes.update({"minigrad.version": "2"})),
    "damaged": rewrite(lambda t, notes: notes.update({"minigrad.state": "{"})),
    "damaged.*Recursion": rewrite(lambda t, notes: notes.update({"minigrad.state": "[" * 10**6})),
    "holds no schedule": rewrite(lambda t, notes: notes.clear()),
    "has the keys": rewrite(without_state),
    "missing keys.*4.bias": rewrite(lambda tensors, n: tensors.pop("4.bias")),
    "unexpected keys.*stray": rewrite(lambda tensors, n: tensors.update(stray=np.ones(1))),
    r"4.bias.*\(3,\).*\(2,\)": rewrite(lambda tensors, n: tensors.update({"4.bias": np.ones(3)})),
    f"damaged.*{MOMENT}": rewrite(lambda tensors, n: tensors.pop(MOMENT)),
    r"exp_avg.*\(1,\)": rewrite(lambda tensors, n: tensors.update({MOMENT: np.ones(1)})),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_named_and_changes_nothing(saved, message):
    DAMAGE[message](saved)
    run = build()
    before = everything(run)
    with pytest.raises(ValueError, match=f"run.safetensors: .*{message}"):
        mg.load(saved, **run)
    np.testing.assert_equal(everything(run), before)


def test_another_kind_of_optimizer_or_other_parameters_are_refused(saved):
    params = build()["model"].parameters()
    with pytest.raises(ValueError, match="from AdamW, but this is Momentum"):
        mg.load(saved, optimizer=optim.Momentum(params))
    with pytest.raises(ValueError, match="shapes"):
        mg.load(saved, optimizer=optim.AdamW(params[:2]))


def test_parts_can_be_loaded_alone(saved):
    model = nn.Sequential(nn.Linear(3, 4))
    words = mg.random.stream.get().words.tolist()
    mg.load(saved, model, strict=False, random=False)
    np.testing.assert_array_equal(model[0].weight.data, load_file(saved)["0.weight"])
    assert mg.random.stream.get().words.tolist() == words


def test_weights_with_any_strides_and_a_users_own_state_survive(tmp_path):
    w = Value(np.arange(6.0).reshape(2, 3).T)
    optimizer = optim.Optimizer([w], lr=0.1)
    state = {"rows": np.arange(6)[::2], "past": [(np.float32(1.5), None), {"array": np.inf}]}
    optimizer.state[0].update(state)
    mg.save(tmp_path / "run", {"w": w}, optimizer)
    w.data = 0
    optimizer.state[0].clear()
    mg.load(tmp_path / "run", {"w": w}, optimizer)
    assert w.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert repr(optimizer.state[0]) == repr(state)


def test_what_cannot_be_saved_is_refused_before_the_file_is_touched(saved):
    before, run = saved.read_bytes(), build()
    with pytest.raises(TypeError, match="state_dict"):
        mg.save(saved, run["model"].state_dict())
    run["optimizer"].state[0]["hook"] = print
    with pytest.raises(TypeError, match="optimizer/state/0/hook"):
        mg.save(saved, **run)
    with pytest.raises(FileNotFoundError, match="no folder"):
        mg.save(saved.parent / "nowhere" / "run")
    assert saved.read_bytes() == before


def interrupted(call, line):
    """Whether Ctrl-C, pressed at this line of the library's loading code, came in time."""
    lines, before = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_name in ("load", "_fill", "_become") else None

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_ctrl_c_at_any_line_of_a_load_leaves_all_or_nothing(saved):
    run = build()
    start = pickle.dumps(everything(run))
    for line in itertools.count():
        if not interrupted(lambda: mg.load(saved, **run), line):
            break
        assert pickle.dumps(everything(run)) == start
    assert line > 50 and pickle.dumps(everything(run)) != start


def test_ctrl_c_does_not_cut_load_state_dict_short():
    values = nn.MLP([1, 1, 1])
    ones = {name: np.ones_like(array) for name, array in values.state_dict().items()}
    assert interrupted(lambda: values.load_state_dict(ones), line=5)
    assert [param.item() for param in values.parameters()] == [1, 1, 1, 1]


def test_a_lenient_load_that_would_load_nothing_raises(saved):
    with pytest.raises(ValueError, match="none of its keys"):
        mg.load(saved, {"other": Value(1.0)}, strict=False)
