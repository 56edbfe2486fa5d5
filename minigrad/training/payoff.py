"""What a step costs eagerly, and what compiling it would cost and save, judged by its graph."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import shape_of
from ..engine.graph import Result, outputs_first, written_out
from ..engine.value import Value

# Seconds, forward and backward together, on a core of about 3 GHz.
_AN_OP, _A_SCALAR_OP, _AN_ENTRY, _A_MULTIPLY = 22e-6, 2e-6, 3e-9, 1e-10
_A_PARAMETER, _AN_ENTRY_OF_ONE = 12e-6, 5e-9
SHARE_TO_RISK = 0.25  # of a run's eager time
SHARE_OF_A_TRACE = 1 / 3  # in compiling. It is all that is left once the kernels are loaded
MAX_PASTS = 1024


class Past(NamedTuple):
    """The fits that led to a model's numbers, by whatever optimizers and loss functions.

    A fit that starts from any other numbers has none, so its digits do not depend on them.
    """

    steps: int = 0
    fits: int = 0

    @staticmethod
    def of(params: list[Value], shapes: Any) -> "Past":
        return _pasts.pop(_key(params, shapes), Past())

    def extend(self, params: list[Value], shapes: Any, steps: int) -> None:
        _pasts[_key(params, shapes)] = Past(self.steps + steps, self.fits + 1)
        for oldest in list(_pasts)[:-MAX_PASTS]:
            _pasts.pop(oldest, None)


_pasts: dict[Any, Past] = {}


def _key(params: list[Value], shapes: Any) -> Any:
    sums = ((p.node.born, zlib.crc32(np.ravel(p.snapshot()).data)) for p in params if p.node)
    return shapes, hash(tuple(sums))


class Costs(NamedTuple):
    step: float  # eagerly
    saving: float  # of a compiled step
    compiling: float

    def steps_to_wait(self, sure: int, most: int, made: int, past: Past) -> float:
        """How many more eager steps to make, in a run of at least `sure` and at most `most`.

        Where the run may end at any time, compiling waits until it is a quarter of the time spent,
        which counts the steps `made` in earlier runs of the same step. Other fits of the model pay
        together for its kernels, but each must be long enough to repay a trace of its own.
        """
        risk = SHARE_TO_RISK * self.step
        likely = max(sure, min(most, past.steps / max(past.fits, 1)))
        spare = likely * (self.saving + risk)
        if (
            spare + past.steps * risk >= self.compiling
            and spare >= SHARE_OF_A_TRACE * self.compiling
        ):
            return 0
        repaid_in = self.compiling / self.saving  # native steps
        wait = max(0, math.ceil(self.compiling / risk) - made)
        if sure >= repaid_in or not wait:
            return 0
        return math.inf if most - wait < repaid_in else wait


def costs_of(loss: Value, params: list[Value]) -> Costs:
    order = written_out(outputs_first(loss.node)) if loss.node else []
    nodes = [node for node in order if node.op]
    arrays = [node for node in nodes if isinstance(node, Result)]
    python = _AN_OP * len(arrays) + _A_SCALAR_OP * (len(nodes) - len(arrays))
    python += _A_PARAMETER * len(params)
    memory = _AN_ENTRY_OF_ONE * sum(param.size for param in params)
    products = 0.0
    for node in arrays:
        entries = math.prod(shape_of(node.out))
        memory += 0 if node.op.view else _AN_ENTRY * entries
        if node.op.name in ("matmul", "linear"):
            products += _A_MULTIPLY * entries * shape_of(node.args[0])[-1]
    kernels = min(12, len({param.shape for param in params}))
    compiling = 0.02 + 0.017 * kernels + 0.025 * math.sqrt(len(nodes))
    return Costs(python + memory + products, python + 0.7 * memory + 0.1 * products, compiling)
