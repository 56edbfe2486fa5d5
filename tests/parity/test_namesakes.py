"""Every function of `nn.functional` gives PyTorch's answer, whatever the options and the data."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minigrad import Value, nn
from minigrad.core.signatures import parameters
from minigrad.nn import functional as F
from tests.ops.namesakes import FLAG, Draws, one, or_none, whole

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")
ENTRIES = {}
FLOATS = {np.float32: np.float32, np.float64: np.float64, np.int64: np.float64}
# Where PyTorch gives NaN, these may give the limit at an infinity, or 0 if every row is ignored.
BETTER_THAN_NAN = {
    "gelu",
    "interpolate",
    "kl_div",
    "nll_loss",
    "cross_entropy",
    "binary_cross_entropy_with_logits",
}


def entry(names, **draws):
    ENTRIES.update(dict.fromkeys(names.split(), draws))


def numbers(*shape, **options):
    """An array of the call's dtype. "n" stands for the rows, which may be none, and 0 for any."""

    def draw(d):
        lengths = [d.n if n == "n" else n or d.side() + 1 for n in shape]
        return in_dtype(d, d.array(*lengths, **options))

    return draw


def in_dtype(d, x):
    return x.astype(np.int32) if d.dtype is np.int64 else x.astype(d.dtype)


def anything(d):
    return in_dtype(d, d.array(*d.shape))


def ordinary(*shape, **options):
    return numbers(*shape, edges=False, **options)


def labels(d):
    return d.rng.choice([0, 1, 2], d.n)


ROWS, SHARES = numbers("n", 3), ordinary("n", 3, low=0, high=1)
WEIGHTS, EPS = or_none(ordinary(3, low=1)), one(1e-3, 0.5)
REDUCTION = one("mean", "sum", "none")

entry("relu sigmoid tanh softplus silu", input=anything)
entry("gelu", input=anything, approximate=one("none", "tanh"))
entry("elu", input=anything, alpha=one(0.5, 2.0))
entry("leaky_relu", input=anything, negative_slope=one(0, 0.5, -2))
entry("softmax log_softmax", input=anything, dim=Draws.axis)
entry("dropout dropout2d", input=numbers("n", 2, 2, 2), p=one(0, 0.5), training=one(False))
entry("linear", input=ROWS, weight=numbers(2, 3), bias=or_none(numbers(2)))
entry("embedding", input=labels, weight=numbers(3, 2), padding_idx=one(None, 0, -1))
entry("one_hot", tensor=labels, num_classes=one(-1, 2, 4))
entry("normalize", input=anything, p=one(1, 2, 3, 0.5, np.inf), dim=Draws.axes, eps=EPS)
entry(
    "cosine_similarity",
    x1=ROWS,
    x2=lambda d: d.one(ROWS, numbers(1, 3))(d),
    dim=one(0, -1),
    eps=EPS,
)

SCALES = dict(weight=WEIGHTS, bias=WEIGHTS, eps=EPS)
entry("layer_norm", input=numbers("n", 2, 3), normalized_shape=one((3,)), **SCALES)
entry("rms_norm", input=ROWS, normalized_shape=one((3,)), weight=WEIGHTS, eps=or_none(EPS))
entry("group_norm", input=numbers("n", 3, 2), num_groups=one(1, 3), **SCALES)
entry(
    "batch_norm",
    input=lambda d: d.one(ROWS, numbers("n", 3, 2))(d),
    running_mean=lambda d: ordinary(3)(d).astype(FLOATS[d.dtype]),
    running_var=lambda d: ordinary(3, low=1)(d).astype(FLOATS[d.dtype]),
    training=FLAG,
    momentum=one(0.1, 0.5),
    **SCALES,
)

