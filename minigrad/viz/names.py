"""Names for parameters that have no label: their keys in the module that holds them."""

import contextlib
import gc
from typing import Any

from ..engine.value import Value
from ..nn import Module


def parameter_names() -> dict[Value, str]:
    """Each parameter's key in the largest module that holds it, such as "layers.0.weight".

    A Value does not know its module, and training should not pay to tell it. So a picture looks
    through the modules that are alive.
    """
    keyed: list[list[Any]] = []
    for module in [thing for thing in gc.get_objects() if issubclass(type(thing), Module)]:
        with contextlib.suppress(Exception):  # someone else's module may be half made
            keyed.append([member for member in module._members() if member.role != "result"])
    return {
        item: name
        for members in sorted(keyed, key=len)
        for name, item, _ in reversed(members)  # so that a tied weight has its first key
        if isinstance(item, Value)
    }
