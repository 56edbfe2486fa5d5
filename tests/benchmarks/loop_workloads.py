"""Loops, batches and small algebra, each written once for minigrad and for JAX.

A workload takes the library, its NumPy, a random generator and a function that varies a size.
It gives a function to compile, and that function's arguments.
"""

import numpy as np


def ode(lib, xp, rng, sized):
    """Lotka-Volterra by RK4."""
    steps = sized(2000)
    dt = 10 / steps

    def loss(p, data):
        def slope(z):
            x, y = z[0], z[1]
            return xp.stack([p[0] * x - p[1] * x * y, p[2] * x * y - p[3] * y])

        def step(z, _):
            k1 = slope(z)
            k2 = slope(z + dt / 2 * k1)
            k3 = slope(z + dt / 2 * k2)
            k4 = slope(z + dt * k3)
            z = z + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return z, z

        return xp.mean((lib.scan(step, np.ones(2), None, length=steps)[1] - data) ** 2)

    return lib.grad(loss), (np.array([1.5, 1.0, 1.0, 3.0]), rng.uniform(1, 3, (steps, 2)))


def garch(lib, xp, rng, sized):
    def loss(p, returns):
        def step(variance, r):
            return p[0] + p[1] * r * r + p[2] * variance, xp.log(variance) + r * r / variance

        return xp.sum(lib.scan(step, xp.var(returns), returns)[1]) / 2

    return lib.value_and_grad(loss), (np.array([0.1, 0.1, 0.8]), rng.normal(size=sized(5000)))


def kalman(lib, xp, rng, sized):
    seen = np.eye(2, 4)

    def loss(p, measurements):
        move = p["move"]
        noise, error = xp.exp(p["noise"]) * np.eye(4), xp.exp(p["error"]) * np.eye(2)

        def step(state, y):
            mean, spread = move @ state[0], move @ state[1] @ move.T + noise
            surprise, total = y - seen @ mean, seen @ spread @ seen.T + error
            gain = xp.linalg.solve(total, seen @ spread).T
            cost = surprise @ xp.linalg.solve(total, surprise) + xp.linalg.slogdet(total)[1]
            return (mean + gain @ surprise, spread - gain @ seen @ spread), cost

        return xp.sum(lib.scan(step, (np.zeros(4), np.eye(4)), measurements)[1]) / 2

    p = {"move": 0.9 * np.eye(4) + 0.1 * np.eye(4, k=2), "noise": np.zeros(4), "error": np.zeros(2)}
    return lib.value_and_grad(loss), (p, rng.normal(size=(sized(1000), 2)))


def hmm(lib, xp, rng, sized):
    """The forward algorithm, in logarithms."""

    def logsumexp(x, axis):
        if xp is np:
            return lib.logsumexp(x, axis=axis)
        return lib.nn.logsumexp(x, axis=axis)

    def loss(p, data):
        moves = p["moves"] - logsumexp(p["moves"], 1)[:, None]

        def step(belief, y):
            return logsumexp(belief[:, None] + moves, 0) - (y - p["means"]) ** 2 / 2, None

        return -logsumexp(lib.scan(step, np.full(6, -np.log(6)), data)[0], 0)

    p = {"moves": rng.normal(size=(6, 6)), "means": np.linspace(-2, 2, 6)}
    return lib.value_and_grad(loss), (p, rng.normal(size=sized(2000)))


def leapfrog(lib, xp, rng, sized):
    """A path of Hamiltonian Monte Carlo for eight schools."""
    effects, errors, steps = 10 * rng.normal(size=8), rng.uniform(9, 18, 8), sized(50)

    def energy(q):
        mean, scale, z = q[0], xp.exp(q[1]), q[2:]
        misfit = (effects - mean - scale * z) / errors
        return (xp.sum(misfit**2) + xp.sum(z**2) + (mean / 5) ** 2 + q[1] ** 2) / 2

    def path(q, p):
        def step(state, _):
            q, p, slope = state
            p = p - 0.025 * slope
            q = q + 0.05 * p
            slope = lib.grad(energy)(q)
            return (q, p - 0.025 * slope, slope), None

        return lib.scan(step, (q, p, lib.grad(energy)(q)), None, length=steps)[0][:2]

    return path, (rng.normal(size=10), rng.normal(size=10))


