"""Ordinary programs from many fields, each written once for minigrad and for JAX.

A program takes the library, its NumPy, a random generator and a size. It gives a loss, and that
loss's arguments, of which the first is differentiated.
"""

import numpy as np
from scipy import sparse

PROGRAMS = {}


def sizes(small, large, table=PROGRAMS):
    def register(program):
        table[program.__name__.replace("_", "-")] = program, (small, large)
        return program

    return register


@sizes(13, 400)
def lennard_jones(lib, xp, rng, n):
    def energy(x):
        r2 = xp.sum((x[:, None] - x[None]) ** 2, axis=-1) + np.eye(n)
        return 2 * xp.sum(r2**-6 - r2**-3)

    grid = np.stack(np.unravel_index(np.arange(n), (8, 8, 8)), axis=1)
    return energy, (1.1 * grid + 0.05 * rng.normal(size=(n, 3)),)


@sizes(3, 40)
def orbits(lib, xp, rng, n):
    def loss(v, x, masses):
        def step(state, _):
            x, v = state
            d = x[None] - x[:, None]
            pull = masses * (xp.sum(d * d, axis=-1) + 0.1) ** -1.5
            v = v + 0.01 * xp.sum(pull[..., None] * d, axis=1)
            return (x + 0.01 * v, v), None

        return xp.sum(lib.scan(step, (x, v), None, length=100)[0][0] ** 2)

    return loss, (rng.normal(size=(n, 3)), rng.normal(size=(n, 3)), rng.uniform(size=n) / n)


@sizes(200, 50_000)
def probit(lib, xp, rng, n):
    def loss(w, x, signs):
        return -xp.sum(lib.special.log_ndtr(signs * (x @ w)))

    return loss, (rng.normal(size=10) / 3, rng.normal(size=(n, 10)), rng.choice([-1.0, 1.0], n))


@sizes(200, 10_000)
def mixture(lib, xp, rng, n):
    """Gaussians with full covariances."""

    def loss(p, x):
        roots = xp.linalg.cholesky(p["a"] @ p["a"].mT + np.eye(6))
        z = lib.linalg.solve_triangular(roots, x.T - p["means"][..., None], lower=True)
        sizes = xp.sum(xp.log(xp.diagonal(roots, axis1=1, axis2=2)), axis=1)
        each = (lib.special.log_softmax(p["weights"]) - sizes)[:, None] - xp.sum(z * z, axis=1) / 2
        return -xp.sum(lib.special.logsumexp(each, axis=0))

    p = {"a": rng.normal(size=(4, 6, 6)), "means": rng.normal(size=(4, 6)), "weights": np.zeros(4)}
    return loss, (p, rng.normal(size=(n, 6)))


@sizes(25, 260)
def gaussian_process(lib, xp, rng, n):
    def loss(p, x, y):
        z = x / xp.exp(p[:2])
        k = xp.exp(p[2] - xp.sum((z[:, None] - z) ** 2, axis=-1) / 2) + xp.exp(p[3]) * np.eye(n)
        root = xp.linalg.cholesky(k)
        return y @ lib.linalg.cho_solve((root, True), y) / 2 + xp.sum(xp.log(xp.diag(root)))

    return loss, (np.array([0.0, 0, 0, -2]), rng.normal(size=(n, 2)), rng.normal(size=n))


@sizes(20, 500)
def markov_chain(lib, xp, rng, n):
    """A disease's four states, seen at uneven times."""

    def loss(p, gaps, seen):
        rates = xp.exp(p) * (1 - np.eye(4))
        rates = rates - xp.diag(xp.sum(rates, axis=1))

        def step(belief, row):
            belief = belief @ lib.linalg.expm(rates * row[0]) * row[1]
            return belief / xp.sum(belief), xp.log(xp.sum(belief))

        return -xp.sum(lib.scan(step, np.full(4, 0.25), (gaps, seen))[1])

    return loss, (rng.normal(size=(4, 4)) - 1, rng.exponential(size=n), rng.uniform(size=(n, 4)))


