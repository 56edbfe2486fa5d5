"""From the same weights, each layer and loss matches PyTorch over ten training steps.

At every step the outputs, the gradients of inputs and parameters, and the whole state must agree.
"""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim

torch = pytest.importorskip("torch")
MODES = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
# For variants of what another test here already compiles, which are compiled only with --slow.
SLOW_IF_COMPILED = pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "compiled"]
)
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order():
    rng.bit_generator.state = np.random.default_rng(1).bit_generator.state


def normal(*shape):
    return rng.normal(size=shape)


def flat(outputs):
    if isinstance(outputs, tuple):
        return [part for output in outputs for part in flat(output)]
    return [] if outputs is None else [outputs]


def as_torch(item):
    return torch.tensor(item) if isinstance(item, np.ndarray) else item


def compare(ours, theirs, inputs, compiled, call=None, constants=(), dtype=np.float64):
    """Train both layers, and their `inputs` too. `call(layer, *inputs, *constants)` runs one."""
    call = call or (lambda layer, *args: layer(*args))
    ours.load_state_dict({name: t.numpy() for name, t in theirs.state_dict().items()})
    assert list(ours.state_dict()) == list(theirs.state_dict())
    values = [Value(x, dtype=dtype) for x in inputs]
    tensors = [torch.tensor(x.astype(dtype), requires_grad=True) for x in inputs]

    def stepper(layer, leaves, library, cos):
        params = [*leaves, *layer.parameters()]
        optimizer = library.SGD(params, lr=0.05, momentum=0.5)

        def step(*constants):
            optimizer.zero_grad()
            # Times 1, since a view of an input would move with PyTorch's step.
            outputs = [output * 1 for output in flat(call(layer, *leaves, *constants))]
            sum(cos(output / 4 + 1).mean() for output in outputs).backward()
            optimizer.step()
            return outputs

        return step, params

    our_step, params = stepper(ours, values, optim, mg.cos)
    our_step = mg.jit(our_step) if compiled else our_step
    their_step, twins = stepper(theirs, tensors, torch.optim, torch.cos)
    tolerance = 1e-10 if dtype == np.float64 else 2e-5
    close = partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance, equal_nan=False)
    for _ in range(10):
        outputs, expected = our_step(*constants), their_step(*map(as_torch, constants))
        for output, twin in zip(outputs, expected, strict=True):
            assert (output.shape, output.dtype) == (twin.shape, dtype)
            close(output.data, twin.detach().numpy())
        for param, twin in zip(params, twins, strict=True):
            close(param.grad, twin.grad.numpy())
            close(param.data, twin.detach().numpy())
        for array, twin in zip(ours.state_dict().values(), theirs.state_dict().values()):
            close(array, twin.numpy())
    assert not compiled or our_step.compiles == 1


def pair(name, *args, dtype=np.float64, **settings):
    """A layer in each library, with weights that are not the usual zeros and ones."""
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*args, **{k: as_torch(v) for k, v in settings.items()})
    theirs = theirs.double() if dtype == np.float64 else theirs
    for param in theirs.parameters():
        param.data += 0.1 * torch.randn_like(param)
    is_typed = list(theirs.parameters()) or "Norm" in name
    return getattr(nn, name)(*args, **settings, **({"dtype": dtype} if is_typed else {})), theirs


def case(name, shape, *args, **settings):
    return pytest.param(name, shape, args, settings, id=f"{name}{args}{settings or ''}-{shape}")


