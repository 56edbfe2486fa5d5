"""Fit a Randles circuit to an impedance spectrum.

The circuit is written with complex numbers, as on paper. Its parameters and the loss are real.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import Value, optim

TRUTH = {"electrolyte": 20.0, "transfer": 250.0, "capacity": 4e-5, "exponent": 0.85, "warburg": 60}
NOISE = 0.01  # as a share of each reading's size


def impedance(p, omega):
    """The electrolyte, in series with a double layer that is in parallel with the reaction."""
    electrolyte, transfer, capacity, exponent, warburg = p
    reaction = transfer + warburg * np.sqrt(2 / (1j * omega))
    double_layer = capacity * (1j * omega) ** exponent  # an admittance
    return electrolyte + 1 / (1 / reaction + double_layer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="measure at fewer frequencies")
    count = 30 if parser.parse_args().quick else 120

    rng = np.random.default_rng(0)
    omega = 2 * np.pi * np.logspace(-2, 5, count)
    clean = impedance(list(TRUTH.values()), omega)
    readings = clean + NOISE * abs(clean) * (rng.normal(size=count) + 1j * rng.normal(size=count))

    def misfit(logarithms):  # fitting the logarithms keeps every parameter positive
        return np.sum(abs((impedance(np.exp(logarithms), omega) - readings) / readings) ** 2)

    logarithms = Value(np.log([10, 100, 1e-5, 1, 10]))
    result = mg.fit(lambda: misfit(logarithms), optim.LBFGS([logarithms]))
    assert result.converged

    # Each reading counts twice, by its real and its imaginary part.
    best = logarithms.data
    covariance = (
        2 * misfit(best) / (2 * count - len(best)) * np.linalg.inv(mg.hessian(misfit)(best))
    )
    errors = np.exp(best) * np.sqrt(np.diag(covariance))
    print(f"{'':12} {'true':>10} {'fitted':>10} {'std error':>10}")
    for (name, true), value, error in zip(TRUTH.items(), np.exp(best), errors):
        print(f"{name:12} {true:10.4g} {value:10.4g} {error:10.2g}")


if __name__ == "__main__":
    main()
