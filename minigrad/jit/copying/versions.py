"""A quick test that a class is as it was, by the version number that CPython keeps for it.

Any change to a class or to one of its bases retires that number for good.
"""

import ctypes
import functools

from ..guards import Guards

_OFFSET = 384  # of `tp_version_tag` in a 64-bit `PyTypeObject`


def _version(cls: type) -> ctypes.c_uint:
    type.__getattribute__(cls, "__init__")  # a look-up gives it a number, if it has none
    return ctypes.c_uint.from_address(id(cls) + _OFFSET)


@functools.cache
def _is_laid_out_so() -> bool:
    base = type("Base", (), {})
    cls = type("Probe", (base,), {})
    first, again = _version(cls).value, _version(cls).value
    base.member = None  # type: ignore[attr-defined]
    retired = ctypes.c_uint.from_address(id(cls) + _OFFSET).value
    return retired == 0 and 0 < first == again < _version(cls).value


def of(cls: type) -> int:
    """The class's version, or 0 if there is none to go by."""
    return _version(cls).value if _is_laid_out_so() else 0


def is_still(guards: Guards, cls: type, version: int) -> str:
    """Source that is true only if the class has not changed. It may be false anyway."""
    return f"{guards.name_of(_version(cls))}.value == {version}" if version else "False"
