"""A layer that eager code takes as one op does all that its ordinary ops do."""

import copy
import math
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.engine import summaries
from minigrad.engine.graph import outputs_first
from minigrad.nn import convolution, recurrence, resizing

# Each layer's class, its arguments and the shape of its input.
LAYERS = {
    "lstm": ("LSTM", (2, 3), {}, (5, 4, 2)),
    "lstm-both-ways": ("LSTM", (2, 3, 2), {"bidirectional": True, "batch_first": True}, (3, 4, 2)),
    "lstm-unbatched": ("LSTM", (2, 3), {"bias": False}, (5, 2)),
    "gru": ("GRU", (2, 3), {"bidirectional": True}, (5, 4, 2)),
    "gru-of-one": ("GRU", (1, 1), {"bias": False}, (4, 1, 1)),
    "tanh": ("RNN", (2, 3), {}, (4, 2)),
    "relu": ("RNN", (2, 3), {"nonlinearity": "relu"}, (5, 4, 2)),
    "conv": ("Conv2d", (2, 3, 2), {"padding": 1}, (9, 2, 3, 2)),
    "conv-groups": ("Conv2d", (2, 4, 2), {"groups": 2, "stride": 2, "bias": False}, (17, 2, 5, 6)),
    "conv1d": ("Conv1d", (2, 1, 2), {"dilation": 2, "padding": "same"}, (17, 2, 12)),
    "nearest": ("Upsample", ((3, 2, 5),), {}, (2, 2, 2, 3, 2)),
    "linear": ("Upsample", (3,), {"mode": "linear", "align_corners": True}, (2, 1, 5)),
    "bilinear": ("Upsample", (), {"mode": "bilinear", "scale_factor": (1.5, 2)}, (2, 2, 3, 2)),
}
MAIN = "lstm", "gru", "relu", "conv", "bilinear"


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    """So that small inputs have several parts, with a shorter one at the end."""
    monkeypatch.setattr(recurrence, "_STRETCH", 24)
    monkeypatch.setattr(convolution, "_MOST_COLUMNS", 200)


def made(name, dtype=np.float64):
    kind, sizes, options, shape = LAYERS[name]
    mg.seed(0)
    layer = getattr(nn, kind)(*sizes, **options, **({} if kind == "Upsample" else {"dtype": dtype}))
    if kind == "Upsample":  # so that it has parameters too
        layer = nn.Sequential(nn.Linear(shape[-1], shape[-1], dtype=dtype), layer)
    return layer, np.random.default_rng(0).standard_normal(shape).astype(dtype)


def flat(results):
    if isinstance(results, dict):
        results = list(results.values())
    is_nested = isinstance(results, (tuple, list))
    return [x for part in results for x in flat(part)] if is_nested else [results]


def first(layer, x):
    return flat(layer(x))[0]


def loss_of(results):
    return sum(((y + 1) ** 3).sum() * (k + 1) for k, y in enumerate(flat(results)))


def grads(layer, *others):
    return [x.grad for x in (*others, *layer.parameters())]


def is_summarized(y):
    return any(node.op and node.op.nodes for node in outputs_first(y.node))


def assert_close(ours, theirs, tolerance=1e-12):
    for x, y in zip(flat(ours), flat(theirs), strict=True):
        x, y = (np.asarray(z.data if isinstance(z, mg.Value) else z) for z in (x, y))
        scale = np.abs(y[np.isfinite(y)]).max(initial=1)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale, strict=True)


