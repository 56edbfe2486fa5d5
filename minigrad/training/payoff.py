"""What a step costs eagerly, and what compiling it would cost and save, judged by its graph."""

import math
from typing import NamedTuple

from ..core.arrays import shape_of
from ..engine.graph import Result, outputs_first
from ..engine.value import Value
from ..jit.budget import calls_to_wait

# Seconds, forward and backward together, on a core of about 3 GHz.
_AN_OP, _A_SCALAR_OP, _AN_ENTRY, _A_MULTIPLY = 12e-6, 2e-6, 3e-9, 1e-10
_A_PARAMETER, _AN_ENTRY_OF_ONE = 15e-6, 5e-9


class Costs(NamedTuple):
    step: float  # eagerly
    saving: float  # of a compiled step
    compiling: float

    def steps_to_wait(self, sure: int, most: int, made: int) -> float:
        """How many more eager steps to make, in a run of at least `sure` and at most `most`.

        Where the run may end at any time, compiling waits until it is a quarter of the time spent,
        which counts the steps `made` in earlier runs.
        """
        price, repaid_in = 4 * self.compiling / self.step, self.compiling / self.saving
        return calls_to_wait(price, made, repaid_in, sure, most)


def costs_of(loss: Value, params: list[Value]) -> Costs:
    nodes = [node for node in outputs_first(loss.node) if node.op] if loss.node else []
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
    kernels = min(8, len({param.shape for param in params}))
    compiling = 0.02 + 0.02 * kernels + 0.03 * math.sqrt(len(nodes))
    return Costs(python + memory + products, python + 0.7 * memory + 0.1 * products, compiling)
