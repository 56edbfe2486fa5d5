"""`v[index]`, `v[index] = w` and `v += w` for a Value, by the rule in `writes.py`.

An array that is filled in a loop is written in place, and the graph keeps only its shape. So the
loop takes time and memory in proportion to what it writes.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import is_basic
from ..core.modes import recording
from ..core.op import bind_with
from ..ops.indexing import GETITEM, SETITEM, private_index
from .graph import Leaf, Result
from .storage import Storage
from .writes import View, outdate_views

_SMALL = 64  # entries; a picture may show the numbers of one that has no more


class Indexing(Storage):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        numbers, source = self.raw, self.node
        is_being_filled = source is not None and source.op is SETITEM and self._is_large()
        if type(index) is not int and not is_basic(index):
            result = super().__getitem__(index)
        elif type(numbers) is not ndarray or source is None or self.exposed or self.level > 1:
            result = self.process(GETITEM, (self,), {"index": index})
        else:  # the same with fewer steps, for a loop that takes many slices
            settings = {"index": index}
            result = self.record(Result(GETITEM, (source,), (numbers,), settings, numbers[index]))
            if type(result.raw) is ndarray:
                View(self, GETITEM, settings).follow(result)
            else:
                result.note_view(self, GETITEM, settings)
        if is_being_filled and result.level == self.level and result.node:
            result.node.args = [source.out]  # type: ignore[union-attr]
            if isinstance(result.raw, ndarray):
                result.raw = result.node.out = result.raw.copy()  # a view would hold the array
        return result

    def put_entries(self, index: Any, entries: Any) -> None:
        settings = {"index": private_index(index)}
        is_filling = self._is_large() and (self.node is None or self.node.op is SETITEM)
        if is_filling and entries is not self and self.is_unshared():
            settings["in_place"] = True
        result = self.held(bind_with(settings["index"], SETITEM, (entries, self), settings))
        source, is_traced = self.node, type(self.raw) is not ndarray
        self.become(result)
        if result.node and self._is_large():
            result.node.out = np.broadcast_to(self.dtype.type(0), self.shape)
            if source and source.op is SETITEM:
                result.node.args[1] = source.out
            elif not is_traced:  # `jit` may run a traced graph again, from its first numbers
                result.node.args[1] = result.node.out

    def _is_large(self) -> bool:
        is_plain = isinstance(self.raw, ndarray) and not getattr(self.raw, "level", 0)
        return is_plain and self.raw.size > _SMALL

    def twin(self) -> Any:
        twin = self.wrap(self.snapshot(), self.node)
        if hasattr(self, "pictured"):
            twin.pictured = self.pictured
        return twin

    def become(self, other: Any) -> None:
        self.assign(other.raw)
        if recording.get():  # under no_grad a parameter stays one
            if type(self.node) is Leaf:
                self.declared = False
            self.node = other.node
            if hasattr(other, "pictured"):
                self.pictured = other.pictured

    def check_has_one_gradient(self) -> None:
        if self.node:
            self.node.check_is_whole()
        if self.node and type(self.node) is not Leaf and not getattr(self, "declared", True):
            raise ValueError(
                "this Value was made as a leaf and then written to, so its gradient could be that "
                "of the old numbers or of the new: write to a .copy(), or `a = a + b` for `a += b`"
            )

    def _is_trained(self) -> bool:
        node = self.node
        return hasattr(self, "in_a_layer") or (type(node) is Leaf and node.grad is not None)

    def check_writable(self, how: str, is_certain: bool = True) -> None:
        if not is_certain and (type(self.node) is Leaf or self._is_trained()):
            raise ValueError(
                "this reshape may or may not be a view of a parameter: write to the parameter's "
                ".data, or to a .copy()"
            )
        if recording.get() and self._is_trained():
            raise TypeError(
                f"`p{how} ...` would make this parameter the result of an op, which is not "
                f"trained: write `p.data{how} ...`, or work on a .copy()"
            )

    def update(self, result: Any, other: Any, symbol: str) -> Any:
        node, numbers = self.node, self.raw
        if type(node) is Leaf:
            is_a_sum = not self.shape and isinstance(other, Storage) and other.node  # of a neuron
            if self._is_trained() and not is_a_sum:
                raise TypeError(
                    f"`p {symbol}= ...` would put the result of an op in this parameter's place: "
                    f"write `p.data {symbol}= ...` to update it, or `a = p {symbol} ...`"
                )
        elif self.view_of is None and node is not None:  # the usual cases, with fewer checks
            if type(numbers) is float and not hasattr(self, "is_an_array"):
                return result
            new = result.raw if type(result) is type(self) else None
            if type(new) is type(numbers) is ndarray and result.node is not None:
                if new.shape == numbers.shape != () and new.dtype is numbers.dtype:
                    self.raw, self.exposed, self.node = new, False, result.node
                    outdate_views(self)
                    return self
        return super().update(result, other, symbol)
