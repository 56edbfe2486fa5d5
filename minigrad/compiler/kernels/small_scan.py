"""A small loop as one function, whose carries never leave the registers."""

from typing import Any

import numpy as np

from ..ir import BOOL
from ..passes.fusion import Kernel
from . import steps
from .call import Call, address, start_kernel
from .code import Vectors
from .control import FAILED
from .registers import Val
from .small_arrays import Entries, SmallArrays, entries_of


def write_small_scan(kernel: Kernel, vectors: Vectors) -> Call:
    scan, *results = kernel.nodes
    body, code = scan.detail, start_kernel(vectors)
    count, carries = body.carries, body.inputs[: body.carries]
    floats = [x.dtype.itemsize for x in (*body.nodes, *body.inputs) if x.dtype.kind == "f"]
    width = vectors.size // max(floats, default=8)
    args, places = steps.pointers(code, kernel)

    def packed(arrays: SmallArrays, found: list[Entries]) -> list[Val]:
        return [arrays.vector(x.flat[group]) for x in found for group in arrays.groups(x.shape)]

    def unpacked() -> SmallArrays:
        """A fresh start from the carried registers: what other blocks computed is out of reach."""
        arrays, registers = SmallArrays(code, width), iter(carried)
        for node in carries:
            sizes = (group.stop - group.start for group in arrays.groups(node.shape))
            found = [x for size in sizes for x in entries_of(next(registers), size, node.dtype)]
            arrays.arrays[node] = np.array(found)
        return arrays

    def is_open(row: Any) -> Val:
        if body.gate >= count:
            return code.load(code.at(args[body.gate], BOOL, row), BOOL)
        return unpacked().arrays[carries[body.gate]][0].source

    arrays = SmallArrays(code, width)
    arrays.pointers.update(zip(carries, args))
    carried = packed(arrays, list(map(arrays.read, carries)))
    for row in steps.each(code, body, carried, is_open):
        arrays = unpacked()
        for i, (node, start) in enumerate(zip(body.inputs[count:], args[count:])):
            arrays.pointers[node] = code.at(start, node.dtype, row, node.size * (i < body.sliced))
        for node in body.nodes:
            if node.op != "check":
                arrays.compute(node)
                continue
            with code.when(~arrays.vector(arrays.read(node.args[0]).ravel()), rarely=True):
                code.leave(FAILED)
        for node, place in zip(body.outputs[count:], places[count:]):
            arrays.store(arrays.read(node), code.at(place, node.dtype, row, node.size))
        carried[:] = packed(arrays, list(map(arrays.read, body.outputs[:count])))
    arrays = unpacked()
    for node, place in zip(carries, places):
        arrays.store(arrays.read(node), place)
    return Call(code.finish(kind="small_scan"), list(map(address, (*scan.args, *results))))
