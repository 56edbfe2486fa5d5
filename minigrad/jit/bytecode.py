"""Reads off a function's bytecode the names that it uses."""

import dis
import functools
from dataclasses import dataclass, field
from types import CodeType

Site = tuple[str, int]  # a file and a line


@dataclass
class Names:
    globals: dict[str, Site] = field(default_factory=dict)
    variables: dict[str, Site] = field(default_factory=dict)  # closure variables among them
    attributes: dict[str, Site] = field(default_factory=dict)
    imports: dict[str, Site] = field(default_factory=dict)
    chains: dict[tuple[str, ...], Site] = field(default_factory=dict)  # ("np", "random", "rand")


@functools.lru_cache(maxsize=512)
def names_in(code: CodeType, filename: str) -> Names:
    """The names in a function and in those defined inside it, each with its first line."""
    names, codes = Names(), [code]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        chain: tuple[str, ...] = ()
        for instruction in dis.get_instructions(code):
            op, name = instruction.opname, instruction.argval
            site = filename, getattr(instruction.positions, "lineno", None) or code.co_firstlineno
            if op == "EXTENDED_ARG":
                continue
            if op.endswith(("_ATTR", "_METHOD", "_FROM")):
                names.attributes.setdefault(name, site)
                if chain := chain and (*chain, name):
                    names.chains.setdefault(chain, site)
                continue
            chain = ()
            if op == "IMPORT_NAME":
                names.imports.setdefault(name, site)
            elif op == "MATCH_CLASS":  # reads attributes that it does not name
                names.attributes.setdefault("__dict__", site)
            elif op.endswith(("_GLOBAL", "_NAME", "_DEREF")) and not name.startswith("@"):
                (names.variables if op.endswith("_DEREF") else names.globals).setdefault(name, site)
                chain = (name,)
    return names