for n in (1, 2):
    image, size = numbers("n", 2, *[0] * n), one(1, 2, 3, (2, 1)[:n])
    sliding = dict(input=image, bias=or_none(numbers(2)), stride=size, dilation=size)
    entry(
        f"conv{n}d",
        weight=lambda d, n=n: ordinary(2, 2 // d.groups, *[d.one(1, 2, 3)] * n)(d),
        padding=one(0, 1, "same", "valid"),
        groups=lambda d: d.groups,
        **sliding,
    )
    entry(
        f"conv_transpose{n}d",
        weight=lambda d, n=n: ordinary(2, 2 // d.groups, *[d.one(1, 2, 3)] * n)(d),
        padding=whole(0, 1),
        output_padding=whole(0, 1),
        groups=lambda d: d.groups,
        **sliding,
    )
    pooling = dict(input=image, kernel_size=size, stride=size, padding=whole(0, 1))
    entry(f"avg_pool{n}d", **pooling)
    entry(f"max_pool{n}d", **pooling, dilation=whole(1, 2), ceil_mode=FLAG)
    entry(f"adaptive_avg_pool{n}d adaptive_max_pool{n}d", input=image, output_size=size)

entry(
    "pad",
    input=numbers("n", 2, 0),
    pad=lambda d: d.one((1, 0), (2, 2), (0, 1, 1, 0), (-1 if d.groups == 1 else 0, 2)),
    mode=lambda d: "constant" if d.groups == 1 else d.one("reflect", "replicate", "circular"),
    value=one(None, 2),
)
entry(
    "interpolate",
    input=lambda d: numbers("n", 1, *[d.one(1, 3, 26)] * d.one(1, 2))(d),
    size=one(None, 1, 3, 22, 26),
    scale_factor=one(None, 1, 2, 1.1, 0.7),
    mode=one("nearest", "linear", "bilinear"),
    align_corners=one(None, True, False),
)
entry(
    "scaled_dot_product_attention",
    query=ordinary("n", 2, 3),
    key=ordinary("n", 4, 3),
    value=numbers("n", 4, 2),
    attn_mask=lambda d: d.one(
        None, d.rng.random((2, 4)) < 0.5, np.eye(2, 4, dtype=FLOATS[d.dtype])
    ),
    dropout_p=one(0.0),
    is_causal=FLAG,
    scale=one(None, 0.5),
)

PAIR = dict(input=ROWS, target=ROWS, reduction=REDUCTION)
CLASSES = dict(input=ROWS, target=labels, weight=WEIGHTS, ignore_index=one(1), reduction=REDUCTION)
entry("mse_loss l1_loss", **PAIR)
entry("huber_loss", **PAIR, delta=one(0.5, 2))
entry("smooth_l1_loss", **PAIR, beta=one(0, 0.5, 2))
entry(
    "kl_div", input=ROWS, target=SHARES, reduction=one("sum", "batchmean", "none"), log_target=FLAG
)
entry("nll_loss", **CLASSES)
entry("cross_entropy", **CLASSES, label_smoothing=one(0, 0.25))
entry("binary_cross_entropy", input=SHARES, target=SHARES, weight=WEIGHTS, reduction=REDUCTION)
entry(
    "binary_cross_entropy_with_logits",
    input=ROWS,
    target=SHARES,
    weight=WEIGHTS,
    reduction=REDUCTION,
    pos_weight=WEIGHTS,
)


def drawn_call(name, d):
    """The required arguments by position, and some of the others by keyword."""
    d.groups = d.one(1, 2)
    draws, known = ENTRIES[name], parameters(getattr(F, name))
    args = [draws.get(x.name, draws.get("input"))(d) for x in known if x.default is x.empty]
    chosen = [x.name for x in known[len(args) :] if x.name in ALWAYS or d.one(True, False)]
    return args, {name: draws[name](d) for name in chosen}


ALWAYS = {"groups", "training", "dim", "reduction"}


def called(function, convert, args, kwargs):
    def given(x):
        return convert(x) if isinstance(x, np.ndarray) else x

    return function(*map(given, args), **{name: given(x) for name, x in kwargs.items()})


def check(name, seed):
    d = Draws(seed)
    args, kwargs = drawn_call(name, d)
    call = f"{name}(*{args}, **{kwargs})"

    tensors, values = [], []

    def as_tensor(x):  # minigrad reads integers as float64, where PyTorch mostly refuses them
        tensors.append(torch.tensor(x.astype(float) if x.dtype == np.int32 else x))
        return tensors[-1]

    def as_value(x):
        values.append(Value(x) if x.dtype.kind == "f" else x)
        return values[-1]

    try:
        expected = called(getattr(torch.nn.functional, name), as_tensor, args, kwargs).numpy()
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
        return
    try:
        found = called(getattr(F, name), as_value, args, kwargs)
    except ValueError:
        assert not (args[0].size and expected.size), call  # an empty batch may be an error
        return
    if expected.size and found is values[0]:
        assert np.shares_memory(expected, tensors[0].numpy()), f"no copy from {call}"
    found = np.asarray(found.data if isinstance(found, Value) else found)
    assert found.shape == expected.shape, call
    assert found.dtype == expected.dtype or found.dtype == args[0].dtype == np.int32, call
    if name == "interpolate" and d.dtype is np.float32 and "linear" in call:
        # PyTorch's places are float32, so an infinity's weight may be 1e-7 where ours is 0.
        is_finite = np.isfinite(found) & np.isfinite(expected) | np.isfinite(args[0]).all()
        found, expected = found[is_finite], expected[is_finite]
    if name in BETTER_THAN_NAN:
        expected = np.where(np.isnan(expected), found, expected)
    tolerance = 1e-4 if d.dtype is np.float32 else 1e-10
    assert np.allclose(found, expected, tolerance, tolerance, equal_nan=True), (
        f"{found} is not {expected}, from {call}"
    )


@pytest.mark.parametrize("name", ENTRIES)
@given(seed=st.integers(0, 2**32))
def test_the_answer_is_pytorchs(name, seed):
    check(name, seed)


def test_every_namesake_has_an_entry_for_its_whole_signature():
    for name, function in vars(F).items():
        if inspect.isfunction(function) and name[0] != "_" and hasattr(torch.nn.functional, name):
            ours = [x.name for x in parameters(function)]
            assert set(ours[1:]) <= set(ENTRIES[name]), name
            theirs = [x.name for x in parameters(getattr(torch.nn.functional, name))]
            count = sum(x.kind is not x.KEYWORD_ONLY for x in parameters(function))
            assert theirs[:1] in ([], ["args"]) or theirs[1:count] == ours[1:count], name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("others", [(), (2,), (70,)])
def test_nearest_interpolation_picks_the_same_pixels_at_every_size(others, dtype):
    options = [{"size": new} for new in (1, 7, 22, 41, 66, 82)]
    options += [{"scale_factor": k} for k in (1.01, 1.1, 1.7, 2.01, 3.3)]
    for old in range(1, 60):
        x = np.random.default_rng(0).random((1, 1, *others, old), dtype)
        for option in options:
            expected = torch.nn.functional.interpolate(torch.tensor(x), **option)
            assert np.array_equal(F.interpolate(x, **option), expected.numpy()), (old, option)


CLIPPING = {
    "clip_grad_norm_": dict(
        max_norm=one(0.5, 99), norm_type=one(0.5, 1, 2, 3, np.inf), error_if_nonfinite=FLAG
    ),
    "clip_grad_value_": dict(clip_value=one(0.5, 2)),
}


@pytest.mark.parametrize("name", [name for name in vars(nn.utils) if name.startswith("clip")])
@given(seed=st.integers(0, 2**32))
def test_clipping_is_pytorchs(name, seed):
    d = Draws(seed)
    options = {x.name: CLIPPING[name][x.name](d) for x in parameters(getattr(nn.utils, name))[1:]}
    grads = [x.astype(FLOATS[d.dtype]) for x in (d.array(3), d.array(*d.shape)) if x.size]
    ours, theirs = list(map(Value, grads)), list(map(torch.tensor, grads))
    for value, tensor, grad in zip(ours, theirs, grads):
        value.grad, tensor.grad = grad, torch.tensor(grad)
    try:
        expected = getattr(torch.nn.utils, name)(theirs, **options)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            getattr(nn.utils, name)(ours, **options)
        return
    found = getattr(nn.utils, name)(ours, **options)
    np.testing.assert_allclose(found or 0, expected or 0, 1e-5)
    for value, tensor in zip(ours, theirs):
        np.testing.assert_allclose(value.grad, tensor.grad, 1e-5)


@pytest.mark.parametrize("param", [None, 0, 0.2])
@pytest.mark.parametrize(
    "name", ["linear", "conv1d", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu"]
)
def test_gains_are_pytorchs(name, param):
    expected = torch.nn.init.calculate_gain(name, param)
    assert nn.init.calculate_gain(name, param) == pytest.approx(expected)
