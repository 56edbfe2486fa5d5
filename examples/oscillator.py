"""Solve a damped oscillator with a physics-informed net, which never sees the answer.

The equation is u'' + 2 DAMPING u' + FREQUENCY² u = 0, from u(0) = 1 and u'(0) = 0. The loss is
how far the net's own derivatives are from obeying it. Training differentiates that loss in turn,
so a step takes third derivatives, and the whole step is compiled.
"""

import argparse
import time

import numpy as np

import minigrad as mg
from minigrad import Value, nn, optim

DAMPING, FREQUENCY, DURATION = 0.5, 4.0, 3.0


def exact(t):
    ringing = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(ringing * t) + DAMPING / ringing * np.sin(ringing * t))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for fewer steps")
    steps = 3000 if parser.parse_args().quick else 20_000

    mg.seed(0)
    net = nn.MLP([1, 32, 32, 1], activation=mg.tanh)
    optimizer = optim.Adam(net.parameters(), lr=0.01)

    def position(t):
        # Whatever the net gives, this starts at 1 with a slope of 0.
        return 1 + mg.tanh(2 * t) ** 2 * net(2 * t - DURATION)

    @mg.jit
    def step(times):
        t = Value(times)
        u = position(t)
        # Each u depends only on its own t, so the gradient of their sum holds all the slopes.
        velocity = mg.gradients(u.sum(), t, create_graph=True)
        acceleration = mg.gradients(velocity.sum(), t, create_graph=True)
        loss = ((acceleration + 2 * DAMPING * velocity + FREQUENCY**2 * u) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    times = np.linspace(0, DURATION, 64, dtype=np.float32)[:, None]
    start = time.perf_counter()
    for done in range(1, steps + 1):
        optimizer.lr = 0.01 * 0.01 ** (done / steps)
        loss = step(times)
        if done % (steps // 5) == 0:
            print(f"step {done:6}  loss {loss:.2e}")
    print(f"{time.perf_counter() - start:.1f} s, compiling included\n")

    grid = np.linspace(0, DURATION, 301)[:, None]
    found, wanted = position(grid).data, exact(grid)
    print("    t      net    exact")
    for t, u, truth in np.hstack([grid, found, wanted])[::50]:
        print(f"{t:5.1f} {u:8.4f} {truth:8.4f}")
    print(f"largest error {np.abs(found - wanted).max():.1e}")


if __name__ == "__main__":
    main()
