"""Check gradients derived by hand: a right one, one with a slip in it, and one at a kink."""

import argparse
import warnings

import numpy as np

import minigrad as mg

X = np.array([0.5, 2.0, 1.0])
Y = np.array([0.8, 1.0, 1.5])


def ssr(slope, intercept):
    return np.sum((Y - (slope * X + intercept)) ** 2)


def ssr_gradient(slope, intercept):
    residual = Y - (slope * X + intercept)
    return -2 * np.sum(X * residual), -2 * np.sum(residual)


def ssr_gradient_without_the_chain_rule(slope, intercept):
    residual = Y - (slope * X + intercept)
    return -2 * np.sum(residual), -2 * np.sum(residual)


def absolute_error(slope, intercept):
    return np.sum(np.abs(Y - (slope * X + intercept)))


def absolute_error_gradient(slope, intercept):
    signs = np.sign(Y - (slope * X + intercept))
    return -np.sum(X * signs), -np.sum(signs)


def check(title, loss, gradient, *point):
    print(title)
    print("  by hand: ", np.round(gradient(*point), 6))
    print("  autograd:", np.round(mg.grad(loss, argnums=(0, 1))(*point), 6))
    with warnings.catch_warnings(record=True, action="always", category=mg.KinkWarning) as kinks:
        try:
            mg.gradcheck(loss, *point, analytic=gradient)
        except mg.GradcheckError as error:
            print(f"  FAILED: {error}\n")
        else:
            print(f"  passed, but {kinks[0].message}\n" if kinks else "  passed\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="no effect: it is always quick")
    parser.parse_args()

    check("Squared error", ssr, ssr_gradient, 0.0, 0.0)
    check("Squared error, with x forgotten", ssr, ssr_gradient_without_the_chain_rule, 0.0, 0.0)
    title = "Absolute error, for a line that passes through a point"
    check(title, absolute_error, absolute_error_gradient, 0.5, 0.0)


if __name__ == "__main__":
    main()