@sizes(4, 1000)
def alignment(lib, xp, rng, n):
    """Kabsch's distance between a molecule and each of its conformations."""

    def loss(x, others):
        x = x - xp.mean(x, axis=0)
        values = xp.linalg.svd(x.T @ others, compute_uv=False)
        return xp.mean(xp.sum(x * x) + xp.sum(others**2, axis=(1, 2)) - 2 * xp.sum(values, axis=1))

    return loss, (rng.normal(size=(20, 3)), rng.normal(size=(n, 20, 3)))


@sizes(5, 400)
def band_structure(lib, xp, rng, n):
    def loss(p, k, bands):
        h = p[0] + p[1] * xp.cos(k)[:, None, None] + p[2] * xp.cos(2 * k)[:, None, None]
        return xp.mean((xp.linalg.eigvalsh(h + h.mT) - bands) ** 2)

    return loss, (rng.normal(size=(3, 4, 4)), np.linspace(0, 3, n), rng.normal(size=(n, 4)))


@sizes(10, 300)
def subspace(lib, xp, rng, n):
    def loss(w, covariance):
        q = xp.linalg.qr(w)[0]
        return -xp.trace(q.T @ covariance @ q)

    return loss, (rng.normal(size=(n, 3 + n // 30)), np.cov(rng.normal(size=(n, 2 * n))))


@sizes(50, 5000)
def epidemic(lib, xp, rng, n):
    """An infection that spreads along a sparse network."""
    contacts = lib.sparse(sparse.random_array((n, n), density=6 / n, random_state=rng).tocsr())

    def loss(rates, start):
        def step(ill, _):
            ill = 0.9 * ill + (1 - ill) * (1 - xp.exp(-rates * (contacts @ ill)))
            return ill, xp.mean(ill)

        return xp.sum(lib.scan(step, start, None, length=50)[1] ** 2)

    return loss, (rng.uniform(0, 0.1, n), rng.uniform(0, 0.1, n))


@sizes(100, 50_000)
def black_scholes(lib, xp, rng, n):
    def loss(p, strikes, times, prices):
        m = xp.log(strikes)
        spread = (p[0] + p[1] * m + p[2] * m * m) * xp.sqrt(times)
        d = (0.02 * times - m) / spread + spread / 2
        owed = strikes * xp.exp(-0.02 * times) * lib.special.ndtr(d - spread)
        return xp.mean((lib.special.ndtr(d) - owed - prices) ** 2)

    return loss, (np.array([0.2, -0.1, 0.3]), *rng.uniform(0.7, 1.4, (2, n)), rng.uniform(size=n))


@sizes(300, 100_000)
def ratings(lib, xp, rng, n):
    """Matrix factorization."""

    def loss(p, users, items, stars):
        guesses = xp.sum(p[0][users] * p[1][items], axis=1)
        return xp.mean((guesses - stars) ** 2) + 0.01 * (xp.sum(p[0] ** 2) + xp.sum(p[1] ** 2))

    p = list(rng.normal(size=(2, n // 30, 16)))
    return loss, (p, *rng.integers(0, n // 30, (2, n)), rng.uniform(1, 5, n))


@sizes(100, 20_000)
def cox(lib, xp, rng, n):
    def loss(w, x, died):
        risk = x @ w
        return -xp.sum(died * (risk - xp.log(xp.cumsum(xp.exp(risk)))))

    return loss, (rng.normal(size=8) / 3, rng.normal(size=(n, 8)), rng.integers(0, 2, n) * 1.0)


@sizes(16, 512)
def denoising(lib, xp, rng, n):
    def loss(u, image):
        across, down = u[:-1, 1:] - u[:-1, :-1], u[1:, :-1] - u[:-1, :-1]
        return xp.sum((u - image) ** 2) + 0.2 * xp.sum(xp.sqrt(across**2 + down**2 + 1e-4))

    return loss, tuple(rng.uniform(size=(2, n, n)).astype("f4"))


@sizes(10, 200)
def sinkhorn(lib, xp, rng, n):
    def loss(x, y):
        cost = xp.sum((x[:, None] - y) ** 2, axis=-1) / 0.5

        def step(g, _):
            f = -lib.special.logsumexp(g - cost, axis=1)
            return -lib.special.logsumexp(f[:, None] - cost, axis=0), xp.mean(f)

        g, means = lib.scan(step, np.zeros(n), None, length=20)
        return xp.mean(g) + means[-1]

    return loss, tuple(rng.normal(size=(2, n, 2)))


@sizes(30, 600)
def tsne(lib, xp, rng, n):
    def loss(y, p):
        squares = xp.sum(y * y, axis=1)
        near = 1 / (1 + squares[:, None] + squares - 2 * y @ y.T)
        return xp.log(xp.sum(near) - n) - xp.sum(p * xp.log(near))

    return loss, (rng.normal(size=(n, 2)), rng.uniform(size=(n, n)) * 2 / n**2)


@sizes(30, 3000)
def item_response(lib, xp, rng, n):
    def loss(p, right):
        chance = 0.2 + 0.8 * lib.special.expit(p["slope"] * (p["skill"][:, None] - p["level"]))
        fit = xp.sum(right * xp.log(chance) + (1 - right) * xp.log1p(-chance))
        return xp.sum(p["skill"] ** 2) / 2 - fit

    p = {"skill": rng.normal(size=n), "level": rng.normal(size=40), "slope": np.ones(40)}
    return loss, (p, rng.integers(0, 2, (n, 40)) * 1.0)


@sizes(100, 20_000)
def beta_binomial(lib, xp, rng, n):
    def loss(p, x, wins, losses):
        mean, size = lib.special.expit(x @ p[1:]), xp.exp(p[0])
        a, b = mean * size, (1 - mean) * size
        return xp.sum(lib.special.betaln(a, b) - lib.special.betaln(a + wins, b + losses))

    return loss, (rng.normal(size=5) / 2, rng.normal(size=(n, 4)), *rng.poisson(2, (2, n)) * 1.0)


@sizes(32, 2000)
def waves(lib, xp, rng, n):
    """Seismic inversion along a line."""

    def loss(speeds, pulse, heard):
        def step(state, _):
            old, u = state
            new = 2 * u - old + speeds**2 * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1))
            return (u, new), new[n // 2 + 5]

        return xp.sum((lib.scan(step, (pulse, pulse), None, length=200)[1] - heard) ** 2)

    pulse = np.exp(-((np.arange(n) - n / 2) ** 2) / 9)
    return loss, (rng.uniform(0.4, 0.6, n), pulse, rng.normal(size=200))


@sizes(50, 30_000)
def bundle_adjustment(lib, xp, rng, n):
    def loss(p, cameras, points, pixels):
        camera, x = p[0][cameras], p[1][points]
        angle = xp.linalg.norm(camera[:, :3], axis=1, keepdims=True)
        axis, cos = camera[:, :3] / angle, xp.cos(angle)
        along = axis * xp.sum(axis * x, axis=1, keepdims=True) * (1 - cos)
        x = x * cos + xp.cross(axis, x) * xp.sin(angle) + along + camera[:, 3:]
        return xp.sum(xp.log1p(xp.sum((x[:, :2] / (x[:, 2:] + 20) - pixels) ** 2, axis=1)))

    p = [rng.normal(size=(10, 6)), rng.normal(size=(n // 5, 3))]
    return loss, (p, rng.integers(0, 10, n), rng.integers(0, n // 5, n), rng.normal(size=(n, 2)))


@sizes(100, 20_000)
def spectrum(lib, xp, rng, n):
    """Eight peaks, each part Gaussian and part Lorentzian, on a cubic."""

    def loss(p, x, y):
        z = (x[:, None] - p[0]) / p[1]
        peaks = p[2] * (p[3] * xp.exp(-(z**2) / 2) + (1 - p[3]) / (1 + z**2))
        return xp.mean((xp.sum(peaks, axis=1) + x[:, None] ** np.arange(4) @ p[4, :4] - y) ** 2)

    return loss, (rng.uniform(0.1, 1, (5, 8)), np.linspace(0, 1, n), rng.normal(size=n))


@sizes(10, 200)
def portfolio(lib, xp, rng, n):
    """The risk of the least risky portfolio, under a factor model."""

    def loss(p, returns):
        weights = xp.linalg.solve(p[0] @ p[0].T + xp.diag(xp.exp(p[1])), np.ones(n))
        return xp.std(returns @ (weights / xp.sum(weights)))

    return loss, ([rng.normal(size=(n, 4)), rng.normal(size=n)], rng.normal(size=(250, n)))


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
