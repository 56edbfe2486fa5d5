"""Prints how resident memory grows: `python -m tests.jit.growth STEPS FUNCTIONS`."""

import gc
import mmap
import sys
from pathlib import Path

import numpy as np

import minigrad as mg


def growth(action, warm_up, count):
    def megabytes_after(numbers):
        for number in numbers:
            action(number)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6

    before = megabytes_after(range(warm_up))
    return megabytes_after(range(warm_up, warm_up + count)) - before


def compile_and_drop(number):
    function = mg.jit(lambda x: np.tanh(x).sum())
    for _ in range(2):
        function(np.ones(1000 + number))


def main(steps, functions):
    model, x = mg.nn.MLP([4, 8, 1]), np.ones((8, 4), np.float32)
    optimizer = mg.optim.Adam(model.parameters())

    @mg.jit
    def step(x):
        loss = (model(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    print(f"{growth(lambda _: step(x), 100, steps):.2f} MB over {steps} steps")
    print(f"{growth(compile_and_drop, 60, functions):.2f} MB over {functions} functions")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