def assert_as_by_ops(monkeypatch, use, name, *args):
    """Gives what `use` gave."""
    assert is_summarized(first(*made(name)))
    found = use(*made(name), *args)
    monkeypatch.setattr(recurrence, "_FEWEST_STEPS", math.inf)
    monkeypatch.setattr(convolution, "_FEWEST_PARTS", math.inf)
    monkeypatch.setattr(resizing, "may_summarize", lambda x: False)
    assert not is_summarized(first(*made(name)))
    assert_close(found, use(*made(name), *args))
    return found


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LAYERS)
def test_agrees_with_pytorch(name, dtype):
    torch = pytest.importorskip("torch")
    (layer, x), (kind, sizes, options, _) = made(name, dtype), LAYERS[name]
    twin = getattr(torch.nn, kind)(*sizes, **options)
    if kind == "Upsample":
        twin = torch.nn.Sequential(torch.nn.Linear(x.shape[-1], x.shape[-1]), twin)
    twin.to(torch.tensor(x).dtype)
    twin.load_state_dict({key: torch.tensor(w) for key, w in layer.state_dict().items()})
    given = [x, *(y.data * 2 for y in flat(layer(x))[1:])]  # with a first state, if it takes one
    found = []
    for net, leaf in (layer, mg.Value), (twin, lambda x: torch.tensor(x, requires_grad=True)):
        x, *state = map(leaf, given)
        results = net(x, tuple(state)) if kind == "LSTM" else net(x, *state)
        loss_of(results).backward()
        found.append([*flat(results), *grads(net, x, *state)])
    assert is_summarized(found[0][0])
    assert_close(found[0], [y.detach().numpy() for y in found[1]], 32 * np.finfo(dtype).eps)


def plain_pass(layer, x):
    x = mg.Value(x)
    results = layer(x)
    loss_of(results).backward()
    return results, grads(layer, x, *flat(results))


def of_a_module(layer, x):
    return mg.grad(lambda layer: loss_of(layer(x)))(layer)


def by_gradients(layer, x):
    return mg.gradients(loss_of(layer(x := mg.Value(x))), [x, *layer.parameters()][::2])


def twice(layer, x):
    y = first(layer, x := mg.Value(x))
    y.sum().backward()
    (y * y).sum().backward()
    return grads(layer, x, y)


def some_frozen(layer, x):
    found = []
    for wanted in layer.parameters():
        for param in layer.parameters():
            param.requires_grad = param is wanted
        loss_of(layer(x)).backward()
        found.append(wanted.grad)
    wanted.requires_grad = False
    return found, plain_pass(layer, x)[1][0]


def without_grad(layer, x):
    with mg.no_grad():
        results = layer(x)
    assert not any(y.requires_grad for y in flat(results))
    loss = loss_of(layer(x))
    with mg.no_grad():
        loss.backward()
    return results, grads(layer)


def changed_afterwards(layer, x):
    value = mg.Value(x)
    held = [value.data, *(param.data for param in layer.parameters())]
    results = layer(value), layer(x)
    loss = loss_of(results)
    for array in x, *held, *(y.data for y in flat(results)):
        array[...] = 7
    loss.backward()
    return grads(layer, value)


def written_to(layer, x):
    y, *state = flat(layer(x := mg.Value(x)))
    y[-1] = 0
    y *= 2
    loss_of([y, state]).backward()
    return y, state, grads(layer, x)


def hooked(layer, x):
    layer.register_forward_hook(lambda layer, inputs, output: flat(output)[0] * 2)
    with nn.watch(net := nn.Sequential(layer)) as seen:
        loss_of(net(x)).backward()
    return seen["0"].output, seen["0"].grad, grads(layer)


def watched_afterwards(layer, x):
    loss = loss_of(layer(x))
    with mg.detect_anomaly():
        loss.backward()
    return grads(layer)


def copied(layer, x):
    y = first(layer, x)
    return y.detach(), first(copy.deepcopy(layer), x), first(pickle.loads(pickle.dumps(layer)), x)


def higher_derivatives(layer, x):
    inputs = [x := mg.Value(x), *layer.parameters()]
    loss, found = loss_of(layer(x)), []
    for _ in range(2):
        found += (slopes := mg.gradients(loss, inputs, create_graph=True))
        loss = loss + sum((slope * slope).sum() for slope in slopes)
    loss.backward()
    return found, grads(layer, x)


def penalty_on_the_slope(layer, x):
    """The second pass reaches ops that the first, which was by the input alone, left out."""
    loss_of(mg.grad(lambda x: loss_of(layer(x)))(x)).backward()
    return grads(layer)


def by_the_result(layer, x):
    y = first(layer, x := mg.Value(x))
    found = [mg.gradients(loss_of(y), ends, create_graph=True) for ends in ([y], [x, y])]
    loss_of(found).backward()
    return found, grads(layer, x, y)


def forward_mode(layer, x):
    slope = mg.grad(lambda x: loss_of(layer(x)))
    return mg.jvp(lambda x: first(layer, x), (x,), (np.cos(x),)), mg.jvp(slope, (x,), (np.cos(x),))


