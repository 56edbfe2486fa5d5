"""Runs random programs with every array, the arena too, against a protected page.

A stray read or write kills the process, so the tests run this file as a command.
"""

import contextlib
import ctypes
import functools
import math
import mmap
import sys

import numpy as np

from minigrad.compiler import program as programs
from minigrad.compiler.native import machine, threads
from minigrad.compiler.passes import splitting, windows
from tests.compiler.convolutions import random_case, random_net, random_three_by_three
from tests.compiler.native import run, runnable_targets
from tests.compiler.programs import Looped, Program, packed_products


def fenced(shape, dtype, at_end):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inside = size + -size % mmap.PAGESIZE
    memory = mmap.mmap(-1, inside + 2 * mmap.PAGESIZE)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    for page in (start, start + mmap.PAGESIZE + inside):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0)
            == 0
        )
    return np.ndarray(shape, dtype, memory, mmap.PAGESIZE + (inside - size) * at_end)


def main(count):
    windows.WINOGRAD_SHARE, splitting.MIN_CYCLES_A_PART = math.inf, 10
    for target in runnable_targets().values():
        machine.host = lambda target=target: target
        for seed in range(count):
            threads.thread_count = lambda seed=seed: 1 + seed // 2 % 3
            program = Program(seed, [np.float32, np.float64][seed % 2], awkward=True)
            for at_end in (False, True):
                allocate = programs.aligned_empty = functools.partial(fenced, at_end=at_end)
                run(
                    program, *program.inputs, allocate=allocate
                )  # every result is an array of its own
                run(lambda *x, p=program: p(*x)[-1:], *program.inputs, allocate=allocate)
                if seed % 2 == 0:
                    looped = Looped(seed, [np.float32, np.float64][seed // 2 % 2])
                    with contextlib.suppress(TypeError):  # for a loop that `jit` would unroll
                        run(looped, *looped.inputs, allocate=allocate)
                if seed % 5 == 1:
                    products, arrays = packed_products(seed)
                    run(products, *arrays, allocate=allocate, steady=True)
                if seed % 5 == 0:
                    maker = [random_three_by_three, random_case, random_net][seed // 5 % 3]
                    convolution, arrays = maker(seed // 15)
                    run(convolution, *arrays, allocate=allocate)
    print("no stray access")


if __name__ == "__main__":
    main(int(sys.argv[1]))