EVERYDAY = [
    case("Linear", (5, 3), 3, 4),
    case("LayerNorm", (2, 3, 4), 4),
    case("BatchNorm2d", (3, 2, 4, 3), 2),
    case("Conv2d", (2, 2, 6, 5), 2, 3, 3, padding=1),
    case("MaxPool2d", (2, 2, 5, 6), 2),
    case("AvgPool2d", (2, 2, 5, 6), 2),
    case("GRU", (4, 2, 3), 3, 5),
    case("LSTM", (4, 2, 3), 3, 5),
    case("GELU", (3, 4)),
]
LAYERS = [
    *EVERYDAY,
    case("Linear", (2, 5, 3), 3, 4, bias=False),
    case("Linear", (3,), 3, 1),
    *(case(name, (3, 4)) for name in ["ReLU", "Tanh", "Sigmoid", "SiLU", "Softplus", "Identity"]),
    case("GELU", (3, 4), approximate="tanh"),
    case("LeakyReLU", (3, 4), 0.2),
    case("ELU", (3, 4), 0.7),
    case("Softmax", (2, 3, 4), dim=1),
    case("LogSoftmax", (2, 3, 4), dim=-1),
    case("Flatten", (2, 3, 4)),
    case("Flatten", (2, 3, 4, 2), 0, -2),
    case("Dropout", (3, 4), 0.0),
    case("Dropout", (3, 4), 1.0),
    case("LayerNorm", (2, 3, 4), (3, 4), eps=0.1, bias=False),
    case("LayerNorm", (4,), 4, elementwise_affine=False),
    case("BatchNorm1d", (6, 3), 3),
    case("BatchNorm1d", (4, 3, 2), 3, momentum=None, affine=False),
    case("BatchNorm2d", (3, 2, 2, 2), 2, eps=0.1, track_running_stats=False),
    case("Conv1d", (2, 3, 9), 3, 4, 3),
    case("Conv1d", (2, 3, 9), 3, 2, 4, stride=3, padding=2, bias=False),
    case("Conv1d", (4, 9), 4, 2, 2, padding="same", dilation=3, groups=2),
    case("Conv2d", (2, 2, 7, 6), 2, 3, (3, 2), stride=(2, 1), padding=(0, 2)),
    case("Conv2d", (2, 4, 6, 6), 4, 6, 2, padding="valid", dilation=2, groups=2),
    case("Conv2d", (2, 3, 3), 2, 3, 1),
    case("MaxPool1d", (2, 3, 9), 3, stride=2, padding=1),
    case("MaxPool2d", (2, 5, 6), (3, 2), stride=1, padding=1),
    case("AvgPool1d", (2, 3, 9), 3, stride=2, padding=1),
    case("AvgPool2d", (2, 2, 5, 6), (3, 2), stride=(1, 2), padding=1),
    case("RNN", (4, 2, 3), 3, 5),
    case("RNN", (2, 3, 3), 3, 4, 2, "relu", bias=False, batch_first=True),
    case("GRU", (2, 3, 3), 3, 2, num_layers=2, batch_first=True, bidirectional=True),
    case("GRU", (4, 3), 3, 2, batch_first=True),
    case("LSTM", (3, 2, 3), 3, 2, num_layers=2, bidirectional=True),
]


@SLOW_IF_COMPILED
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name, shape, args, settings", LAYERS)
def test_layer(name, shape, args, settings, compiled):
    compare(*pair(name, *args, **settings), [normal(*shape)], compiled)


@MODES
@pytest.mark.parametrize("name, shape, args, settings", EVERYDAY)
def test_layer_in_float32(name, shape, args, settings, compiled):
    layers = pair(name, *args, **settings, dtype=np.float32)
    compare(*layers, [normal(*shape)], compiled, dtype=np.float32)


@MODES
def test_batch_norm_in_eval_mode(compiled):
    ours, theirs = pair("BatchNorm2d", 2)
    theirs(torch.tensor(normal(4, 2, 3, 3) * 3 + 1))
    compare(ours.eval(), theirs.eval(), [normal(1, 2, 3, 3)], compiled)


@MODES
def test_max_pooling_gives_ties_to_the_first(compiled):
    compare(*pair("MaxPool2d", 2, stride=1), [normal(2, 2, 4, 4).round()], compiled)


@MODES
@pytest.mark.parametrize("padding_idx", [None, 2, -1])
def test_embedding(padding_idx, compiled):
    indices = np.array([[0, 2, 2], [4, 1, 0]])
    compare(*pair("Embedding", 5, 3, padding_idx), [], compiled, constants=[indices])


@SLOW_IF_COMPILED
def test_first_states(compiled):
    compare(*pair("GRU", 3, 4, 2), [normal(3, 2, 3), normal(2, 2, 4)], compiled)
    inputs = [normal(3, 2, 3), normal(1, 2, 4), normal(1, 2, 4)]
    compare(*pair("LSTM", 3, 4), inputs, compiled, lambda lstm, x, h, c: lstm(x, (h, c)))


@MODES
def test_containers_and_mlp(compiled):
    def stack(library, **dtype):
        inner = library.Sequential(library.Linear(3, 4, **dtype), library.Tanh())
        return library.Sequential(
            inner, library.BatchNorm1d(4, **dtype), library.Linear(4, 2, **dtype)
        )

    ours, theirs = stack(nn, dtype=np.float64), stack(torch.nn, dtype=torch.float64)
    compare(ours, theirs, [normal(6, 3)], compiled)

    theirs = torch.nn.Module()
    theirs.layers = torch.nn.ModuleList([torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)]).double()
    theirs.forward = lambda x: theirs.layers[1](theirs.layers[0](x).relu())
    compare(nn.MLP([3, 4, 2], dtype=np.float64), theirs, [normal(6, 3)], compiled)


FUTURE = ~np.tri(3, dtype=bool)
PADDING = np.array([[False, False, True, True, False], [False] * 5])


@MODES
@pytest.mark.parametrize("batch_first", [False, True])
def test_causal_self_attention(batch_first, compiled):
    def call(layer, x, future):  # PyTorch needs the mask as well as the flag
        return layer(x, x, x, is_causal=True, attn_mask=None if isinstance(x, Value) else future)

    layers = pair("MultiheadAttention", 6, 2, batch_first=batch_first)
    compare(
        *layers, [normal(2, 3, 6) if batch_first else normal(3, 2, 6)], compiled, call, [FUTURE]
    )


