"""Sparse products and primitives in the body of a native loop."""

import numpy as np
import pytest
from scipy import sparse, special

import minigrad as mg
from minigrad.core.trees import leaves
from tests.compiler.native import in_loops

rng = np.random.default_rng(0)
XS = rng.uniform(0.5, 2, (7, 5))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("transform", [mg.value_and_grad, lambda f: f])
def test_a_sparse_product_leaves_a_loop_whole(kind, transform):
    dense = rng.normal(size=(5, 5)) * (rng.random((5, 5)) < 0.4)

    def loss_with(matrix):
        def step(h, x):
            return np.tanh(matrix @ h + (x @ matrix)[:, None]), None

        return transform(lambda xs: mg.scan(step, np.ones((5, 2)), xs)[0].sum())

    found, expected = in_loops(loss_with(kind(dense)), XS), loss_with(dense)(XS)
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_a_sparse_matrix_that_changes_is_noticed():
    matrix = sparse.eye_array(5).tocsr()
    compiled = mg.jit(lambda x: mg.scan(lambda h, _: (matrix @ h, None), x, length=3)[0])
    for scale in (1, 1, 1, 2, 2):
        matrix.data[:] = scale
        np.testing.assert_allclose(compiled(XS[0]), XS[0] * scale**3)


@mg.primitive(lambda g, out, x, branch: g * out / (x * (1 + out)), elementwise=True, pure=True)
def lambert(x, branch=0):
    if np.any(x > 100):
        raise OverflowError("too large")
    return special.lambertw(x, branch).real


def chain(xs):
    return mg.scan(lambda c, x: (lambert(c + x, branch=0), c), xs[0], xs)[1].sum()


@pytest.mark.parametrize(
    "function, xs",
    [
        (chain, XS),
        (mg.grad(chain), XS),
        (mg.grad(chain), rng.uniform(0.5, 2, 2000)),
        (mg.hessian(chain), XS[:, 0]),
        (mg.vmap(mg.grad(chain)), XS),
        (lambda x: mg.while_loop(lambda c: c > 0.1, lambert, x[0, 0]), XS),
    ],
)
def test_a_pure_primitive_leaves_a_loop_whole(function, xs):
    np.testing.assert_allclose(in_loops(function, xs), function(xs), rtol=1e-10)


def test_a_pure_primitive_raises_its_own_error_from_any_step():
    compiled, bad = mg.jit(mg.grad(chain)), XS.copy()
    for _ in range(3):
        compiled(XS)
    bad[4, 1] = 200
    with pytest.raises(OverflowError, match="too large"):
        compiled(bad)


def test_any_other_primitive_is_told_of_pure():
    double = mg.primitive(lambda g, out, x: 2 * g)(lambda x: 2 * x)
    compiled = mg.jit(lambda x: mg.scan(lambda c, _: (double(c), None), x, length=3)[0])
    assert compiled(1.0) == 8 and "pure=True" in compiled.explain()