def matrices(layer, x):
    return (
        mg.jacobian(lambda x: first(layer, x)[-1])(x),
        mg.jacobian(lambda k: first(layer, k * x))(0.5),
        mg.hessian(lambda k: loss_of(layer(k * x)))(np.ones(x.shape[-1])),
    )


def batches(layer, x):
    y, pull = mg.vjp(lambda x: first(layer, x), x)
    scaled = mg.vmap(lambda k: k * first(layer, x))(np.arange(2.0))
    loss_of(scaled).backward()
    rows = mg.vmap(mg.grad(lambda x: loss_of(layer(x))))(np.stack([x, -x]))
    return grads(layer), rows, mg.vmap(pull)(np.stack([y, y * y]))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("use", [plain_pass, by_gradients, twice, some_frozen, without_grad])
def test_a_plain_pass_needs_no_ops(monkeypatch, use, name):
    monkeypatch.setattr(summaries, "outputs_first", None)  # which only writing out calls
    assert_as_by_ops(monkeypatch, use, name)


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize(
    "use",
    [
        *(changed_afterwards, written_to, hooked, watched_afterwards, copied),
        *(
            of_a_module,
            penalty_on_the_slope,
            higher_derivatives,
            by_the_result,
            forward_mode,
            matrices,
            batches,
        ),
    ],
)
def test_any_use_gives_what_the_ops_give(monkeypatch, use, name):
    assert_as_by_ops(monkeypatch, use, name)


def spoiled(layer, x, index, bad, is_read):
    x[index] = bad
    with np.errstate(all="ignore"):
        y = first(layer, x := mg.Value(x))
        loss_of(y if is_read else y[(slice(None),) * (len(index) - 1) + (slice(-1),)]).backward()
    return grads(layer, x)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize(
    ("name", "index"),
    [
        *((name, np.s_[:, -1]) for name in ("lstm", "gru", "relu")),  # a row
        *(
            (name, np.s_[-1,]) for name in ("lstm", "tanh", "conv", "bilinear")
        ),  # a step, or an image
    ],
)
def test_bad_numbers_spread_only_if_they_are_read(monkeypatch, name, index, bad, is_read):
    found = assert_as_by_ops(monkeypatch, spoiled, name, index, bad, is_read)
    assert all(np.isfinite(grad).all() for grad in found) != is_read


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["nearest", "linear", "bilinear"])
def test_resizing_keeps_bad_numbers_near_their_place(monkeypatch, name, bad):
    def use(layer, x):
        x.flat[0] = bad
        with np.errstate(all="ignore"):
            y = layer[1](x := mg.Value(x))
        y.backward(y.data)
        return y, x.grad, y.grad

    assert_as_by_ops(monkeypatch, use, name)


@pytest.mark.parametrize("name", ["lstm-unbatched", "conv-groups"])
def test_zeros_in_the_data_meet_an_infinite_slope(monkeypatch, name):
    def use(layer, x):
        x[0] = 0
        np.sqrt(first(layer, x) ** 2).sum().backward()
        return grads(layer)

    assert_as_by_ops(monkeypatch, use, name)


@pytest.mark.parametrize("name", ["lstm", "conv", "bilinear"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_jit_keeps_its_trace(name, dtype):
    layer, x = made(name, dtype)
    slopes = mg.grad(lambda layer, x: loss_of(layer(x)))
    compiled = mg.jit(slopes)
    for _ in range(3):
        assert_close(compiled(layer, x), slopes(layer, x), 32 * np.finfo(dtype).eps)
    assert compiled.kernels()


@pytest.mark.parametrize("name", ["lstm", "conv", "bilinear"])
def test_rows_that_cross_are_still_refused(name):
    layer, x = made(name)
    y = first(layer, x)
    column = y.reshape(len(y), -1)[:, :1]
    with pytest.raises(ValueError, match="every prediction meets every target"):
        ((column - np.ones(len(y))) ** 2).mean().backward()


@pytest.mark.parametrize("name", ["lstm", "conv", "bilinear"])
def test_an_exported_file_agrees(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    layer, x = made(name, np.float32)
    mg.export(path := tmp_path / "layer.onnx", layer, x)
    session = runtime.InferenceSession(path)
    assert_close(session.run(None, {session.get_inputs()[0].name: x}), layer(x), 1e-5)
