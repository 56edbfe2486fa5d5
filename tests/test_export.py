"""Exported files, against the model itself in ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn
from minigrad.core.trees import leaves
from minigrad.nn import functional as F

rng = np.random.default_rng(0)
W = np.ones(3)
sizes, flags = st.integers(1, 3), st.booleans()


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def exported(model, make, rows=(1, 3, 100)):
    """The operators in the file, once it has matched the model. `make(rows)` gives the inputs."""
    if isinstance(model, nn.Module):
        for param in model.parameters():
            param.data += 0.1 * normal(*param.shape)
    with tempfile.TemporaryDirectory() as folder:
        mg.export(path := Path(folder, "model.onnx"), model, *leaves(make(2)))
        file = onnx.load(path)
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file.SerializeToString())
    for inputs in map(leaves, map(make, rows)):
        found = session.run(None, {x.name: each for x, each in zip(session.get_inputs(), inputs)})
        with mg.no_grad():
            wanted = (model.eval() if isinstance(model, nn.Module) else model)(*inputs)
        for ours, theirs in zip([x for x in leaves(wanted) if x is not None], found, strict=True):
            assert (theirs.shape, theirs.dtype) == (np.shape(ours), np.asarray(ours).dtype)
            np.testing.assert_allclose(theirs, np.asarray(ours), rtol=1e-4, atol=2e-5)
    return {node.op_type for node in file.graph.node}


ACTIVATIONS = [nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Sigmoid, nn.Tanh]


@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=4),
    st.sampled_from(ACTIVATIONS),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([np.float32, np.float64]),
)
def test_mlps(widths, activation, dtype, given_as):
    model = nn.MLP(widths, activation, dtype=dtype)
    assert "Gemm" in exported(model, lambda n: normal(n, widths[0]).astype(given_as))


@pytest.mark.slow
@given(
    st.sampled_from([1, 2]), sizes, sizes, st.sampled_from([0, 1, 2, "same"]), sizes, sizes, flags
)
def test_cnns(axes, kernel, stride, padding, dilation, groups, bias):
    conv, norm = (nn.Conv1d, nn.BatchNorm1d) if axes == 1 else (nn.Conv2d, nn.BatchNorm2d)
    stride = 1 if padding == "same" else stride
    model = nn.Sequential(
        conv(2 * groups, 3 * groups, kernel, stride, padding, dilation, groups, bias),
        norm(3 * groups, affine=bias),
        nn.ReLU(),
        nn.Dropout(),
        nn.GroupNorm(groups, 3 * groups, eps=0.1, affine=bias),
        nn.Flatten(),
    )
    model(normal(4, 2 * groups, *(9, 8)[:axes]))  # which moves the running statistics
    kinds = exported(model, lambda n: normal(n, 2 * groups, *(9, 8)[:axes]))
    assert {"Conv", "BatchNormalization", "GroupNormalization"} <= kinds


@pytest.mark.slow
@given(sizes, sizes, st.integers(0, 1), st.integers(0, 2), sizes, sizes)
def test_transposed_convolutions(kernel, stride, padding, extra, groups, dilation):
    assume(extra < max(stride, dilation))
    model = nn.ConvTranspose2d(
        groups, groups, kernel, stride, padding, extra, groups, True, dilation
    )
    assert "ConvTranspose" in exported(model, lambda n: normal(n, groups, 4, 5))


@pytest.mark.slow
@given(sizes, sizes, st.integers(0, 1), sizes, flags)
def test_pooling(kernel, stride, padding, dilation, ceil_mode):
    assume(2 * padding <= kernel)
    largest = nn.MaxPool2d(kernel, stride, padding, dilation, ceil_mode=ceil_mode)
    assert "MaxPool" in exported(largest, lambda n: normal(n, 2, 9, 8))
    assert "AveragePool" in exported(
        nn.AvgPool1d(kernel, stride, padding), lambda n: normal(n, 2, 9)
    )


@pytest.mark.slow
@given(st.sampled_from(["RNN", "GRU", "LSTM"]), sizes, flags, flags, flags, flags)
def test_recurrent_nets(kind, layers, bias, batch_first, bidirectional, is_float64):
    options = {"bias": bias, "batch_first": batch_first, "bidirectional": bidirectional}
    model = getattr(nn, kind)(3, 4, layers, **options, dtype=np.float64 if is_float64 else None)
    # The number of steps is left open too.
    lengths = (lambda n: (n, 2 + n % 5)) if batch_first else (lambda n: (2 + n % 5, n))
    assert kind in exported(model, lambda n: normal(*lengths(n), 3))


@pytest.mark.slow
@given(sizes, flags, flags, st.sampled_from(["relu", "gelu"]), flags, flags)
def test_transformers(heads, batch_first, norm_first, activation, is_causal, is_padded):
    class Net(nn.Module):
        def __init__(self):
            options = {"activation": activation, "batch_first": batch_first}
            layer = nn.TransformerEncoderLayer(
                4 * heads, heads, 8, norm_first=norm_first, **options
            )
            self.words, self.body = nn.Embedding(7, 4 * heads), nn.TransformerEncoder(layer, 2)

        def forward(self, tokens):
            padding = ((tokens if batch_first else tokens.T) == 0) if is_padded else None
            return self.body(self.words(tokens), src_key_padding_mask=padding, is_causal=is_causal)

    kinds = exported(Net(), lambda n: rng.integers(7, size=(n, 5) if batch_first else (5, n)))
    assert "LayerNormalization" in kinds


OTHER_LAYERS = [
    (nn.AdaptiveAvgPool1d(3), (2, 7)),
    (nn.AdaptiveAvgPool2d(1), (2, 5, 4)),
    (nn.AdaptiveMaxPool1d(2), (2, 7)),
    (nn.AdaptiveMaxPool2d((3, 2)), (2, 5, 4)),
    (nn.AvgPool2d(2), (2, 5, 4)),
    (nn.MaxPool1d(2), (6,)),
    (nn.BatchNorm1d(3), (3,)),
    (nn.ConvTranspose1d(2, 3, 2), (2, 5)),
    (nn.Dropout2d(), (2, 3, 3)),
    (nn.GELU("tanh"), (3,)),
    (nn.GRUCell(3, 4), (3,)),
    (nn.LSTMCell(3, 4), (3,)),
    (nn.RNNCell(3, 4, nonlinearity="relu"), (3,)),
    (nn.RNN(3, 4, nonlinearity="relu"), (3,)),
    (nn.Identity(), (3,)),
    (nn.LSTM(3, 4, bidirectional=True, batch_first=True), (5, 3)),
    (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), (3, 4)),
    (nn.GroupNorm(2, 4), (4, 3)),
    (nn.LayerNorm((3, 4)), (2, 3, 4)),
    (nn.RMSNorm(4), (3, 4)),
    (nn.LogSoftmax(1), (3, 2)),
    (nn.Softmax(-1), (3, 2)),
    (nn.Unflatten(1, (2, 3)), (6,)),
    (nn.Upsample(scale_factor=2), (2, 3, 4)),
    (nn.Upsample((5, 3), mode="bilinear"), (2, 3, 4)),
    (nn.Conv1d(2, 3, 2, dtype=np.float64), (2, 5)),
]


@pytest.mark.parametrize("layer, shape", OTHER_LAYERS, ids=lambda x: type(x).__name__)
def test_other_layers(layer, shape):
    assert exported(layer, lambda n: normal(n, *shape))


def written_to(x):
    y = x * 2
    y[:, 1] = x[:, 0, ::-1]
    y[:, 2:] += 1
    y[y > 1] = 0.5
    return y


FORWARDS = [
    lambda x: (x[:, -1], x[..., None, 1::2], x[:, ::-1, [0, 2]], x[:, [0, 1], [3, 2]], x[1:, 0, 0]),
    lambda x: x[np.arange(len(x)), x[:, :, 0].argmax(axis=1)],
    lambda x: x[:, np.array([True, False, True])],
    lambda x: np.take_along_axis(x, np.argsort(x, axis=2), 2) + np.sort(x, axis=1),
    lambda x: {"mean": x.mean(axis=0), "spread": x.std(axis=(1, 2)), "all": x.sum() / len(x)},
    lambda x: (x.max(axis=1), x.min(), x.prod(axis=2), x.var(axis=1), x.cumsum(axis=2), x.argmin()),
    lambda x: np.concatenate([np.ones((len(x), 1, 4), np.float32), x], axis=1).reshape(len(x), -1),
    lambda x: np.einsum("nij,nkj->nik", x, x) + np.where(x > 0, x, 0.1 * x) @ x.mT,
    lambda x: np.clip(x, -1, 1) ** 2 + np.logaddexp(x, 1) + np.log1p(abs(x)) + np.expm1(x) + x % 2,
    lambda x: (np.sin(x) * np.arctan(x) / np.cosh(x), np.round(x), x // 1, np.hypot(x, 2)),
    lambda x: ((x > 0) & ~(x >= 1), (x < 0).any(axis=1), np.isfinite(x).all(), (x > 0).sum(axis=1)),
    lambda x: [F.pad(x, (1, 2), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    lambda x: (F.normalize(x), F.cosine_similarity(x, x + 1), mg.logsumexp(x, axis=1)),
    lambda x: (F.one_hot(x.argmax(axis=2), 4), np.tril(x), np.roll(x, 1, 2), np.tile(x, (1, 2, 1))),
    lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    lambda x: mg.scan(lambda h, row: (np.tanh(h + row),) * 2, x[:, 0] * 0, x.swapaxes(0, 1)),
    lambda x: mg.vmap(lambda row: row @ row.T)(x),
    lambda x: mg.grad(lambda x: np.sum(np.tanh(x[:, 1:]) ** 2))(x),
    lambda x: F.cross_entropy(x[:, 0], x[:, 1].argmax(axis=1)),
    mg.jit(lambda x: np.exp(x)),
    written_to,
]


@pytest.mark.parametrize("forward", FORWARDS)
def test_a_forward_that_is_made_of_ops(forward):
    assert exported(forward, lambda n: normal(n, 3, 4))


def test_inputs_share_their_rows_wherever_each_has_them():
    assert exported(nn.GRU(3, 4, 2, batch_first=True), lambda n: (normal(n, 5, 3), normal(2, n, 4)))
    attention = nn.MultiheadAttention(4, 2)
    assert exported(attention, lambda n: (normal(3, n, 4), normal(5, n, 4), normal(5, n, 4)))


@pytest.mark.parametrize(
    "forward, error, words",
    [
        (
            lambda x: np.linalg.cholesky(x @ x.T + np.eye(2)),
            TypeError,
            "`cholesky`.*\n.*\n.*np.eye",
        ),
        (lambda x: x[x > 0], TypeError, "cannot be written.*\n.*test_export"),
        (lambda x: x if x.sum() > 0 else -x, TypeError, "np.where.*\n.*test_export"),
        (lambda x: mg.primitive(lambda g, out, x: g)(np.cbrt)(x), TypeError, "cannot be written"),
        (lambda x: np.stack([row @ np.ones(3) for row in x]), ValueError, "no Python loop"),
        (
            lambda x: np.concatenate([x[i : i + 512] @ W for i in range(0, len(x), 512)]),
            ValueError,
            "loop",
        ),
        (lambda x: (x if len(x) < 3000 else x * 2) @ W, ValueError, "depends on the length"),
        (lambda x: x[-100:].mean(axis=0) @ W, ValueError, "depends on the length"),
        (lambda x: x - pd.Series([1.0, 2.0, 3.0]), TypeError, "to_numpy"),
        (lambda x: x @ np.ones(3) / len(x) ** 0.5, ValueError, "no other number of rows"),
        (lambda x: x + mg.random.normal(x.shape), ValueError, "random"),
    ],
)
def test_what_cannot_be_written_is_an_error_that_leaves_the_old_file(
    forward, error, words, tmp_path
):
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(error, match=words):
        mg.export(path, forward, normal(2, 3))
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x: model(x) * 2])
def test_the_model_keeps_its_modes_and_its_statistics(wrap, tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval())
    mg.export(tmp_path / "model.onnx", wrap(model), normal(4, 3).tolist())
    assert [module.training for module in model.modules()] == [True, True, False]
    assert not model[0].running_mean.data.any()


def open_axes(model, *example, folder):
    mg.export(folder / "model.onnx", model, *example)
    inputs = onnxruntime.InferenceSession(folder / "model.onnx").get_inputs()
    return [[n if type(n) is int else n[-1] for n in x.shape] for x in inputs]


@pytest.mark.parametrize("window", [slice(-20, None), slice(3), slice(None, None, 16)])
def test_a_slice_that_stops_at_a_bound_fixes_its_axis(window, tmp_path):
    found = open_axes(lambda x: x[:, window].mean(axis=1), normal(1, 6, 2), folder=tmp_path)
    assert found == [["0", 6, 2]]


def test_lengths_that_are_equal_by_chance_stay_apart(tmp_path):
    attention = nn.MultiheadAttention(4, 2, batch_first=True)
    found = open_axes(attention, *[normal(1, 5, 4)] * 3, folder=tmp_path)
    assert found == [["0", "1", 4], ["0", "2", 4], ["0", "2", 4]]


@pytest.mark.parametrize("wrap", [mg.vmap, lambda layer: lambda x: layer(x).squeeze()])
def test_one_row_is_enough(wrap, tmp_path):
    assert open_axes(wrap(nn.Linear(2, 1)), normal(1, 2), folder=tmp_path) == [["0", 2]]


def test_a_model_that_reads_a_table_as_one_is_refused(tmp_path):
    with pytest.raises(ValueError, match="table"):
        mg.export(tmp_path / "model.onnx", lambda x: x / x.std(), pd.DataFrame(normal(5, 3)))


def test_tiny_numbers_and_nan_keep_their_meaning(tmp_path):
    def model(x):
        return np.log(mg.sigmoid(x)), np.log1p(x), np.expm1(x), x.max(1), x.min(1), x.argmax(1)

    mg.export(tmp_path / "model.onnx", model, np.ones((1, 3), np.float32))
    x = np.float32([[1e-8, -1e-6, 0.3], [1, np.nan, 3], [-20, -1, np.inf]])
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input_0": x})
    with np.errstate(all="ignore"):
        for ours, theirs in zip(model(x), found):
            np.testing.assert_allclose(theirs, ours, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: mg.logsumexp(x, axis=1),
        lambda x: np.logaddexp(x[:, 0], x[:, 1]),
        lambda x: np.hypot(x[:, 0], x[:, 1]),
        lambda x: x[:, 0] // x[:, 1],
        lambda x: mg.log_softmax(x, 1),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_numbers_that_the_example_lacks_keep_their_meaning(tmp_path, model, dtype):
    mg.export(tmp_path / "model.onnx", model, np.ones((1, 2), dtype))
    x = np.array([[-np.inf, -800], [-np.inf, -np.inf], [3e30, 4e30], [3e-30, 4e-30], [1, 0]], dtype)
    x = np.concatenate([x, [[np.inf, np.nan], [-2, np.inf], [3, np.nan]]], dtype=dtype)
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input_0": x})
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, mg.Value(model(x)).data, rtol=1e-5)


def test_a_nan_is_the_extreme_even_beside_an_infinity(tmp_path):
    def model(x):
        return np.argmax(x, axis=1), np.argmin(-x, axis=1), np.argmax(x)

    mg.export(tmp_path / "model.onnx", model, np.eye(3))
    x = np.array([[np.inf, np.nan, np.nan], [1, 3, 2], [0, 1, np.inf]])
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input_0": x})
    np.testing.assert_equal(found, model(x))


def test_remainders_keep_all_their_digits():
    def model(i, x):
        return i * 2654435761 % 10, i // -7, x % -0.7, x // 0.3, np.round(x, 1)

    assert exported(model, lambda n: (rng.integers(-(2**31), 2**31, n) * 3, normal(n)))


@pytest.mark.parametrize(
    "model", [lambda x: np.roll(x, -5, 1), lambda x: x.sum(1) if x.shape[1] == 2 else x.mean(1)]
)
def test_a_model_that_differs_at_a_short_length_fixes_that_axis(model, tmp_path):
    assert open_axes(model, normal(1, 9), folder=tmp_path) == [["0", 9]]


def test_rows_that_are_independent_stay_so_from_one_row_each(tmp_path):
    found = open_axes(lambda a, b: (a @ b.T).mean(1) * a[:, 2], *normal(2, 1, 3), folder=tmp_path)
    assert found[0][0] != found[1][0]


def test_lengths_that_are_tied_are_checked_by_the_file(tmp_path):
    mg.export(tmp_path / "model.onnx", lambda a, b: (a + b).mean(), normal(4), normal(4))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    with pytest.raises(Exception, match="Reshape"):
        session.run(None, {"input_0": normal(1), "input_1": normal(5)}, quiet())


def quiet():
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    return options


def test_a_model_is_left_with_its_own_state(tmp_path):
    kept = []

    class Keeping(nn.Module):
        features = None

        def forward(self, x):
            self.features = x * 2
            kept.append(x)
            return self.features

    model = Keeping()
    mg.export(tmp_path / "model.onnx", model, normal(1, 3))
    assert model.features is None
    with pytest.raises(TypeError, match="call the model again"):
        kept[0] + 1
