"""What the kernels for a large loop and a small one share: counting the steps."""

from collections.abc import Callable, Iterator
from typing import Any

from ..body import LONG_RUN, Body
from ..passes.fusion import Kernel
from .code import INT32, Code
from .control import INTERRUPTED
from .registers import Val


def pointers(code: Code, kernel: Kernel) -> tuple[list[Val], list[Val]]:
    """Where a scan's arguments and results are, which start its table."""
    scan, *results = kernel.nodes
    count = len(scan.args)
    found = [code.field(code.parameters[0], slot) for slot in range(count + len(results))]
    if scan.detail.gate is not None:  # a step that is skipped gives zeros
        for result, place in list(zip(results, found[count:]))[scan.detail.carries :]:
            code.clear(place, result.size * result.dtype.itemsize)
    return found[:count], found[count:]


def each(code: Code, body: Body, carried: list[Val], is_open: Callable[..., Val]) -> Iterator[Any]:
    """Write the loop, and give the row of a step. `is_open(row)` reads the gate."""
    length, gate = body.length or 2**63 - 1, body.gate
    goes_on = (lambda: is_open(None)) if gate is not None and gate < body.carries else None
    for turn in code.range(0, code.integer(length), carried, goes_on):
        if body.is_long:
            period = 1 << (LONG_RUN // 10 // body.entries_a_step).bit_length()
            with code.when((turn & (period - 1)) == period - 1, rarely=True):
                _leave_if_interrupted(code)
        row = length - 1 - turn if body.reverse else turn
        with code.when(gate is None or is_open(row), carried):
            yield row


def _leave_if_interrupted(code: Code) -> None:
    held = code.call("PyGILState_Ensure", [], INT32)
    raised = code.call("PyErr_CheckSignals", [], INT32)
    code.call("PyGILState_Release", [held], None)
    with code.when(raised != 0):
        code.leave(INTERRUPTED)
