"""Least-squares problems of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981), from their formulas.

Each gives its residuals, and is listed with its standard start. The data are the paper's.
"""

import numpy as np

PROBLEMS = {}


def starts_at(*start):
    def listed(residuals):
        PROBLEMS[residuals.__name__] = residuals, np.array(start, float)
        return residuals

    return listed


def joined(*parts):
    return np.concatenate([np.reshape(part, -1) for part in parts])


def upto(count):
    return np.arange(1.0, count + 1)


@starts_at(-1.2, 1)
def rosenbrock(x):
    return joined(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2])


@starts_at(0.5, -2)
def freudenstein_roth(x):
    a, b = x
    return joined(-13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b)


@starts_at(0, 1)
def powell_badly_scaled(x):
    return joined(1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001)


@starts_at(1, 1)
def brown_badly_scaled(x):
    return joined(x - [1e6, 2e-6], x[0] * x[1] - 2)


@starts_at(1, 1)
def beale(x):
    return [1.5, 2.25, 2.625] - x[0] * (1 - np.stack([x[1], x[1] ** 2, x[1] ** 3]))


@starts_at(0.3, 0.4)
def jennrich_sampson(x):
    return 2 + 2 * upto(10) - np.exp(upto(10) * x[0]) - np.exp(upto(10) * x[1])


@starts_at(-1, 0, 0)
def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return joined(10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2])


@starts_at(1, 1, 1)
def bard(x):
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    u = upto(15)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


@starts_at(0.4, 1, 0)
def gaussian(x):
    half = np.array([9, 44, 175, 540, 1295, 2420, 3521, 3989]) / 1e4
    return x[0] * np.exp(-x[1] * ((8 - upto(15)) / 2 - x[2]) ** 2 / 2) - [*half, *half[-2::-1]]


@starts_at(0.02, 4000, 250)
def meyer(x):
    y = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744]
    y += [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]
    return x[0] * np.exp(x[1] / (45 + 5 * upto(16) + x[2])) - y


@starts_at(5, 2.5, 0.15)
def gulf(x):
    t = upto(10) / 100
    return np.exp(-(abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


@starts_at(0, 10, 20)
def box(x):
    t = upto(10) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


@starts_at(3, -1, 0, 1)
def powell_singular(x):
    a, b, c, d = (x[i::4] for i in range(4))
    return joined(a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2)


@starts_at(-3, -1, -3, -1)
def wood(x):
    a, b, c, d = x
    pairs = 10 * (b - a * a), 1 - a, 90**0.5 * (d - c * c), 1 - c
    return joined(*pairs, 10**0.5 * (b + d - 2), (b - d) / 10**0.5)


@starts_at(0.25, 0.39, 0.415, 0.39)
def kowalik_osborne(x):
    y = np.array([1957, 1947, 1735, 1600, 844, 627, 456, 342, 323, 235, 246]) / 1e4
    u = np.array([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625])
    return y - x[0] * (u * u + u * x[1]) / (u * u + u * x[2] + x[3])


@starts_at(25, 5, -5, -1)
def brown_dennis(x):
    t = upto(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


@starts_at(1, 2, 1, 1, 1, 1)
def biggs(x):
    t = upto(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y


@starts_at(*[0] * 9)
def watson(x):
    powers = (upto(29) / 29)[:, None] ** np.arange(9)
    fits = powers[:, :-1] @ (upto(8) * x[1:]) - (powers @ x) ** 2 - 1
    return joined(fits, x[0], x[1] - x[0] ** 2 - 1)


@starts_at(*[-1.2, 1] * 10)
def extended_rosenbrock(x):
    return rosenbrock(x)


@starts_at(*[3, -1, 0, 1] * 3)
def extended_powell(x):
    return powell_singular(x)


@starts_at(*upto(10))
def penalty_one(x):
    return joined(1e-5**0.5 * (x - 1), (x * x).sum() - 0.25)


@starts_at(*[0.5] * 10)
def penalty_two(x):
    grown, y = np.exp(x / 10), np.exp(upto(10) / 10)
    middle = joined(grown[1:] + grown[:-1] - y[1:] - y[:-1], grown[1:] - np.exp(-0.1))
    return joined(x[0] - 0.2, 1e-5**0.5 * middle, upto(10)[::-1] @ (x * x) - 1)


@starts_at(*(1 - upto(10) / 10))
def variably_dimensioned(x):
    total = upto(10) @ (x - 1)
    return joined(x - 1, total, total**2)


@starts_at(*[0.1] * 10)
def trigonometric(x):
    return 10 - np.cos(x).sum() + upto(10) * (1 - np.cos(x)) - np.sin(x)


@starts_at(*[0.5] * 10)
def brown_almost_linear(x):
    return joined(x[:-1] + x.sum() - 11, x.prod() - 1)


@starts_at(*(upto(10) / 11 * (upto(10) / 11 - 1)))
def boundary_value(x):
    step, padded = 1 / (len(x) + 1), joined(0.0, x, 0.0)
    return 2 * x - padded[:-2] - padded[2:] + step**2 * (x + upto(len(x)) * step + 1) ** 3 / 2


@starts_at(*(upto(10) / 11 * (upto(10) / 11 - 1)))
def integral_equation(x):
    t = upto(10) / 11
    kernel = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + kernel @ (x + t + 1) ** 3 / 22


@starts_at(*[-1] * 10)
def broyden_tridiagonal(x):
    padded = joined(0.0, x, 0.0)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


@starts_at(*[-1] * 10)
def broyden_banded(x):
    band = np.tri(10, k=1) - np.tri(10, k=-6) - np.eye(10)
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


@starts_at(*[1] * 5)
def linear_full_rank(x):
    return joined(x, np.zeros(5)) - x.sum() / 5 - 1


@starts_at(*[1] * 5)
def linear_rank_one(x):
    return upto(10) * (upto(5) @ x) - 1


@starts_at(*[1] * 5)
def linear_with_zero_columns(x):
    return joined(-1.0, upto(8) * (upto(4)[1:] @ x[1:-1]) - 1, -1.0)


@starts_at(*(upto(8) / 9))
def chebyquad(x):
    terms = [1 + 0 * x, 2 * x - 1]
    for _ in range(7):
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    integrals = [0 if i % 2 else 1 / (1 - i * i) for i in range(1, 9)]
    return np.stack([term.mean() for term in terms[1:]]) - integrals
