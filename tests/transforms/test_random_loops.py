"""Random bodies with views and writes give what a Python loop over NumPy's arrays gives."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import minigrad as mg

# `u` and `a` have shape (2, 3), and `v`, `b` and `x` shape (3,). `w` is what is differentiated.
LINES = """
    u += np.sin(u * w)
    u[:, 1:] -= 0.3 * w * u[:, :-1]
    u[0] = v * w
    u[1][2] = w * x[0]
    u[i % 2] *= np.cos(w * x)
    u[u > 0.77] = 0.1
    u = np.tanh(u + x)
    u = a
    u = u[::-1]
    u = u.copy()
    v *= np.cos(w + t)
    v[::-1] += u[1]
    v[[0, 0, 2]] += w
    v = b
    v = x
    v = u[0]
    a = u.T.T
    a = u * w
    a = np.zeros_like(u)
    a[1] += b
    a.T[0] = w
    b = u[1]
    b = v[:]
    b = np.flip(v)
    b -= 0.5 * w * x
    b[0], b[1] = b[1], b[0]
    x *= w
    for row in u: row /= 1 + (row**2).sum()
    t += 0.25
    t = t * np.cos(w)
    v += ((t >= 0.2) + (i >= 2)) * ~done
    done |= i > 1
"""
SOURCE = """
def step(w, carry, x):
    u, v, t, i, done = carry
    a, b = u, v
    {}
    return (u, v, t, i + 1, done), a * b
"""
XS = np.random.default_rng(0).normal(size=(4, 3))
WS = np.array([0.7, -0.4])


def python_scan(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step([np.array(part)[()] for part in carry], x.copy())
        ys.append(y)
    return carry, np.stack(ys)


def as_a_while_loop(step, carry, xs):
    def body(state):
        carry, ys = state
        i = carry[3]
        carry, ys[i] = step(carry, mg.take(xs, i, axis=0).copy())
        return carry, ys

    return mg.while_loop(lambda s: s[0][3] < len(xs), body, (carry, np.zeros((4, 2, 3))), 4)


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 5)
@given(
    st.lists(st.sampled_from(LINES.split("\n    ")[1:]), min_size=2, max_size=7),
    st.sampled_from([mg.scan, as_a_while_loop]),
)
@example(["u += np.sin(u * w)"] * 2 + ["a[1] += b", "v[::-1] += u[1]"], mg.scan)
def test_a_random_body_is_the_same_function_however_it_runs(lines, loop):
    if loop is as_a_while_loop:  # whose x is no carry, and so stays plain
        lines = [line for line in lines if not line.endswith(("*= w", "= x"))] or ["pass"]
    names = {"np": np}
    exec(SOURCE.format("\n    ".join(line.strip() for line in lines)), names)

    def loss(w, loop=loop):
        zero = 0j if loop is python_scan else 0.0
        first = np.linspace(zero, 1, 6).reshape(2, 3), np.arange(3) + zero, zero, 0, False
        (u, v, t, *_), ys = loop(lambda carry, x: names["step"](w, carry, x), first, XS + zero)
        return np.sin(ys).sum() + (u * XS[:2]).sum() + v @ XS[2] + t + 0 * w

    # A tiny imaginary step gives the slope however fast the loss varies, as no difference does.
    exact = np.array([loss(w + 1e-30j, python_scan) for w in WS])
    values, slopes = exact.real, exact.imag * 1e30
    for function, w, expected in [
        (loss, WS[0], values[0]),
        (mg.grad(loss), WS[0], slopes[0]),
        (mg.vmap(loss), WS, values),
        (mg.vmap(mg.grad(loss)), WS, slopes),
    ]:
        compiled = mg.jit(function)
        results = [function(w), *(compiled(w) for _ in range(3))]
        assert "unrolled" not in compiled.explain()
        for result in results:
            np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-8)
