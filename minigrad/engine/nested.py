"""Values for a derivative that is taken inside `vmap`.

Ordinary Values are at level 1 and share one graph, so that `grad` and `backward` mix freely. A
derivative inside `vmap` must see an op before the batch does, so its Values take a higher level.
Their numbers may then be batches, or ordinary Values.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from numpy import ndarray

from ..core.arrays import copied, dtype_of, numpy_float
from ..core.op import Op, Settings, bind_with
from ..core.overridables import detached
from ..core.reading import as_floats
from ..core.standin import Array
from ..ops.dispatch import COMPLEX, OpTaker
from .graph import Node, Result
from .value import Value


class InnerValue(Value):
    __slots__ = ("level",)

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        for x in operands:
            if isinstance(x, COMPLEX) or (isinstance(x, ndarray) and x.dtype.kind in "cO"):
                return self.process_unpacked(op, operands, settings)
        args = [x.raw if is_at(self.level, x) else _constant(x, self) for x in operands]
        parents = [x.node if is_at(self.level, x) else None for x in operands]
        out = bind_with(list(settings.values()), op, args, settings)
        result = self.record(Result(op, parents, args, settings, out))
        if op.view:
            result.note_view(operands[0], op, settings)
        return result

    def wrap(self, numbers: Array, node: Node | None) -> Value:  # type: ignore[override]
        return value_at(self.level, numbers, node)

    def detach(self) -> Value:
        return self.wrap(detached(self.raw), None)

    @property  # type: ignore[misc]
    def data(self) -> Array:
        numbers = detached(self.raw)
        return numbers.data if isinstance(numbers, Value) else copied(numbers)

    def backward(self, grad: Any = None, **foreign: Any) -> NoReturn:
        raise TypeError("inside vmap each row has its own gradient: take it with mg.grad")

    beside_tables = OpTaker.beside_tables


def _constant(x: Any, beside: Value) -> Array:
    if type(x) in (int, float):
        return x
    return copied(as_floats(x, None if dtype_of(x).kind == "f" else beside.dtype))


def is_at(level: float, x: Any) -> bool:
    """Whether `x` is a Value of this level."""
    return isinstance(x, Value) and x.level == level


def value_at(level: float, numbers: Array, node: Node | None) -> Value:
    """`Value.wrap`, at any level."""
    if level == 1:
        return Value.wrap(numbers, node)
    value = object.__new__(InnerValue)
    value.raw, value.node, value.exposed, value.level = numpy_float(numbers), node, False, level
    value.view_of = None
    return value
