"""`Batched`: many rows that pass for one, in `vmap` and in the passes that give a Jacobian."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import ops
from ..core import arrays, overridables
from ..core.arrays import copied, shape_of
from ..core.op import Op, Settings, bind_with
from ..core.reading import as_array
from ..core.signatures import by_keyword
from ..core.sparse import asked_by_a_sparse_product
from ..core.standin import OF_THE_FORM, Array, CannotHold
from ..core.trees import leaves, mapped, rebuilt
from ..engine.value import Value
from ..engine.writes import Writable, seen_through
from ..ops.dispatch import has_own_rules
from ..ops.reductions import axes_of
from ..ops.registry import OPS

RULES: dict[Op, Callable[..., Any]] = {}  # each takes (batch, op, *operands), and gives the rows

_POINTWISE = {
    *(arrays.python_float, overridables.as_integers, overridables.detached, np.isclose),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.isposinf, np.isneginf),
}
_ALONG_AXES = {np.all, np.any, np.count_nonzero}
_ALONG_AN_AXIS = {np.argmax, np.argmin, np.argsort}


class Batched(Writable):
    """Stands for any one of `rows`: an array, or a stand-in of a lower level, with an axis more."""

    shape: tuple[int, ...]
    view_of = None

    def __init__(self, rows: Array, level: int) -> None:
        self.rows, self.count, self.shape = rows, rows.shape[0], rows.shape[1:]
        self.dtype, self.level, self.batch = rows.dtype, level, level

    def like(self, rows: Any) -> Any:
        """Rows, or a tuple of several, in the same batch as this."""
        return tuple(map(self.like, rows)) if type(rows) is tuple else Batched(rows, self.batch)

    def has(self, x: Any) -> bool:
        """Whether `x` is in the same batch. Anything else is alike for every row."""
        return isinstance(x, Batched) and x.batch == self.batch

    def rows_of(self, x: Array) -> Array:
        return x.rows if self.has(x) else ops.broadcast_to(x, (self.count, *shape_of(x)))

    def padded(self, x: Array, rank: int) -> Array:
        """The rows of `x`, shaped to broadcast against arrays with this many axes."""
        if not self.has(x):
            return x
        missing = rank - len(x.shape)
        return x.rows.reshape((self.count, *(1,) * missing, *x.shape)) if missing else x.rows

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        if op in RULES:
            result = self.like(RULES[op](self, op, *map(as_array, operands), **settings))
            if op.view:
                result.note_view(operands[0], op, settings)
            return result
        if op.pointwise:
            return self.like(self.entrywise(below(op), *operands, **settings))
        if OPS.get(op.name) is op:
            return op.forward(*operands, **settings)  # one of ours that is written over others
        return self.row_by_row(below(op), operands, settings)

    def entrywise(self, function: Callable[..., Any], *operands: Array, **settings: Any) -> Any:
        """Call a function that broadcasts its arguments, on all the rows at once."""
        given = [*operands, *(x for x in settings.values() if hasattr(x, "ndim"))]
        given = [x for x in given if not isinstance(x, type)]  # a dtype, such as np.float32
        rank = max([np.ndim(x) if type(x) is list else len(shape_of(x)) for x in given])
        settings = {name: self._lined_up(x, rank) for name, x in settings.items()}
        return function(*[self._lined_up(x, rank) for x in operands], **settings)

    def _lined_up(self, x: Array, rank: int) -> Array:
        """`padded`, but never so that (n, 1) meets (n,), which `backward` takes for a mistake."""
        x = as_array(x) if type(x) is list else x
        if self.has(x) or isinstance(x, type) or self.count not in shape_of(x):
            return self.padded(x, rank)
        return x.reshape((1,) * (rank + 1 - x.ndim) + x.shape)

    def row_by_row(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a function once for each row, where there is no better way."""

        def picked(row: int, x: Any) -> Any:
            if not self.has(x):
                return x
            return copied(x.rows[row]) if self.count else np.zeros(x.shape, x.dtype)

        # With no rows, one of zeros tells the shapes of the results.
        calls = [
            mapped(functools.partial(picked, i), (args, kwargs)) for i in range(self.count or 1)
        ]
        results = [function(*its_args, **its_kwargs) for its_args, its_kwargs in calls]
        if results[0] is None:
            raise TypeError(
                f"{function.__name__} cannot write into a batch: write `x[index] = entries`"
            )
        found = []
        for parts in zip(*map(leaves, results)):
            rows = None if parts[0] is None else ops.stack(parts)
            found.append(rows if rows is None else self.like(rows if self.count else rows[:0]))
        if len(found) == 1 and args and self.has(args[0]) and _shares(results[0], calls[0][0][0]):
            return seen_through(args[0], found[0], function, args, kwargs)
        return rebuilt(results[0], found)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if type(function) is np.ufunc and not (kwargs or function.signature):
            if any(map(has_own_rules, args)):
                return self.beside_tables(function, args)
            return self.like(self.entrywise(function, *args))
        return super().call_numpy(function, args, kwargs)

    def without_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        if kwargs.get("out") is not None:
            raise CannotHold("a batch cannot be written into an array: write `a = a + x`", self)
        if function is overridables.holds:
            return overridables.holds(self.rows)
        if function in OF_THE_FORM:
            blank = np.broadcast_to(self.dtype.type(0), self.shape)
            return function(*(blank if self.has(x) else x for x in args), **kwargs)
        if function in _POINTWISE and "shape" not in kwargs:
            return self.like(self.entrywise(function, *args, **kwargs))
        if function in _ALONG_AXES or function in _ALONG_AN_AXIS:
            along = along_axes if function in _ALONG_AXES else along_an_axis
            args, kwargs = by_keyword(function, args, kwargs)
            return self.like(along(self, function, *args, **kwargs))
        if function in (np.nonzero, np.flatnonzero, np.argwhere, np.unique):
            refuse_a_mask()
        return self.row_by_row(function, args, kwargs)

    def twin(self) -> Any:
        return self.like(self.rows)

    def become(self, other: Any) -> None:
        self.rows = other.rows

    def detach(self) -> Any:
        return overridables.detached(self)

    data = property(detach)

    def __bool__(self) -> NoReturn:
        raise CannotHold(
            f"`if` cannot choose for a batch of shape {self.rows.shape}, whose rows of shape "
            f"{self.shape} differ: write np.where(condition, a, b), or mg.while_loop for a loop"
        )

    def _refuse_to_be_one(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CannotHold(
            f"a batch of shape {self.rows.shape} is not one number or array. Index a plain array "
            "with mg.take(array, i, axis=0), join with np.stack, and write np.exp for math.exp",
            self,
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype is None and not self.shape and self.dtype.kind == "f":
            return self.boxed()
        return np.array(None) if asked_by_a_sparse_product() else self._refuse_to_be_one()

    def __index__(self) -> NoReturn:  # no `CannotHold`, since NumPy tries this and goes on
        raise TypeError(f"a batch of shape {self.rows.shape} is not one index: use mg.take")

    __float__ = __int__ = item = tolist = _refuse_to_be_one

    def __repr__(self) -> str:
        return f"Batched({self.rows!r})"


def along_axes(batch: Batched, f: Any, x: Batched, axis: Any = None, **options: Any) -> Array:
    """The rule for a function such as `sum`, which takes all the axes unless it is told which."""
    axes = tuple(i + 1 for i in axes_of(x, axis))
    return f(x.rows, axis=axes[0] if len(axes) == 1 else axes, **options)


def along_an_axis(batch: Batched, f: Any, x: Batched, axis: Any = ..., **options: Any) -> Array:
    """The rule for a function such as `argmax`, which takes one axis or else a flat array."""
    axis = axis if axis is not ... else -1 if f is np.argsort else None
    if axis is not None and x.ndim:
        return along_axes(batch, f, x, axis, **options)
    found = f(x.ravel().rows, axis=1, **options)
    return found.reshape(batch.count, *(1,) * x.ndim) if options.get("keepdims") else found


def bare(x: Array, down_to: float = 0) -> Array:
    """What the Values and batches above a level are made of."""
    while isinstance(x, (Value, Batched)) and x.level > down_to:
        x = x.snapshot() if isinstance(x, Value) else x.rows
    return x


def _shares(x: Any, y: Any) -> bool:
    return type(x) is type(y) is np.ndarray and np.may_share_memory(x, y)


def below(op: Op) -> Callable[..., Any]:
    """The op, for rows. A condition or an index among its settings may be in an outer batch."""
    return lambda *operands, **settings: bind_with(list(settings.values()), op, operands, settings)


def refuse_a_mask() -> NoReturn:
    raise CannotHold(
        "a mask would pick another number of entries from each row: write np.where(mask, x, 0)"
    )
