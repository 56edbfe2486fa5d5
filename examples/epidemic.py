"""Fit an epidemic model to daily counts, by differentiating through its ODE solver.

In the SIR model the susceptible fall ill at the rate `contact * S * I`, and the ill recover at the
rate `recovery * I`. The counts are simulated, so the fitted rates can be held against the true.
"""

import argparse
import time

import numpy as np

import minigrad as mg
from minigrad import Value, optim

PEOPLE, DAYS, STEPS_A_DAY = 10_000, 100, 10
TRUE = {"contact": 0.35, "recovery": 0.1, "first cases": 5.0}


def ill_by_day(contact, recovery, first_cases):
    """How many are ill at the end of each day, by the Runge-Kutta method."""
    dt = 1 / STEPS_A_DAY

    def slope(state):
        susceptible, ill = state
        infections = contact * susceptible * ill / PEOPLE
        return np.stack([-infections, infections - recovery * ill])

    def step(state, _):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    def day(state, _):
        state, _ = mg.scan(step, state, length=STEPS_A_DAY)
        return state, state[1]

    return mg.scan(day, np.stack([PEOPLE - first_cases, first_cases]), length=DAYS)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for fewer steps")
    epochs = 3000 if parser.parse_args().quick else 10_000

    counts = np.random.default_rng(0).poisson(ill_by_day(*TRUE.values()))
    logs = Value(np.log([0.6, 0.3, 1.0]))  # logarithms keep all three positive

    def loss():
        expected = ill_by_day(*np.exp(logs))
        return (expected - counts * np.log(expected)).mean()  # Poisson's, less a constant

    start = time.perf_counter()
    result = mg.fit(loss, optim.Adam([logs], lr=0.02), epochs=epochs, jit=True)
    spent = time.perf_counter() - start
    print(f"{len(result.losses):,} gradients of {DAYS * STEPS_A_DAY:,} steps each in {spent:.1f} s")
    print("             fitted    true")
    for (name, true), fitted in zip(TRUE.items(), np.exp(logs.data)):
        print(f"{name:11} {fitted:7.3f} {true:7.3f}")


if __name__ == "__main__":
    main()
