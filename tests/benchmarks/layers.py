"""Nets made of `nn` layers beside PyTorch eager, and whether compiling pays over a whole run."""

import functools
import tempfile
import warnings

import numpy as np

import minigrad as mg

from . import machine
from .layer_workloads import WORKLOADS, sizer
from .probe import in_fresh_process, medians_in_turns
from .report import duration, figure, race, verdict
from .timing import in_turns, repeating, timed


def training_step(net, optimizer, loss_fn):
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(net(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _loss(nn, classes):
    return nn.functional.cross_entropy if classes else nn.functional.mse_loss


def ours(name, seed):
    """The net, its plain training step, and a batch."""
    mg.seed(0)
    rng = np.random.default_rng(seed or 0)
    net, shape, classes = WORKLOADS[name][0](mg.nn, sizer(seed))
    x = rng.standard_normal(shape, np.float32)
    if name == "words":
        x = rng.integers(len(net[0].weight), size=shape)
    y = rng.integers(classes or 1, size=len(x))
    if not classes:
        y = rng.uniform(-1, 1, net(x).shape).astype(np.float32)
    optimizer = mg.optim.Adam(net.parameters(), lr=1e-4)
    return net, training_step(net, optimizer, _loss(mg.nn, classes)), (x, y)


def theirs(name, seed, state, batch):
    """The same in PyTorch, from the same weights."""
    import torch

    net, _, classes = WORKLOADS[name][0](torch.nn, sizer(seed))
    loose = net.load_state_dict({key: torch.tensor(x) for key, x in state.items()}, strict=False)
    assert not loose.unexpected_keys
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4, fused=True)
    step = training_step(net, optimizer, _loss(torch.nn, classes))
    return net, step, tuple(map(torch.tensor, batch))


def _race(calls, options):
    runs = {name: repeating(call) for name, call in calls.items()}
    return in_turns(runs, options.turns, options.seconds, warm_up_turns=2)


def _flops(nodes):
    """Those of a trace's products, if each were computed directly."""
    loops = sum(x.length * _flops(x.nodes) for x in nodes if x.name == "scan")
    return loops + sum(2 * x.size * x.args[0].shape[-1] for x in nodes if x.name == "matmul")


def _share_of_peak(step, batch, seconds):
    traced = mg.jit(step)
    while not traced._variants:
        traced(*batch)
    return _flops(traced._variants[0].graph.nodes) / seconds / machine.peak_flops()


def _in_onnx_runtime(net, x):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = machine.cores()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # in the others' turns
    with tempfile.TemporaryDirectory() as folder:
        mg.export(path := f"{folder}/net.onnx", net, x)
        session = onnxruntime.InferenceSession(path, settings)
    return functools.partial(session.run, None, {"input_0": x})


def _net(name, options):
    import torch

    net, step, batch = ours(name, options.seed)
    twin, its_step, tensors = theirs(name, options.seed, net.state_dict(), batch)
    calls = {
        "jit": functools.partial(mg.jit(step), *batch),
        "torch": functools.partial(its_step, *tensors),
    }
    for _ in range(3):
        np.testing.assert_allclose(calls["jit"]().item(), calls["torch"]().item(), rtol=2e-3)
    if name == "lstm":
        calls["eager"] = functools.partial(ours(name, options.seed)[1], *batch)
    seconds = _race(calls, options)
    yield race(name, seconds["jit"], "PyTorch", seconds["torch"], WORKLOADS[name][1])
    yield (
        f"{name}, share of the peak",
        f"{_share_of_peak(step, batch, seconds['jit']):.0%}",
        "",
        "",
        "",
    )
    if name == "lstm":
        yield race("lstm, eager", seconds["eager"], "PyTorch", seconds["torch"], 0.7)

    net.eval()
    twin.eval()
    calls = {
        "jit": functools.partial(mg.jit(mg.no_grad()(net.__call__)), batch[0]),
        "torch": functools.partial(torch.inference_mode()(twin.__call__), tensors[0]),
        "onnx": _in_onnx_runtime(net, batch[0]),
    }
    repeating(calls["jit"])(3)
    seconds = _race(calls, options)
    yield race(f"{name}, inference", seconds["jit"], "PyTorch", seconds["torch"], 1)
    yield race(f"{name}, inference", seconds["jit"], "ONNX Runtime", seconds["onnx"], 1.5)


def _folds(library, seed):
    from sklearn.datasets import load_digits
    from sklearn.model_selection import cross_val_score

    if library == "minigrad":
        from minigrad.estimators import MLPClassifier
    else:
        from sklearn.neural_network import MLPClassifier
    x, y = load_digits(return_X_y=True)
    model = MLPClassifier(hidden_layer_sizes=(sizer(seed)(100),), random_state=0)
    warnings.simplefilter("ignore")
    seconds, scores = timed(cross_val_score, model, x / 16, y)
    assert scores.mean() > 0.9
    return seconds


def many_lengths(compiles, seed):
    """Seconds for 400 LSTM steps on sequences of 40 different lengths."""
    _, step, (x, y) = ours("lstm", seed)
    step = mg.jit(step) if compiles else step
    rng = np.random.default_rng(0)
    batches = [rng.standard_normal((len(x), n, x.shape[2]), np.float32) for n in range(10, 50)]
    return timed(lambda: [step(batches[i], y) for i in rng.integers(40, size=400)])[0]


def many_fits(compiles, seed):
    """Seconds for 60 fits of 40 epochs, each on another number of rows."""
    rng, sized = np.random.default_rng(0), sizer(seed)
    features, width, fewest = sized(8), sized(16), sized(100)

    def fit(rows):
        net = mg.nn.Sequential(mg.nn.Linear(features, width), mg.nn.Tanh(), mg.nn.Linear(width, 1))
        x = rng.standard_normal((rows, features), np.float32)
        mg.fit(
            lambda x, y: mg.nn.functional.mse_loss(net(x), y),
            mg.optim.Adam(net.parameters(), lr=0.01),
            (x, x[:, :1] ** 2),
            epochs=40,
            progress=False,
            **({} if compiles else {"jit": False}),
        )

    warnings.simplefilter("ignore")
    return timed(lambda: [fit(rows) for rows in range(fewest, fewest + 60)])[0]


def _estimator(options):
    mine, peers = (in_fresh_process(_folds, x, options.seed) for x in ("minigrad", "sklearn"))
    yield race("estimator", mine, "scikit-learn", peers, 4)


def _paying(what, run, options):
    compiled, eager = medians_in_turns(run, (True, options.seed), (False, options.seed))
    yield (
        what,
        duration(compiled),
        f"eager {duration(eager)}",
        f"{figure(compiled / eager)}× as long",
        verdict("1.25×", compiled <= 1.25 * eager),
    )


ROWS = {name: functools.partial(_net, name) for name in WORKLOADS} | {
    "estimator": _estimator,
    "lengths": functools.partial(_paying, "400 LSTM steps of 40 lengths", many_lengths),
    "fits": functools.partial(_paying, "60 fits of 40 epochs", many_fits),
}


def measure(options):
    for name in options.layers or ROWS:
        yield from ROWS[name](options)
