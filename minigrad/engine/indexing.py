"""`v[index]` and `v[index] = w`.

An array that is filled in a loop is written in place, and the graph keeps only its shape. So the
loop takes time and memory in proportion to what it writes.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ..core.arrays import is_basic, shape_of
from ..core.modes import recording
from ..core.op import bind_with
from ..ops.indexing import GETITEM, SETITEM, private_index
from .storage import IS_A_VIEW, Storage

_SMALL = 64  # entries; a picture may show the numbers of one that has no more


class Indexing(Storage):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if is_basic(index):
            result = self.process(GETITEM, (self,), {"index": index})
        else:
            index = private_index(index)
            result = bind_with(index, GETITEM, (self,), {"index": index})
            if not isinstance(result, Storage) or result.level != self.level:
                return result
            if any(map(shape_of, index if type(index) is tuple else (index,))):
                result.view_of = None  # an array in the index makes NumPy copy
        if self.node is not None and self.node.op is SETITEM and self._is_large() and result.node:
            result.node.args = [self.node.out]
            if type(result.raw) is ndarray:
                result.raw = result.node.out = result.raw.copy()  # a view would hold the array
        return result

    def __setitem__(self, index: Any, entries: Any) -> None:
        if self.view_of:
            raise ValueError(f"{IS_A_VIEW}: write `v[i, j] = w`, or assign to a .copy()")
        if hasattr(self, "in_a_layer") and recording.get():
            raise TypeError(
                "`p[index] = ...` would make this parameter the result of an op, which is not "
                "trained: write `p.data[index] = ...`, or assign to a .copy()"
            )
        settings = {"index": private_index(index)}
        is_filling = self._is_large() and (self.node is None or self.node.op is SETITEM)
        if is_filling and entries is not self and self.is_unshared():
            settings["in_place"] = True
        result = bind_with(settings["index"], SETITEM, (entries, self), settings)
        if result.level != self.level:
            raise TypeError(
                "inside vmap each row has its own numbers, which this array cannot hold: start "
                "from np.zeros_like of a batched one, or collect a list for np.stack"
            )
        self.assign(result.raw)
        if recording.get():
            self.node = result.node
        if result.node and self._is_large():
            result.node.out = result.node.args[1] = np.broadcast_to(self.dtype.type(0), self.shape)

    def _is_large(self) -> bool:
        return type(self.raw) is ndarray and self.raw.size > _SMALL
