"""Train a hundred tiny nets at once, and read their spread as a measure of doubt.

Each net starts from its own weights and sees its own resample of the data. `nn.stack` puts them in
one module, and `vmap` runs a loss that is written for one net on all of them.
"""

import argparse
import time

import numpy as np

import minigrad as mg
from minigrad import nn, optim

NETS, POINTS = 100, 40


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for fewer steps")
    epochs = 500 if parser.parse_args().quick else 3000

    mg.seed(0)
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (POINTS, 1)).astype(np.float32)
    y = np.sin(2 * x) + rng.normal(0, 0.1, x.shape).astype(np.float32)
    picks = rng.integers(POINTS, size=(NETS, POINTS))
    xs, ys = x[picks], y[picks]
    nets = nn.stack(nn.MLP([1, 16, 16, 1], activation=mg.tanh) for _ in range(NETS))

    def loss_of_one(net, x, y):
        return ((net(x) - y) ** 2).mean()

    def loss():
        # In a sum, each net's gradient is the one that it would have alone.
        return mg.vmap(loss_of_one)(nets, xs, ys).sum()

    start = time.perf_counter()
    optimizer = optim.Adam(nets.parameters(), lr=0.01)
    result = mg.fit(loss, optimizer, epochs=epochs, jit=True)
    print(f"{epochs} steps of {NETS} nets in {time.perf_counter() - start:.1f} s")
    print(f"mean loss {result.losses[-1] / NETS:.4f}; the data lies between -2 and 2\n")

    grid = np.linspace(-4, 4, 9)[:, None]
    predictions = mg.vmap(lambda net: net(grid))(nets).data
    print("    x    truth     mean   spread")
    for row in np.hstack([grid, np.sin(2 * grid), predictions.mean(0), predictions.std(0)]):
        print("{:5.1f} {:8.3f} {:8.3f} {:8.3f}".format(*row))


if __name__ == "__main__":
    main()
