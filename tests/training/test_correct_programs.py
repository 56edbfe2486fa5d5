"""Correct programs that look like mistakes. Each must run with no error and no warning."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F
from minigrad.scipy import stats

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)
X = rng.normal(size=(99, 3))
Y = X @ [1, -1, 0.5] + rng.normal(size=99)
TAUS, GRID = np.array([0.1, 0.5, 0.9]), np.array([-1.0, 0, 1])


def pinball(r):
    return np.maximum(TAUS * r, (TAUS - 1) * r).mean()


def column(x):
    return x.reshape(-1, 1)


def distance(a, b):
    return abs(column(a) - b).mean()


def one_hot(y):
    return np.eye(3)[np.digitize(y, [-1, 1])]


def similarities(x, w):
    return (x * w) @ x.T


# Each takes three weights, three more parameters, and a batch. Three is a last batch's size too.
LOSSES = {
    "quantiles": lambda w, q, x, y: pinball(y[:, None] - q),
    "quantiles of residuals": lambda w, q, x, y: pinball(column(y - x @ w) - q),
    "quantiles by abs": lambda w, q, x, y: (abs(r := y[:, None] - q) / 2 + (TAUS - 0.5) * r).mean(),
    "quantiles by where": lambda w, q, x, y: np.where(
        (r := column(y - x @ w) - q) > 0, TAUS * r, (TAUS - 1) * r
    ).sum(),
    "ordered quantiles": lambda w, q, x, y: pinball(y[:, None] - mg.softplus(q).cumsum()),
    "expectiles": lambda w, q, x, y: (abs(TAUS - ((r := y[:, None] - q) < 0)) * r**2).mean(),
    "distances to centres": lambda w, q, x, y: ((y[:, None] - q) ** 2).mean(),
    "k-means": lambda w, q, x, y: ((y[:, None] - q) ** 2).min(axis=1).mean(),
    "soft k-means": lambda w, q, x, y: (mg.softmax(-(d := (y[:, None] - q) ** 2)) * d).sum(),
    "a mixture": lambda w, q, x, y: -mg.logsumexp(stats.norm.logpdf(y[:, None], q), axis=1).mean(),
    "a kernel between samples": lambda w, q, x, y: np.exp(-((y[:, None] - x @ w) ** 2)).mean(),
    "a Laplace kernel": lambda w, q, x, y: np.exp(-abs(column(x @ w) - y)).sum(),
    "a Cauchy kernel": lambda w, q, x, y: (1 / (1 + (y[:, None] - x @ w) ** 2)).mean(),
    "energy distance": lambda w, q, x, y: 2 * distance(y, z := x @ w) - distance(z, z),
    "energy by transposing": lambda w, q, x, y: (
        2 * abs((z := column(x @ w)) - y).mean() - abs(z - z.T).mean()
    ),
    "a chamfer distance": lambda w, q, x, y: abs(y[:, None] - x @ w).min(axis=0).sum(),
    "a ranking hinge": lambda w, q, x, y: mg.relu(1 - (column(x @ w) - x[::-1] @ q)).mean(),
    "a ranking log loss": lambda w, q, x, y: mg.softplus(column(x @ w) - x[::-1] @ q).mean(),
    "offsets": lambda w, q, x, y: ((column(x @ w) + GRID - y[:, None]) ** 2).mean(),
    "a soft count": lambda w, q, x, y: mg.sigmoid(column(x @ w) - GRID).mean(),
    "a transport plan": lambda w, q, x, y: ((y[:, None] - x @ w) ** 2 * np.eye(len(y))).sum(),
    "quadrature": lambda w, q, x, y: (
        mg.softplus(column(x @ w) + column(x @ q) * GRID) * TAUS
    ).sum(),
    "Monte Carlo": lambda w, q, x, y: mg.softplus(column(x @ w) + column(x @ q) * GRID).mean(),
    "frequencies": lambda w, q, x, y: -np.cos(y[:, None] * q).mean(),
    "Fourier features": lambda w, q, x, y: ((np.sin(column(x @ w) * GRID) @ q - y) ** 2).mean(),
    "ordinal thresholds": lambda w, q, x, y: F.binary_cross_entropy_with_logits(
        column(x @ w) - q, y[:, None] > GRID
    ),
    "ordinal thresholds by hand": lambda w, q, x, y: mg.softplus(
        np.sign(GRID - y[:, None]) * (column(x @ w) - q)
    ).mean(),
    "a gate for each row": lambda w, q, x, y: ((column(x @ w).sigmoid() * q - x) ** 2).mean(),
    "a contrastive loss": lambda w, q, x, y: F.cross_entropy(similarities(x, w), np.arange(len(x))),
    "a soft contrastive loss": lambda w, q, x, y: F.cross_entropy(
        similarities(x, w), np.eye(len(x))
    ),
    "padding as zeros": lambda w, q, x, y: F.cross_entropy(x * w, one_hot(y) * (y > 0)[:, None]),
    "padding as -100": lambda w, q, x, y: F.cross_entropy(x * w, np.where(y > 0, 1, -100)),
    "float labels": lambda w, q, x, y: F.cross_entropy(x * w, np.digitize(y, [-1, 1]) * 1.0),
    "a softmax over the rows": lambda w, q, x, y: F.cross_entropy(mg.softmax(x * w, 0), one_hot(y)),
    "a softmax turned over": lambda w, q, x, y: F.cross_entropy(
        mg.softmax((x * w).T).T, one_hot(y)
    ),
    "attention and then logits": lambda w, q, x, y: F.cross_entropy(
        mg.softmax(x * w) * q, one_hot(y)
    ),
    "targets that round above 1": lambda w, q, x, y: F.binary_cross_entropy_with_logits(
        x @ w, (y > 0) * (0.1 * 3 / 0.3)
    ),
    "distillation": lambda w, q, x, y: F.kl_div(mg.log_softmax(x * w), mg.softmax(x * q)),
}


@pytest.mark.parametrize("rows, batch_size", [(99, 32), (97, 32), (9, 3)])
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_runs_whatever_its_last_batch(name, rows, batch_size):
    w, q = Value([0.3, -0.2, 0.1]), Value([-0.5, 0.1, 0.6])
    optimizer, data = optim.Adam([w, q]), (X[:rows], Y[:rows])
    options = {"epochs": 2, "batch_size": batch_size, "jit": False}
    assert np.isfinite(
        mg.fit(lambda *batch: LOSSES[name](w, q, *batch), optimizer, data, **options).losses
    ).all()


@pytest.mark.parametrize(
    "f, args",
    [
        (lambda a, b: ((a - b) ** 2).sum(), (X[:3, :1], Y[:3])),
        (lambda a, b: abs(a + b).mean(), (X[:3, :1], Y[:3])),
        (lambda a, b: np.tanh(a * b), (X[:3, :1], Y[:3])),
        (F.cross_entropy, (X[:3], np.array([0.0, 2, 1]))),
        (F.cross_entropy, (X[:3], np.eye(3))),
        (F.nll_loss, (X[:3], np.array([0.0, 2, 1]))),
        (F.binary_cross_entropy_with_logits, (Y[:3], np.array([0.0, 1, 1]))),
        (F.binary_cross_entropy, (TAUS, np.array([0.0, 1, 1]))),
    ],
)
def test_gradcheck_takes_broadcasts_and_float_labels(f, args):
    assert mg.gradcheck(f, *args)


def test_gradcheck_still_catches_a_fault_beside_float_labels():
    wrong = mg.primitive(lambda g, out, x: 2 * g)(lambda x: x)
    with pytest.raises(mg.GradcheckError):
        mg.gradcheck(lambda x, y: F.cross_entropy(wrong(x), y), X[:3], np.array([0.0, 2, 1]))


def a_gradient_by_float64_inputs(net, data):
    return mg.grad(lambda x: net(x).sum())(X)


def a_temperature_in_float64(net, data):
    heat = Value(2.0)
    return mg.fit(
        lambda x, y: F.mse_loss(net(x * heat), y), optim.Adam([heat]), data, epochs=2
    ).losses


def a_cycle_in_two_parts(net, data):
    optimizer, loss = optim.Adam(net.parameters()), lambda x, y: F.mse_loss(net(x), y)
    schedule = optim.OneCycleLR(optimizer, 0.01, total_steps=8)
    return [mg.fit(loss, optimizer, data, epochs=n, schedule=schedule).losses[-1] for n in (2, 6)]


def a_rate_of_zero(net, data):
    return mg.fit(lambda x, y: F.mse_loss(net(x), y), optim.GD(net.parameters(), 0), data).losses


def a_penalty_that_grows(net, data):
    def loss(x, y):
        return F.mse_loss(net(x), y) + weight[0] * (net.layers[0].weight ** 2).sum()

    weight, optimizer = [0.0], optim.Adam(net.parameters(), 0.02)
    return mg.fit(
        loss, optimizer, data, epochs=9, callback=lambda n, _: weight.insert(0, 9 * n)
    ).losses


def an_epoch_at_a_time(net, data):
    optimizer = optim.SGD(net.parameters(), 0.02)
    return [
        mg.fit(lambda x, y: F.mse_loss(net(x), y), optimizer, data, epochs=1).losses
        for _ in range(9)
    ]


def a_relu_net_with_a_tolerance(net, data):
    optimizer, options = optim.Adam(net.parameters(), 0.03), {"tol": 1e-4, "epochs": 999}
    return mg.fit(lambda x, y: F.mse_loss(net(x), y), optimizer, data, **options).losses


def dropout_with_a_tolerance(net, data):
    optimizer, options = optim.Adam(net.parameters(), 0.01), {"tol": 1e-2, "epochs": 999}
    return mg.fit(
        lambda x, y: F.mse_loss(net(F.dropout(x, 0.1)), y), optimizer, data, **options
    ).losses


def a_head_that_is_not_used(net, data):
    net.spare = nn.Linear(2, 2)
    return mg.fit(
        lambda x, y: F.mse_loss(net(x), y), optim.Adam(net.parameters()), data, epochs=2
    ).losses


def a_net_with_no_modes_in_eval_mode(net, data):
    optimizer = optim.Adam(net.eval().parameters())
    return mg.fit(lambda x, y: F.mse_loss(net(x), y), optimizer, data, epochs=2).losses


def adversarial_inputs(net, data):
    def loss(x, y):
        F.mse_loss(net(probe := Value(x)), y).backward()
        return F.mse_loss(net(x + 0.1 * np.sign(probe.grad)), y)

    return mg.fit(loss, optim.Adam(net.parameters()), data, epochs=2).losses


def a_module_that_gives_its_own_loss(net, data):
    class Supervised(nn.Sequential):
        def forward(self, x, y):
            return F.mse_loss(super().forward(x), y)

    return mg.fit(Supervised(net), optim.Adam(net.parameters()), data, epochs=2).losses


@pytest.mark.parametrize(
    "program", [x for name, x in globals().items() if name[0] in "ad" and "_" in name]
)
def test_a_run_is_not_warned_of(program):
    assert np.isfinite(program(nn.MLP([3, 8, 1]), (X, Y[:, None]))).all()