@SLOW_IF_COMPILED
@pytest.mark.parametrize(
    "padding, mask, flags",
    [
        (None, None, {"need_weights": False}),
        (PADDING, ~np.tri(3, 5, dtype=bool), {"average_attn_weights": False}),
        (np.where(PADDING, -np.inf, 0.5), normal(4, 3, 5), {}),
    ],
    ids=["no mask", "booleans", "floats"],
)
def test_cross_attention(padding, mask, flags, compiled):
    def call(layer, query, key, value, padding, mask):
        return layer(query, key, value, key_padding_mask=padding, attn_mask=mask, **flags)

    inputs = [normal(3, 2, 6), normal(5, 2, 6), normal(5, 2, 6)]
    compare(*pair("MultiheadAttention", 6, 2), inputs, compiled, call, [padding, mask])


@SLOW_IF_COMPILED
def test_attention_with_no_batch_and_no_bias(compiled):
    inputs = [normal(3, 6), normal(5, 6), normal(5, 6)]
    layers = pair("MultiheadAttention", 6, 3, bias=False)
    compare(*layers, inputs, compiled, constants=[PADDING[0]])


def function_pair(name, **settings):
    ours, theirs = nn.Module(), torch.nn.Module()
    ours.forward = partial(getattr(nn.functional, name), **settings)
    theirs.forward = partial(getattr(torch.nn.functional, name), **settings)
    return ours, theirs


@MODES
@pytest.mark.parametrize(
    "mask, settings",
    [(None, {"is_causal": True, "scale": 0.3}), (np.tri(3, 5, -1, dtype=bool), {})],
    ids=["causal", "a query that sees nothing"],
)
def test_scaled_dot_product_attention(mask, settings, compiled):
    inputs = [normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 3)]
    layers = function_pair("scaled_dot_product_attention", **settings)
    compare(*layers, inputs, compiled, constants=[mask])


WEIGHT = np.array([0.5, 2.0, 1.0])
LABELS = np.array([0, 2, 1, 1, -100])
SHARES = rng.dirichlet(np.ones(3), size=5)
LOSSES = {
    "mse": ("MSELoss", {}, normal(5, 3)),
    "l1": ("L1Loss", {}, normal(5, 3)),
    "huber": ("HuberLoss", {"delta": 0.7}, normal(5, 3)),
    "logistic": ("BCEWithLogitsLoss", {}, SHARES.round()),
    "logistic weighted": ("BCEWithLogitsLoss", {"weight": SHARES, "pos_weight": WEIGHT}, SHARES),
    "nll": ("NLLLoss", {}, LABELS),
    "nll weighted": ("NLLLoss", {"weight": WEIGHT, "ignore_index": 1}, LABELS % 3),
    "classes": ("CrossEntropyLoss", {}, LABELS),
    "classes ignored": ("CrossEntropyLoss", {"ignore_index": 1}, LABELS % 3),
    "classes weighted": ("CrossEntropyLoss", {"weight": WEIGHT}, LABELS),
    "classes smoothed": ("CrossEntropyLoss", {"weight": WEIGHT, "label_smoothing": 0.2}, LABELS),
    "shares": ("CrossEntropyLoss", {}, SHARES),
    "shares smoothed": ("CrossEntropyLoss", {"weight": WEIGHT, "label_smoothing": 0.2}, SHARES),
}


@SLOW_IF_COMPILED
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("key", LOSSES)
def test_loss(key, reduction, compiled):
    name, settings, target = LOSSES[key]
    layers = pair(name, reduction=reduction, **settings)
    compare(*layers, [normal(5, 3)], compiled, constants=[target])


@pytest.mark.parametrize("key", ["huber", "logistic weighted", "nll", "classes", "shares smoothed"])
def test_a_loss_of_each_kind_compiled(key):
    test_loss(key, "mean", compiled=True)


@SLOW_IF_COMPILED
@pytest.mark.parametrize("settings", [{}, {"weight": WEIGHT}], ids=["plain", "weighted"])
@pytest.mark.parametrize("shape", [(3,), (2, 3, 4), (2, 3, 2, 2)], ids=str)
def test_cross_entropy_has_its_classes_along_axis_1(shape, settings, compiled):
    labels = rng.integers(3, size=shape[:1] + shape[2:] if len(shape) > 1 else ())
    compare(
        *pair("CrossEntropyLoss", **settings),
        [normal(*shape)],
        compiled,
        constants=[np.array(labels)],
    )


@SLOW_IF_COMPILED
@pytest.mark.parametrize("name", ["MSELoss", "HuberLoss", "BCEWithLogitsLoss", "CrossEntropyLoss"])
def test_targets_get_gradients_too(name, compiled):
    def call(loss, scores, targets):
        return loss(scores, targets.softmax(1))

    compare(*pair(name), [normal(5, 3), SHARES], compiled, call)
