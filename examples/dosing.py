"""Fit a drug's absorption, clearance and volume to its levels in the blood.

The model is an ODE. Its standard errors come from the fit, and then from a bootstrap, in which
`vmap` makes all the fits at once.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import Value, optim
from minigrad.scipy.integrate import solve_ivp
from minigrad.scipy.optimize import minimize

TRUTH = {"absorption": 1.2, "clearance": 6.0, "volume": 30.0}  # per hour, litres an hour, litres
DOSE, NOISE = 500.0, 0.08  # in milligrams, and as a share of each reading
HOURS = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24])


def log_levels(logarithms):
    """Fitting the logarithms keeps every parameter positive."""
    absorption, clearance, volume = np.exp(logarithms)
    elimination = clearance / volume

    def slope(t, y):
        gut, blood = y
        return [-absorption * gut, absorption * gut - elimination * blood]

    amounts = solve_ivp(slope, (0, 24), [DOSE, 0], t_eval=HOURS, rtol=1e-8).y
    return np.log(amounts[1] / volume)


def misfit(logarithms, readings):
    return ((log_levels(logarithms) - readings) ** 2).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="draw fewer resamples")
    count = 50 if parser.parse_args().quick else 1000

    rng = np.random.default_rng(0)
    readings = log_levels(np.log(list(TRUTH.values()))) + NOISE * rng.normal(size=len(HOURS))
    logarithms = Value(np.log([2.0, 4.0, 20.0]))
    result = mg.fit(lambda: misfit(logarithms, readings), optim.LBFGS([logarithms]), jit=True)
    best, (errors,) = logarithms.data, result.errors("squares")

    # Residuals are smaller than the noise, as the fit has used up some of their freedom.
    fitted = log_levels(best)
    residuals = (readings - fitted) * np.sqrt(len(HOURS) / (len(HOURS) - len(best)))
    resamples = fitted + rng.choice(residuals, (count, len(HOURS)))
    refits = mg.jit(mg.vmap(lambda data: minimize(misfit, best, data)))(resamples)
    spreads = refits.x[refits.success].std(axis=0)

    print(f"{'':12} {'true':>8} {'fitted':>8} {'std error':>10} {'bootstrap':>10}")
    for (name, true), value, error, spread in zip(TRUTH.items(), np.exp(best), errors, spreads):
        print(f"{name:12} {true:8.3g} {value:8.3g} {value * error:10.2g} {value * spread:10.2g}")
    print(f"{refits.success.sum()} of {count} refits converged")


if __name__ == "__main__":
    main()
