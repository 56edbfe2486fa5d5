"""Fit a decaying wave to noisy readings, with standard errors.

The model is plain NumPy. LBFGS finds the best parameters, and the result gives their covariance.
"""

import argparse

import numpy as np

import minigrad as mg

TRUTH = {"amplitude": 2.5, "decay": 0.4, "frequency": 3.0, "phase": 0.6, "offset": -1.0}
NOISE = 0.1


def model(p, t):
    amplitude, decay, frequency, phase, offset = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase) + offset


def fit(t, readings):
    """The best parameters, and their covariance."""
    p = mg.Value([2.0, 0.5, 2.8, 0.0, 0.0])

    def ssr(t, readings):
        return np.sum((model(p, t) - readings) ** 2)

    result = mg.fit(ssr, mg.optim.LBFGS([p]), data=(t, readings))
    return p.data, result.covariance("squares")


def half_life(p):
    return np.log(2) / p[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="repeat the experiment fewer times")
    repeats = 20 if parser.parse_args().quick else 300

    rng = np.random.default_rng(0)
    t = np.linspace(0, 8, 200)
    clean = model(list(TRUTH.values()), t)
    fits = [fit(t, clean + rng.normal(0, NOISE, len(t))) for _ in range(repeats)]
    best, covariance = fits[0]

    # One fit's standard errors predict how far the fits of repeated experiments scatter.
    errors = np.sqrt(np.diag(covariance))
    scatter = np.std([p for p, _ in fits], axis=0, ddof=1)
    print(f"{'':10} {'true':>7} {'fitted':>8} {'std error':>10}  scatter of {repeats} fits")
    for (name, true), value, error, spread in zip(TRUTH.items(), best, errors, scatter):
        print(f"{name:10} {true:7.3f} {value:8.4f} {error:10.4f}  {spread:.4f}")

    # A gradient carries the errors through to anything computed from the parameters.
    value, slope = mg.value_and_grad(half_life)(best)
    print(f"\nhalf-life {value:.3f} +- {np.sqrt(slope @ covariance @ slope):.3f}")


if __name__ == "__main__":
    main()
