"""Formulas over matrices, worked out with numbers, agree with finite differences."""

import numpy as np
import pytest
import sympy

import minigrad as mg
from minigrad import Value, nn
from minigrad.nn import functional as F

rng = np.random.default_rng(0)
SHAPES = {"X": (3, 2), "y": (3,), "w": (2,), "W": (2, 3), "z": (3,), "S": (2, 2), "c": (2, 1)}
NUMBERS = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
NUMBERS |= {"P": rng.dirichlet(np.ones(3), 3), "target": np.array([2, 0, 2])}


class Named:
    def __init__(self, numbers):
        vars(self).update({name: Value(x, label=name) for name, x in numbers.items()})


def worked_out(expr, at):
    """With plain loops, so that none of SymPy's own algebra is relied on."""
    if expr.is_Symbol:
        return at[expr.name]
    if isinstance(expr, sympy.Indexed):
        return at[expr.base.name][tuple(int(worked_out(i, at)) for i in expr.indices)]
    if isinstance(expr, sympy.Sum):
        names, lengths = zip(*((i.name, int(last) + 1) for i, _, last in expr.limits))
        return sum(worked_out(expr.function, at | dict(zip(names, i))) for i in np.ndindex(lengths))
    args = [worked_out(arg, at) for arg in expr.args]
    if isinstance(expr, sympy.KroneckerDelta):
        return float(args[0] == args[1])
    return float(expr.func(*args) if args else expr)


LOSSES = {
    "least squares": ("w", lambda v: ((v.X @ v.w - v.y) ** 2).mean()),
    "a column": ("c", lambda v: F.mse_loss(v.X @ v.c, v.y[:, None])),
    "by the data": ("X", lambda v: mg.tanh(v.X @ v.w).sum()),
    "a quadratic form": ("w", lambda v: v.w @ v.S @ v.w),
    "a square matrix": ("S", lambda v: (mg.sin(v.S @ v.S.T) * v.w).sum()),
    "two layers": ("W", lambda v: (mg.tanh(v.X @ v.W) @ v.z * v.y).sum()),
    "one row": ("z", lambda v: F.cross_entropy(v.z, 1)),
    "by hand": ("z", lambda v: -mg.log(mg.softmax(v.z)[-1])),
    "a classifier": ("W", lambda v: F.cross_entropy(v.X @ v.W, NUMBERS["target"])),
    "the loss again": ("W", lambda v: F.cross_entropy(v.X @ v.W, NUMBERS["target"]) ** 2),
    "probabilities": ("W", lambda v: F.cross_entropy(v.X @ v.W, v.P)),
    "down columns": ("W", lambda v: (mg.softmax(v.W, 0)[1] * v.z).sum() + v.W[0, 2] ** 2),
    "new axes": ("W", lambda v: (mg.sin(v.W[None, ..., None][0, -1].T) * v.z).sum()),
    "a slice of one row": ("W", lambda v: (v.W[1:] ** 2 * v.z).reshape(3, 1).sum()),
    "logsumexp": ("W", lambda v: (mg.logsumexp(v.W, 1) * v.w).sum()),
    "logistic": ("w", lambda v: F.binary_cross_entropy_with_logits(v.X @ v.w, v.P[0])),
}


@pytest.mark.parametrize("key", LOSSES)
def test_against_finite_differences(key):
    name, loss = LOSSES[key]
    values = Named(NUMBERS)
    expr, shape = mg.formula(loss(values), getattr(values, name)), SHAPES[name]
    for index in np.ndindex(shape):
        step = np.zeros(shape)
        step[index] = 1e-6
        up, down = (loss(Named(NUMBERS | {name: NUMBERS[name] + x})).data for x in (step, -step))
        at = NUMBERS | dict(zip("ij", index))
        assert worked_out(expr, at) == pytest.approx((up - down) / 2e-6, abs=1e-7)


def test_they_read_as_in_a_textbook():
    v = Named(NUMBERS)
    assert str(mg.formula(((v.X @ v.w - v.y) ** 2).sum(), v.w)) == (
        "2*Sum((-y[j] + Sum(X[j, k]*w[k], (k, 0, 1)))*X[j, i], (j, 0, 2))"
    )
    assert str(mg.formula(F.cross_entropy(v.z, 1), v.z)) == (
        "exp(z[i])/Sum(exp(z[j]), (j, 0, 2)) - KroneckerDelta(1, i)"
    )


def test_ignored_rows_are_refused():
    v = Named(NUMBERS)
    with pytest.raises(ValueError, match="cannot write"):
        mg.formula(F.cross_entropy(v.X @ v.W, [0, -100, 1]), v.W)


def test_a_modules_parameters_go_by_their_keys():
    net, v = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).double(), Named(NUMBERS)
    loss = net(v.X).sum()
    expr = mg.formula(loss, net[0].bias)
    loss.backward()
    found = [worked_out(expr, NUMBERS | net.state_dict() | {"i": i}) for i in range(3)]
    np.testing.assert_allclose(found, net[0].bias.grad)

    net[0].bias.label, net[2].weight.requires_grad = "shift", False
    dot = mg.draw(net(v.X)).dot
    assert all(f"<b>{name}</b>" in dot for name in ["0.weight", "shift", "2.weight", "2.bias"])