def _weights(rng, *shapes):
    return [(rng.normal(size=shape) / shape[-2] ** 0.5).astype(np.float32) for shape in shapes]


def rnn(lib, xp, rng, sized):
    """A gated cell."""
    width, rows = 32, 8

    def loss(p, xs):
        def step(h, x):
            gate = 1 / (1 + xp.exp(-(x @ p[0] + h @ p[1])))
            h = h + gate * (xp.tanh(x @ p[2] + h @ p[3]) - h)
            return h, h

        return xp.mean(lib.scan(step, np.zeros((rows, width), np.float32), xs)[1] ** 2)

    p = _weights(rng, *[(8, width), (width, width)] * 2)
    return lib.grad(loss), (p, rng.normal(size=(sized(300), rows, 8)).astype(np.float32))


def _mlp_loss(xp):
    def loss(p, x, y):
        return xp.mean((xp.tanh(xp.tanh(x @ p[0]) @ p[1]) @ p[2] - y) ** 2)

    return loss


def per_row(lib, xp, rng, sized):
    """The mean of each row's gradient, clipped to length 1."""

    def clipped(p, x, y):
        grads = lib.grad(_mlp_loss(xp))(p, x, y)
        length = xp.sqrt(sum(xp.sum(g * g) for g in grads))
        return [g / xp.maximum(length, 1) for g in grads]

    def mean(p, x, y):
        return [xp.mean(g, axis=0) for g in lib.vmap(clipped, (None, 0, 0))(p, x, y)]

    rows = sized(64)
    x, y = (rng.normal(size=(rows, n)).astype(np.float32) for n in (16, 4))
    return mean, (_weights(rng, (16, 32), (32, 32), (32, 4)), x, y)


def many_fits(lib, xp, rng, sized):
    """Gradient descent on each of many decay curves."""
    t = np.linspace(0, 2, 20)

    def fit(p, y):
        slope = lib.grad(lambda p: xp.mean((p[0] * xp.exp(-p[1] * t) + p[2] - y) ** 2))
        return lib.scan(lambda p, _: (p - 0.1 * slope(p), None), p, None, length=20)[0]

    curves = sized(1000)
    data = rng.uniform(1, 2, (curves, 1)) * np.exp(-rng.uniform(0.5, 2, (curves, 1)) * t)
    return lib.vmap(fit), (np.ones((curves, 3)), data)


def ensemble(lib, xp, rng, sized):
    nets = sized(32)
    x, y = (rng.normal(size=(32, 2)).astype(np.float32) for _ in range(2))
    p = _weights(rng, (nets, 2, 16), (nets, 16, 16), (nets, 16, 2))
    return lib.vmap(lib.grad(_mlp_loss(xp)), (0, None, None)), (p, x, y)


def gp(lib, xp, rng, sized, points=300):
    """A Gaussian process's likelihood."""
    points = sized(points)

    def loss(p, x, y):
        k = xp.exp(p[0] - (x[:, None] - x[None, :]) ** 2 / xp.exp(p[1]))
        root = xp.linalg.cholesky(k + xp.exp(p[2]) * np.eye(points))
        white = xp.linalg.solve(root, y)
        return white @ white / 2 + xp.sum(xp.log(xp.diagonal(root)))

    x = rng.uniform(0, 5, points)
    return lib.value_and_grad(loss), (np.array([0.0, 0.0, -2.0]), x, np.sin(x))


# Each with the target for JAX's time over ours.
WORKLOADS = {
    "ode": (ode, 25),
    "garch": (garch, 2),
    "kalman": (kalman, 10),
    "hmm": (hmm, 3),
    "leapfrog": (leapfrog, 3),
    "rnn": (rnn, 4),
    "per-row": (per_row, 3),
    "many-fits": (many_fits, 3),
    "ensemble": (ensemble, 3),
    "gp-small": (lambda *given: gp(*given, points=30), 2),
    "gp": (gp, 1.3),
}
