"""PyTorch's spellings that minigrad lacks, each with what to write instead."""

import functools
import opcode
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_ONE_DEVICE = "there is only the CPU, so leave it out"
_KEYWORDS = {
    "dim": "write `axis=`",
    "dims": "write `axis=`",
    "keepdim": "write `keepdims=`",
    "unbiased": "write `ddof=1` for True, and leave it out for False",
    "retain_graph": "a graph is always kept, so leave it out",
    "create_graph": "write mg.gradients(output, inputs, create_graph=True)",
}
OF_A_VALUE = {
    "view view_as": "write v.reshape(...)",
    "permute": "write v.transpose(...)",
    "t": "write v.T",
    "unsqueeze": "write np.expand_dims(v, axis), or index with None",
    "expand expand_as": "write np.broadcast_to(v, shape)",
    "chunk split": "write np.split(v, number_of_parts, axis)",
    "gather": "write np.take_along_axis(v, indices, axis)",
    "masked_fill": "write np.where(mask, fill, v)",
    "clamp": "write v.clip(low, high)",
    "pow": "write v ** exponent",
    "matmul mm bmm": "write v @ w",
    "norm": "write np.linalg.norm(v)",
    "clone": "write v.copy()",
    "numpy": "write v.data",
    "dim": "write v.ndim",
    "numel": "write v.size",
    "float double long type": "write v.astype(dtype)",
    "to": f"for a dtype write v.astype(dtype), and for a device, {_ONE_DEVICE}",
    "cpu cuda device": _ONE_DEVICE,
    "contiguous retain_grad": "it is never needed, so leave it out",
    "requires_grad_": "set v.requires_grad",
    "zero_ fill_ copy_ add_ sub_ mul_ div_ clamp_": "assign to v.data",
    "normal_ uniform_": "use the function of that name in nn.init",
}
OF_A_MODULE = {
    "float double": "give each layer `dtype=` as you make it",
    "to": f"for a dtype give each layer `dtype=`, and for a device, {_ONE_DEVICE}",
    "cpu cuda": _ONE_DEVICE,
    "add_module register_parameter": "set an attribute, or .append to a Sequential",
}
_OF_THE_PACKAGE = {
    "tensor Tensor from_numpy": "write Value(x) for what needs a gradient, and else use the array",
    "zeros ones full eye arange linspace": "use NumPy's, in Value(...) if it needs a gradient",
    "rand randn randint": "draw from mg.random.generator()",
    "cat": "write np.concatenate",
    "clamp": "write np.clip",
    "unsqueeze": "write np.expand_dims",
    "manual_seed": "write mg.seed",
    "compile": "write mg.jit",
}


def explaining_keywords(function: Function) -> Function:
    """The same function, which answers `dim=` and its kin with what to write."""

    @functools.wraps(function)
    def explaining(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            if faults := [f"`{name}=`: {_KEYWORDS[name]}" for name in kwargs if name in _KEYWORDS]:
                raise TypeError(f"{function.__name__} has no {', and no '.join(faults)}") from None
            raise

    return cast(Function, explaining)


def is_about_to_be_called(frame: FrameType) -> bool:
    """Whether this frame is reading an attribute in order to call it, as in `v.size(0)`."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if sys.version_info < (3, 12):
        return operation == opcode.opmap["LOAD_METHOD"]
    return operation == opcode.opmap["LOAD_ATTR"] and argument % 2 == 1


class _Missing:
    """An attribute that only raises. A `__getattr__` would slow down every other attribute."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise AttributeError(self.message)


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: remedy for names, remedy in table.items() for name in names.split()}


def explain_missing(cls: type, remedies: dict[str, str]) -> None:
    """Make a class answer PyTorch's attributes with ours."""
    for name, remedy in _by_name(remedies).items():
        setattr(cls, name, _Missing(f"a {cls.__name__} has no `.{name}`: {remedy}"))


def missing_name(name: str) -> NoReturn:
    """The package's `__getattr__`."""
    remedy = _by_name(_OF_THE_PACKAGE).get(name)
    raise AttributeError(f"minigrad has no `{name}`" + (f": {remedy}" if remedy else ""))
