import pytest
import sympy

import minigrad as mg
from minigrad import Value
from minigrad.nn import functional as F


def log_loss(p, y):
    return -(y * mg.log(p) + (1 - y) * mg.log(1 - p))


# Each takes a function that gives the logit, since people often compute that twice.
SPELLINGS = [
    lambda z, y: log_loss(mg.sigmoid(z()), y),
    lambda z, y: log_loss(1 / (1 + mg.exp(-z())), y),
    lambda z, y: log_loss(mg.exp(z()) / (1 + mg.exp(z())), y),
    lambda z, y: -y * mg.log(mg.sigmoid(z())) - (1 - y) * mg.log(1 - mg.sigmoid(z())),
    lambda z, y: -y * mg.log(mg.sigmoid(z())) - (1 - y) * mg.log(mg.sigmoid(-z())),
    lambda z, y: -mg.log(mg.sigmoid(z()) ** y * (1 - mg.sigmoid(z())) ** (1 - y)),
    lambda z, y: F.binary_cross_entropy(mg.sigmoid(z()), y, reduction="none"),
    lambda z, y: F.binary_cross_entropy_with_logits(z(), y, reduction="none"),
    lambda z, y: mg.softplus(z()) - y * z(),
    lambda z, y: mg.logaddexp(0, z()) - y * z(),
    lambda z, y: mg.log1p(mg.exp(z())) - y * z(),
]


@pytest.mark.parametrize("loss", SPELLINGS)
def test_logistic_regression_comes_to_the_textbooks_form(loss):
    w, b = Value(0.3, label="w"), Value(0.1, label="b")
    x, y = Value(2.0, label="x", requires_grad=False), Value(1.0, label="y", requires_grad=False)
    found = mg.formula(loss(lambda: w * x + b, y), w)
    assert str(found) == "x*(-y + 1/(exp(-b - w*x) + 1))"

    X = Value([[1.0, 2], [0, 1], [2, 0]], label="X", requires_grad=False)
    w, y = Value([0.1, 0.2], label="w"), Value([1.0, 0, 1], label="y", requires_grad=False)
    found = mg.formula(loss(lambda: X @ w, y).mean(), w)
    sigmoid = "1/(1 + exp(-Sum(X[j, k]*w[k], (k, 0, 1))))"
    assert str(found) == f"Sum((-y[j] + {sigmoid})*X[j, i], (j, 0, 2))/3"


def test_the_derivative_by_the_logit_itself():
    z, y = Value(0.3, label="z"), Value(1.0, label="y", requires_grad=False)
    assert str(mg.formula(log_loss(mg.sigmoid(z), y), z)) == "-y + 1/(1 + exp(-z))"


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: mg.softplus(-y * z),
        lambda z, y: (mg.sigmoid(z) - y) ** 2,
        lambda z, y: -y * mg.log(mg.sigmoid(z) + 0.01),
        lambda z, y: -0.3 * log_loss(mg.sigmoid(z), y) * y,
        lambda z, y: mg.sigmoid(z) ** y,
        lambda z, y: mg.exp(z) - y * z,
        lambda z, y: mg.softplus(z * 2) * mg.softplus(z.detach() * 2),
    ],
)
def test_losses_that_are_nearly_logistic_keep_their_own_derivatives(loss):
    w, y = Value(0.3, label="w"), Value(0.8, label="y", requires_grad=False)
    out = loss(w * 2, y)
    found = mg.formula(out, w).subs({sympy.Symbol("w"): 0.3, sympy.Symbol("y"): 0.8})
    out.backward()
    assert float(found) == pytest.approx(w.grad, rel=1e-12)
