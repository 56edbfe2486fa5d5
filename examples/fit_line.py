"""Fit a line to twenty homes by gradient descent, with six optimizers, and with no learning rate.

The data is from the Boston housing study (Harrison and Rubinfeld, 1978): x is `lstat`, the
percentage of a district's people of lower status, and y is `medv`, its median home value in
thousands of dollars.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import Value, optim

# fmt: off
X = np.array([9.04, 3.53, 18.07, 5.52, 17.27, 11.97, 18.33, 24.16, 12.87, 14.33,
              17.92, 17.1, 36.98, 12.34, 11.74, 11.66, 17.58, 30.62, 2.97, 18.13])
Y = np.array([23.6, 32.4, 13.6, 22.8, 16.1, 20.0, 17.8, 14.0, 19.6, 16.8,
              21.5, 18.9, 7.0, 21.2, 18.5, 29.8, 18.8, 10.2, 50.0, 14.1])
# fmt: on


def fit_intercept():
    intercept = Value(50.0)

    def ssr(x, y):
        return ((y - (-1.2 * x + intercept)) ** 2).sum()

    result = mg.fit(ssr, optim.GD([intercept], lr=0.001), data=(X, Y), epochs=2000, tol=1e-6)
    print("The intercept alone, with the slope held at -1.2")
    print(f"  intercept {intercept:.4f}, SSR {result.losses[-1]:.2f}: {result.reason}\n")


def fit_both():
    slope, intercept = Value(3.3), Value(13.0)

    def ssr(x, y):
        return ((y - (slope * x + intercept)) ** 2).sum()

    optimizer = optim.GD([slope, intercept], lr=0.0001)
    print("Slope and intercept, which on raw data take many small steps")
    mg.fit(ssr, optimizer, data=(X, Y), epochs=2000)
    print(f"  after  2,000 epochs: {line(slope, intercept)}")
    result = mg.fit(ssr, optimizer, data=(X, Y), epochs=100_000, step_tol=1e-10)
    print(f"  after {2000 + result.epochs:6,} epochs: {line(slope, intercept)}\n")


def line(slope, intercept):
    ssr = ((Y - (slope * X + intercept)) ** 2).sum()
    return f"slope {slope:.4f}, intercept {intercept:.4f}, SSR {ssr:.2f}"


def fit_standardised(kind, lr, batch_size, epochs):
    """The slope and intercept in the data's own units, from a fit to standardised data."""
    slope, intercept = Value(1.0), Value(1.0)

    def mse(x, y):
        return ((y - (slope * x + intercept)) ** 2).mean()

    data = (X - X.mean()) / X.std(), (Y - Y.mean()) / Y.std()
    optimizer = kind([slope, intercept], lr=lr)
    mg.fit(mse, optimizer, data=data, epochs=epochs, batch_size=batch_size, seed=0)
    real_slope = slope.item() * Y.std() / X.std()
    return real_slope, Y.mean() + intercept.item() * Y.std() - real_slope * X.mean()


def compare_optimizers(epochs):
    print(f"Six optimizers on standardised data, for {epochs} epochs")
    print(f"  {'':14}{'rate':>6}{'batch':>7}{'slope':>9}{'intercept':>11}{'SSR':>9}")

    def show(name, lr, batch_size, slope, intercept):
        ssr = ((Y - (slope * X + intercept)) ** 2).sum()
        print(f"  {name:14}{lr:>6}{batch_size:>7}{slope:9.4f}{intercept:11.4f}{ssr:9.2f}")

    for kind, lr, batch_size in [
        (optim.GD, 0.1, 20),
        (optim.SGD, 0.002, 1),
        (optim.MiniBatchGD, 0.01, 5),
        (optim.Momentum, 0.02, 20),
        (optim.RMSprop, 0.01, 20),
        (optim.Adam, 0.05, 20),
    ]:
        slope, intercept = fit_standardised(kind, lr, batch_size, epochs)
        show(kind.__name__, lr, batch_size, slope, intercept)


def fit_with_no_rate():
    slope, intercept = Value(3.3), Value(13.0)

    def ssr(x, y):
        return ((y - (slope * x + intercept)) ** 2).sum()

    result = mg.fit(ssr, optim.LBFGS([slope, intercept]), data=(X, Y))
    print(f"\nLBFGS on the raw data, with no rate, in {result.epochs} epochs: {result.reason}")
    print(f"  LBFGS:         {line(slope, intercept)}")
    print(f"  least squares: {line(*np.polyfit(X, Y, 1))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="compare for fewer epochs")
    quick = parser.parse_args().quick
    fit_intercept()
    fit_both()
    compare_optimizers(epochs=50 if quick else 500)
    fit_with_no_rate()
