"""What the comparisons with PyTorch cannot show: warnings, advice, dtypes, batches and errors."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

X = np.random.default_rng(0).normal(size=(3, 4, 4, 4)).astype(np.float32)
ROWS = X[0, 0]


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("wide", [Value(2.0), Value(np.ones(4))], ids=["scalar", "vector"])
@pytest.mark.filterwarnings("error")
def test_a_float64_value_widens_the_rest_of_the_net_in_silence(wide, wrap):
    first, rest = nn.Linear(4, 4), nn.MLP([4, 4, 4, 1])
    forward = wrap(lambda x: rest(first(x) * wide))
    assert all(forward(ROWS).dtype == np.float64 for _ in range(4))


@pytest.mark.filterwarnings("error")
def test_what_leaves_the_net_in_its_dtype():
    net, wide = nn.MLP([4, 4, 4]), ROWS.astype(float)
    assert net(wide).dtype == net(Value(ROWS) * 2.0).dtype == np.float32
    F.mse_loss(net(ROWS) * Value(2.0), Value(wide)).backward()
    mg.gradcheck(lambda x: mg.tanh(net.layers[0](x)).sum(), ROWS)
    assert net.double()(Value(wide)).dtype == np.float64


@pytest.mark.parametrize("jit", [False, True])
def test_double_and_float_between_fits(jit):
    net = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2))
    net.register_buffer("order", [1, 0])
    optimizer = optim.Adam(net.parameters())

    def loss(x):
        return (net(x) ** 2).mean()

    for convert, dtype in [(net.float, "f4"), (net.double, "f8"), (net.float, "f4")]:
        before = net.state_dict()
        assert convert() is net
        for name, numbers in net.state_dict().items():
            np.testing.assert_allclose(numbers, before[name], rtol=1e-7)
        for _ in range(2):
            floats = [*net.parameters(), net[1].running_var, net(ROWS), net[0].weight.grad]
            assert {x.dtype for x in floats} == {np.dtype(dtype)} and net.order.dtype.kind == "i"
            mg.fit(loss, optimizer, ROWS, epochs=3, jit=jit)


def test_dropout2d_drops_whole_channels():
    channels = nn.Dropout2d(0.25)(np.ones((100, 100, 2, 2))).reshape(-1, 4)
    assert set(map(tuple, channels)) == {(0,) * 4, (4 / 3,) * 4}
    assert channels.mean() == pytest.approx(1, abs=0.02)
    assert nn.Dropout2d().eval()(X) is X


LAYERS = [
    lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
    lambda: nn.GroupNorm(2, 4),
    lambda: nn.RMSNorm(4),
    lambda: nn.GRUCell(4, 3),
    lambda: nn.Sequential(nn.Flatten(2), nn.TransformerEncoderLayer(16, 2, 8, 0.0)),
    lambda: nn.Upsample(5, mode="bilinear"),
    lambda: nn.AdaptiveMaxPool2d(3),
    lambda: nn.AdaptiveAvgPool2d(3),
    lambda: nn.MaxPool2d(2, 3, dilation=2, ceil_mode=True),
]


@pytest.mark.parametrize("make", LAYERS)
def test_gradients_by_row_under_vmap_are_those_of_a_loop(make):
    layer, batches = make().double(), np.stack([X, X[::-1] ** 2]).astype(float)
    slope = mg.grad(lambda x: mg.sin(layer(x)).sum())
    with mg.no_grad():
        found, expected = mg.vmap(slope)(batches), np.stack([slope(x) for x in batches])
    np.testing.assert_allclose(found.tolist(), expected.tolist(), atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [*LAYERS[:4], lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1)],
)
def test_reset_parameters_gives_the_starting_distribution(make):
    layer = make()
    start = layer.state_dict()
    for param in layer.parameters():
        param.data = 9.0
    layer.reset_parameters()
    for name, numbers in layer.state_dict().items():
        is_fixed = np.ptp(start[name]) == 0
        assert (numbers == start[name]).all() if is_fixed else 0 < abs(numbers).max() < 1


def test_no_share_of_a_class_that_is_ruled_out_is_nothing():
    log_q, p = Value([[0.0, -np.inf]]), np.array([[1.0, 0.0]])
    for loss in F.kl_div(log_q, p), F.kl_div(log_q, [[0, -np.inf]], log_target=True):
        assert loss.data == 0 and mg.gradients(loss, [log_q])[0].tolist() == [[-0.5, 0]]


def test_zero_vectors_and_integers():
    zero = Value(np.zeros((1, 2)))
    F.cosine_similarity(zero, [[1, 0]], eps=0.5).backward()
    assert zero.grad.tolist() == [[2, 0]]
    np.testing.assert_array_equal(F.pad([1, 2], (0, 1), value=7), [1, 2, 7], strict=True)
    one_hot = mg.jit(lambda labels: F.one_hot(labels, 2))
    assert [one_hot(np.array([k % 2])).tolist() for k in range(4)] == [[[1, 0]], [[0, 1]]] * 2
    with pytest.raises(IndexError, match="index 2.*2 classes"):
        one_hot(np.array([2]))


@pytest.mark.parametrize(
    "module, name, advice",
    [
        (mg, "randn", "mg.random.normal"),
        (mg, "zeros_like", "np.zeros_like"),
        (mg, "log_sum_exp", "logsumexp"),
        (nn, "InstanceNorm2d", "GroupNorm"),
        (nn, "BatchNorm3d", "BatchNorm2d"),
        (nn, "TransformerDecoder", "is_causal=True"),
        (F, "prelu", "np.where"),
        (F, "avg_pool3d", "avg_pool2d"),
        (optim, "NAdam", "use Adam"),
        (optim.lr_scheduler, "LambdaLR", "subclass Schedule"),
    ],
)
def test_a_name_that_we_lack_gives_the_nearest(module, name, advice):
    with pytest.raises(AttributeError, match=f"{module.__name__} has no `{name}`.*{advice}"):
        getattr(module, name)


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: nn.ConvTranspose2d(3, 1, 2)(X), r"\(rows, 3, height, width\)"),
        (lambda: nn.ConvTranspose2d(4, 1, 2, output_padding=1)(X), "less than the stride"),
        (lambda: nn.ConvTranspose2d(4, 1, 2, padding=3)(X), "leaves nothing"),
        (lambda: nn.Upsample()(X), "size or scale_factor"),
        (lambda: nn.Upsample(3, mode="bicubic")(X), "bicubic"),
        (lambda: nn.Upsample(scale_factor=0.1)(X), "scaled size"),
        (lambda: nn.AdaptiveAvgPool2d(1)(ROWS), "height, width"),
        (lambda: nn.GroupNorm(3, 4), "divide"),
        (lambda: nn.GroupNorm(2, 6)(X), "6 features"),
        (lambda: nn.Dropout2d()(ROWS), "height, width"),
        (lambda: nn.GRUCell(4, 3)(ROWS, np.ones(3)), r"\(4, 3\)"),
        (lambda: nn.LSTMCell(4, 3)(ROWS, np.ones((4, 3))), "pair"),
        (lambda: nn.TransformerEncoderLayer(4, 2, activation="silu"), "a function"),
        (lambda: F.pad(ROWS, (1, 1, 1)), "two numbers"),
        (lambda: F.pad(ROWS, (1, 1), "edge"), "replicate"),
        (lambda: F.one_hot([0.5]), "integers"),
        (lambda: F.binary_cross_entropy([2.0], [1]), "with_logits"),
        (lambda: F.binary_cross_entropy([[0.5], [0.5]], [1, 0]), "wrong pairs"),
        (lambda: F.kl_div(mg.softmax(Value([1.0, 2.0])), [1, 0]), "log_softmax"),
        (lambda: F.kl_div([-1.0], [-1.0]), "log_target"),
        (lambda: optim.Adadelta([Value(1.0)], rho=2), "rho"),
        (lambda: optim.OneCycleLR(optim.Adagrad([Value(1.0)]), 1, 5), "cycle_momentum=False"),
        (lambda: optim.ReduceLROnPlateau(optim.GD([Value(1.0)]), "lowest"), "mode"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
