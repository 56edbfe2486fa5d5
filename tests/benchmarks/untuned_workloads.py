"""Ten more programs, for which nothing in the compiler was tuned. Keep it so, or write others."""

import functools

import numpy as np

from . import program_workloads

UNTUNED = {}
sizes = functools.partial(program_workloads.sizes, table=UNTUNED)


@sizes(10, 2000)
def truss(lib, xp, rng, n):
    """The strain energy of bars between joints, under gravity."""

    def energy(x, ends, rest):
        lengths = xp.linalg.norm(x[ends[0]] - x[ends[1]], axis=1)
        return xp.sum((lengths - rest) ** 2 / rest) + 9.8 * xp.sum(x[:, 2])

    first = rng.integers(n, size=5 * n)
    ends = np.stack([first, (first + rng.integers(1, n, 5 * n)) % n])
    return energy, (rng.normal(size=(n, 3)), ends, rng.uniform(1, 2, 5 * n))


@sizes(100, 30_000)
def ordinal(lib, xp, rng, n):
    """Answers on a scale of five, by proportional odds."""

    def loss(p, x, answers):
        cuts = xp.concatenate([np.array([-30.0]), xp.cumsum(xp.exp(p[1])) - 2, np.array([30.0])])
        score, expit = x @ p[0], lib.special.expit
        return -xp.sum(xp.log(expit(cuts[answers + 1] - score) - expit(cuts[answers] - score)))

    p = [rng.normal(size=6) / 3, np.zeros(4)]
    return loss, (p, rng.normal(size=(n, 6)), rng.integers(5, size=n))


@sizes(2, 300)
def rainfall(lib, xp, rng, n):
    """A year of water in the soil and the ground, for each catchment."""

    def loss(p, rain, flows):
        def step(stores, fallen):
            soil, ground = stores
            through = fallen * xp.minimum(soil / (10 * p[0]), 1) ** (1 + p[1])
            out = p[2] * ground
            return (0.95 * soil + fallen - through, ground + through - out), out

        return xp.mean((lib.scan(step, (np.ones(n), np.ones(n)), rain)[1] - flows) ** 2)

    return loss, (rng.uniform(0.2, 0.8, (3, n)), *rng.exponential(size=(2, 365, n)))


@sizes(20, 400)
def hawkes(lib, xp, rng, n):
    """Events of which each makes later ones more likely."""

    def loss(p, times):
        gaps = times[:, None] - times
        pushes = xp.where(gaps > 0, p[1] * xp.exp(-p[2] * xp.abs(gaps)), 0)
        expected = p[0] * n - p[1] / p[2] * xp.sum(xp.expm1(-p[2] * (n - times)))
        return expected - xp.sum(xp.log(p[0] + xp.sum(pushes, axis=1)))

    return loss, (rng.uniform(0.3, 1, 3), np.sort(rng.uniform(0, n, n)))


@sizes(10, 5000)
def lenses(lib, xp, rng, n):
    """Rays through six spherical surfaces, which should meet at a point."""

    def loss(p, heights):
        angles = xp.zeros_like(heights)
        for i, ratio in enumerate([1 / 1.5, 1.5] * 3):
            normals = xp.arcsin(heights * p[0, i])
            angles = xp.arcsin(ratio * xp.sin(angles + normals)) - normals
            heights = heights + p[1, i] * xp.tan(angles)
        return xp.var(heights)

    return loss, (rng.uniform(0.05, 0.2, (2, 6)), np.linspace(-1, 1, n))


@sizes(5, 100)
def bond_curve(lib, xp, rng, n):
    """Nelson and Siegel's curve of yields on each day, fitted to the prices of forty bonds."""
    years = np.arange(1, 61) / 2

    def loss(p, payments, prices):
        z = years / xp.exp(p[:, 3:])
        slope = -xp.expm1(-z) / z
        yields = p[:, :1] + p[:, 1:2] * slope + p[:, 2:3] * (slope - xp.exp(-z))
        return xp.mean((xp.exp(-yields * years) @ payments - prices) ** 2)

    return loss, (rng.uniform(0, 0.05, (n, 4)), rng.random((60, 40)), 20 * rng.random((n, 40)))


@sizes(4, 30)
def tensor_factors(lib, xp, rng, n):
    """A cube of counts as a sum of five outer products."""

    def loss(p, counts):
        rates = xp.einsum("ir,jr,kr->ijk", *(xp.exp(factor) for factor in p))
        return xp.sum(rates - counts * xp.log(rates))

    p = [rng.normal(size=(n, 5)) / 3 for _ in range(3)]
    return loss, (p, rng.poisson(5, (n, n, n)) * 1.0)


@sizes(10, 3000)
def phylogeny(lib, xp, rng, n):
    """Felsenstein's likelihood of sixteen sequences, on a balanced tree."""

    def loss(lengths, partials):
        while len(partials) > 1:
            count = len(partials)
            kept = xp.exp(-4 / 3 * lengths[count - 2 : 2 * count - 2, None, None])
            above = partials @ (kept * np.eye(4) + (1 - kept) / 4)
            partials = above[::2] * above[1::2]
        return -xp.sum(xp.log(xp.mean(partials[0], axis=1)))

    return loss, (rng.uniform(0.05, 0.5, 30), np.eye(4)[rng.integers(4, size=(16, n))])


@sizes(5, 120)
def power_flow(lib, xp, rng, n):
    """The mismatch of real and reactive power at each bus of a grid."""

    def loss(p, g, b, loads):
        gaps = p[1][:, None] - p[1]
        real = p[0] * ((g * xp.cos(gaps) + b * xp.sin(gaps)) @ p[0])
        reactive = p[0] * ((g * xp.sin(gaps) - b * xp.cos(gaps)) @ p[0])
        return xp.sum((xp.stack([real, reactive]) - loads) ** 2)

    return loss, (rng.uniform(0.9, 1.1, (2, n)), *rng.normal(size=(2, n, n)), rng.random((2, n)))


@sizes(8, 256)
def contrastive(lib, xp, rng, n):
    """Two views of each item should be nearer to each other than to any other item."""

    def loss(w, first, second):
        a, b = (x / xp.linalg.norm(x, axis=1, keepdims=True) for x in (first @ w, second @ w))
        scores = 10 * a @ b.T
        both = lib.special.logsumexp(scores, axis=0) + lib.special.logsumexp(scores, axis=1)
        return xp.mean(both / 2 - xp.diagonal(scores))

    return loss, (rng.standard_normal((48, 16), "f4"), *rng.standard_normal((2, n, 48), "f4"))
