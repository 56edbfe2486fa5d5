"""What a kernel writer hands back."""

from typing import Any, NamedTuple

from ..ir import INT64, Expr
from .code import POINTER, Code, Function, Vectors

Address = tuple[Expr, int]  # a node's memory, and an offset in entries


class Call(NamedTuple):
    function: Function  # gives 0, or anything else to stop the program
    slots: list[Any]  # its table: Addresses, and objects whose own address it needs
    parts: int = 1
    has_threads: bool = False  # it is a loop that shares out kernels of its own


def start_kernel(vectors: Vectors) -> Code:
    """A function of the table and the part number."""
    return Code(vectors, POINTER, INT64)


def address(node: Expr) -> Address:
    return node.base, node.window.offset
