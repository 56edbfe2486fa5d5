"""Ten more programs, for which nothing in the compiler was tuned. Keep it so, or write others."""

import functools

import numpy as np
from scipy import sparse

from . import program_workloads

UNTUNED = {}
sizes = functools.partial(program_workloads.sizes, table=UNTUNED)


@sizes(20, 10_000)
def rubber(lib, xp, rng, n):
    """The neo-Hookean energy of a mesh of tetrahedra."""

    def energy(u, corners, inverses):
        f = np.eye(3) + (u[corners[:, 1:]] - u[corners[:, :1]]).mT @ inverses
        swelling = xp.log(xp.linalg.det(f))
        return xp.sum(xp.sum(f * f, axis=(1, 2)) / 2 - swelling + 2 * swelling**2)

    u = 0.01 * rng.normal(size=(n // 4, 3))
    return energy, (u, rng.integers(0, len(u), (n, 4)), rng.normal(size=(n, 3, 3)))


@sizes(10, 1000)
def topics(lib, xp, rng, n):
    """The bound on the evidence for latent Dirichlet allocation."""

    def loss(p, counts):
        shares, special = xp.exp(p[0]), lib.special
        total = xp.sum(shares, axis=1, keepdims=True)
        logs = special.digamma(shares) - special.digamma(total)
        fit = xp.sum(counts * xp.log(xp.exp(logs) @ special.softmax(p[1], axis=1)))
        prior = xp.sum(special.gammaln(shares) + (0.5 - shares) * logs)
        return xp.sum(special.gammaln(total)) - prior - fit

    p = [rng.normal(size=(n, 8)), rng.normal(size=(8, 100))]
    return loss, (p, rng.poisson(1, (n, 100)) * 1.0)


@sizes(4, 2000)
def robot_arm(lib, xp, rng, n):
    """Smooth angles for six joints, which lead the hand along a path."""

    def loss(angles, lengths, path):
        headings = xp.cumsum(angles, axis=1)
        hand = xp.stack([xp.cos(headings) @ lengths, xp.sin(headings) @ lengths], axis=1)
        return xp.sum((hand - path) ** 2) + 0.1 * xp.sum(xp.diff(angles, axis=0) ** 2)

    return loss, (rng.normal(size=(n, 6)), rng.uniform(size=6), rng.normal(size=(n, 2)))


@sizes(100, 30_000)
def travel_choice(lib, xp, rng, n):
    """A multinomial logit over five ways to travel."""

    def loss(p, features, chosen):
        logs = lib.special.log_softmax(features @ p[0] + p[1], axis=1)
        return -xp.mean(logs[np.arange(n), chosen])

    p = [rng.normal(size=7), np.zeros(5)]
    return loss, (p, rng.normal(size=(n, 5, 7)), rng.integers(0, 5, n))


@sizes(2, 500)
def neurons(lib, xp, rng, n):
    """FitzHugh and Nagumo's model, for each cell of a population."""

    def loss(p, currents, recorded):
        def step(state, current):
            v, w = state
            dv, dw = v - v**3 / 3 - w + current + 0.1 * xp.mean(v), p[0] * (v + p[1] - p[2] * w)
            return (v + 0.1 * dv, w + 0.1 * dw), xp.mean(v)

        return xp.mean((lib.scan(step, (np.zeros(n), np.zeros(n)), currents)[1] - recorded) ** 2)

    return loss, (rng.uniform(0.1, 0.8, (3, n)), *rng.uniform(size=(2, 300)))


@sizes(40, 5000)
def graph_convolution(lib, xp, rng, n):
    links = lib.sparse(sparse.random_array((n, n), density=5 / n, random_state=rng).tocsr())

    def loss(p, x, labels):
        hidden = xp.maximum(links @ (x @ p[0]), 0)
        return -xp.sum(labels * lib.special.log_softmax(links @ (hidden @ p[1]), axis=1))

    p = [rng.normal(size=(32, 16)) / 6, rng.normal(size=(16, 7)) / 4]
    return loss, (p, rng.normal(size=(n, 32)), np.eye(7)[rng.integers(0, 7, n)])


@sizes(3, 30)
def regulator(lib, xp, rng, n):
    """The cost of the best linear control, by Riccati's recursion."""

    def loss(b, a):
        def step(p, _):
            gain = xp.linalg.solve(np.eye(2) + b.T @ p @ b, b.T @ p @ a)
            return np.eye(n) + a.T @ p @ (a - b @ gain), None

        return xp.trace(lib.scan(step, np.eye(n), None, length=40)[0])

    return loss, (rng.normal(size=(n, 2)), 0.7 * rng.normal(size=(n, n)) / n**0.5)


@sizes(100, 40_000)
def copula(lib, xp, rng, n):
    """Two Weibull lifetimes, joined by a Gaussian copula."""

    def loss(p, times):
        shapes, rho = xp.exp(p[:2, None]), xp.tanh(p[4])
        hazards = (times / xp.exp(p[2:4, None])) ** shapes
        z = lib.special.ndtri(-xp.expm1(-hazards))
        joint = (2 * rho * z[0] * z[1] - rho**2 * xp.sum(z * z, axis=0)) / (2 - 2 * rho**2)
        each = xp.log(shapes * hazards / times) - hazards
        return n * xp.log1p(-(rho**2)) / 2 - xp.sum(joint) - xp.sum(each)

    return loss, (rng.normal(size=5) / 10, rng.uniform(0.05, 3, (2, n)))


@sizes(8, 128)
def splatting(lib, xp, rng, n):
    """Forty coloured blobs, fitted to a picture."""
    grid = np.linspace(0, 1, n, dtype="f4")

    def loss(p, picture):
        x, y = grid[:, None, None] - p[0], grid[:, None] - p[1]
        weights = xp.exp(-9 * ((p[2] * x + p[3] * y) ** 2 + (p[4] * y) ** 2))
        return xp.mean(xp.abs(weights @ p[5:].T - picture))

    return loss, (rng.random((8, 40), "f4"), 9 * rng.random((n, n, 3), "f4"))


@sizes(20, 5000)
def earthquakes(lib, xp, rng, n):
    """Where each began, from its times of arrival at twelve stations on a sphere."""

    def loss(p, stations, arrivals):
        north, east = p[:, :1] - stations[0], p[:, 1:2] - stations[1]
        h = xp.sin(north / 2) ** 2 + xp.cos(p[:, :1]) * xp.cos(stations[0]) * xp.sin(east / 2) ** 2
        misses = p[:, 2:] + 2 * xp.arcsin(xp.sqrt(h)) - arrivals
        return xp.sum(xp.where(xp.abs(misses) < 1, misses**2 / 2, xp.abs(misses) - 0.5))

    return loss, (rng.uniform(-1, 1, (n, 3)), rng.uniform(-1, 1, (2, 12)), rng.random((n, 12)))
