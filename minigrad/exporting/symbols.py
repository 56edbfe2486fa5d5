"""A stand-in for a model's input, which notes ONNX's operators for each op that it meets."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..core import arrays, overridables, reading
from ..core.frames import users_line
from ..core.modes import exporter, switched
from ..core.op import Op, Settings
from ..core.standin import OF_THE_FORM, Array, CannotHold, new_level
from ..core.trees import leaves, mapped, rebuilt
from ..engine.value import Value
from ..engine.writes import Writable
from ..ops.registry import OPS
from . import layers  # noqa: F401  (it adds its rules)
from .rules import ONLY_FLOAT32, RULES

_OF_THE_SHAPE = OF_THE_FORM | {np.zeros_like, np.ones_like, np.empty_like}
DEPENDS_ON_LENGTH = (
    "what the model does depends on the length: work on all the rows at once, with no Python loop "
    "or `if` over their number, no slice that stops at a bound, and no random draws"
)


class Step(NamedTuple):
    """One of ONNX's nodes. An input is the name of an earlier result, or a constant."""

    kind: str
    inputs: list[str | np.ndarray]
    outputs: list[str]
    attributes: dict[str, Any]
    line: str  # the user's, for errors


class Recording:
    """The steps that a model takes on one example. `g.Add(x, y)` notes one of ONNX's `Add`.

    If its ops' results are `foretold`, as arrays of the right shapes, it computes nothing.
    """

    def __init__(self, prefix: str = "", foretold: Iterator[Any] | None = None) -> None:
        self.steps: list[Step] = []
        self.results: list[Any] = []  # of each op in turn, as blank arrays
        self.outputs: list[np.ndarray] = []  # the model's
        self.foretold = foretold
        self.prefix, self.level = prefix, new_level()
        self.opened: list[str] = []  # the ops that are being written as other ops

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return functools.partial(self.add, kind)

    def add(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> Any:
        """Note a step, and give the name of its result, or a list of several."""
        if self.outputs:
            raise TypeError("this was kept from a run that `export` made: call the model again")
        outputs = [f"{self.prefix}{kind}_{len(self.steps)}_{i}" for i in range(results)]
        self.steps.append(Step(kind, list(map(_input, inputs)), outputs, attributes, users_line()))
        return outputs if results > 1 else outputs[0]

    def cast(self, x: Array, dtype: Any) -> str:
        """The name for an operand in this dtype."""
        if type(x) is not Symbol:
            return self.Identity(np.asarray(self.example(x), dtype))
        return x.name if x.dtype == dtype else self.Cast(x, to=np.dtype(dtype))

    def reshaped(self, x: Any, shape: tuple[int, ...]) -> str:
        return self.Reshape(x, shape, allowzero=1)

    def symbol(self, x: Array, name: str | None = None) -> "Symbol":
        """A Symbol with `x` for its example. With no name, it is that constant."""
        if type(x) is Symbol:
            return x
        numbers = np.asarray(self.example(x))
        return Symbol(self, numbers, name or self.Identity(numbers))

    @staticmethod
    def example(x: Any) -> Any:
        return x.example if type(x) is Symbol else x.snapshot() if isinstance(x, Value) else x

    def layer(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run a function that is marked `exported_whole`."""
        call = inspect.signature(function).bind(*args, **kwargs)
        call.apply_defaults()
        has_symbols = Symbol in map(type, leaves(call.args))
        found = self.written(function.__name__, function, call.args, {}) if has_symbols else None
        return function(*args, **kwargs) if found is None else found

    def written(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The Symbols for a call's results, or None if no rule writes it."""
        if name not in RULES:
            return None
        out = seen = self._result(name, function, *mapped(self.example, (args, kwargs)))
        self.results.append(mapped(lambda x: blank(x.shape, x.dtype), out))
        if name in ONLY_FLOAT32:
            args, seen = mapped(_rounded, (args, out))
        if (found := RULES[name](self, seen, *args, **kwargs)) is None:
            return None
        names = [x.name if type(x) is Symbol else x for x in leaves(found)]
        if name in ONLY_FLOAT32 or type(found) is Symbol:
            names = [self.Cast(each, to=x.dtype) for each, x in zip(names, leaves(out))]
        return rebuilt(out, map(self.symbol, leaves(out), names))

    def _result(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        out = None if self.foretold is None else next(self.foretold, None)
        if self.foretold is None or (name == "getitem" and arrays.is_basic(kwargs["index"])):
            with switched(exporter, None):  # a slice costs nothing, and may stop at a bound
                out = mapped(lambda x: np.asarray(self.example(x)), function(*args, **kwargs))
        if out is None:
            raise ValueError(f"{DEPENDS_ON_LENGTH}{users_line()}")
        return out


def blank(shape: Any, dtype: Any) -> np.ndarray:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _input(x: Any) -> str | np.ndarray:
    if type(x) is Symbol:
        return x.name
    if x is None or type(x) is str:
        return x or ""  # ONNX's name for an input that is left out
    return np.array(Recording.example(x), np.int64 if type(x) in (int, tuple, list) else None)


def _rounded(x: Any) -> Any:
    return x.astype(np.float32) if getattr(x, "dtype", None) == np.float64 else x


class Symbol(Writable):
    """Stands for a result in the file, and holds what that comes to for the example."""

    shape: tuple[int, ...]
    view_of = None

    def __init__(self, recording: Recording, example: np.ndarray, name: str) -> None:
        self.recording, self.example, self.name = recording, example, name
        self.shape, self.dtype, self.level = example.shape, example.dtype, recording.level

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        g, operands = self.recording, list(map(reading.as_array, operands))
        if OPS.get(op.name) is not op or op.name in g.opened:
            _refuse(f"`{op.name}`")
        result = g.written(op.name, op.forward, operands, settings)
        if result is None:
            g.opened.append(op.name)
            try:
                result = op.forward(*operands, **settings)
            finally:
                g.opened.pop()
        if op.view:
            result.note_view(operands[0], op, settings)
        return result

    def without_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        g = self.recording
        if kwargs.get("out") is not None:
            self._refuse_to_be_read()
        if function in _OF_THE_SHAPE:
            return function(*mapped(g.example, args), **kwargs)
        if function is overridables.holds:  # a check is left out of the file
            return g.foretold is not None or function(self.example)
        if function is np.full_like:
            return np.broadcast_to(g.symbol(args[1]), self.shape).astype(self.dtype)
        found = g.written(function.__name__, function, args, kwargs)
        name = (*g.opened, (args[0] if function is overridables.opaque else function).__name__)[0]
        return _refuse(f"`{name}`") if found is None else found

    def beside_tables(self, ufunc: Any, operands: Any) -> Any:
        _refuse("arithmetic with a sparse matrix, or with a table (call its .to_numpy()),")

    def twin(self) -> Any:
        return Symbol(self.recording, self.example, self.name)

    def become(self, other: Any) -> None:
        self.example, self.name = other.example, other.name

    detach, data = twin, property(twin)

    def _refuse_to_be_read(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CannotHold(
            "a file cannot hand its numbers to Python or to a plain array: write np.where for "
            "`if`, np.stack for np.array, and mg.take(array, i, axis=0) for `array[i]`"
            + users_line(),
            self,
        )

    __bool__ = __array__ = __float__ = __int__ = item = tolist = _refuse_to_be_read


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"{what} cannot be written as ONNX, at least with these arguments: compute it with other "
        f"ops, or outside the model{users_line()}"
    )
