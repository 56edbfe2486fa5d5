"""The processor that we compile for, and the machine code that LLVM makes for it."""

import collections
import functools
import weakref
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from ...core.interrupts import uninterrupted
from ..kernels.code import Function, Vectors


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @functools.cached_property
    def vectors(self) -> Vectors:
        has = set(self.features.split(","))
        if {"+avx512f", "+avx512vl", "+avx512bw", "+avx512dq"} <= has:
            return Vectors(64, 32, masks=True)
        if "+avx2" in has:
            return Vectors(32, 16, masks=False)
        return Vectors(16, 16 if self.triple.startswith("x86") else 32, masks=False)

    def machine(self) -> Any:
        target = llvm().Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=1, jit=True)


@functools.cache
def llvm() -> Any:
    return uninterrupted(_started_llvm)


def _started_llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def host() -> Target:
    features = llvm().get_host_cpu_features().flatten()
    return Target(llvm().get_process_triple(), llvm().get_host_cpu_name(), features)


def _with_needs(functions: Iterable[Function]) -> list[Function]:
    found = dict.fromkeys(functions)
    pending = list(found)
    for function in pending:
        new = sorted(function.needs - found.keys(), key=lambda needed: needed.name)
        found.update(dict.fromkeys(new))
        pending += new
    return pending


def module_text(functions: Iterable[Function], elsewhere: Container[Function] = ()) -> str:
    """These functions and all that they call, as one LLVM module. Some may be `elsewhere`."""
    texts = [x.declaration if x in elsewhere else x.text for x in _with_needs(functions)]
    # Without the last attribute LLVM would halve 512-bit vectors on some processors.
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
    return "\n".join([*texts, attributes])


class Library:
    """Machine code for some functions. It is freed when the last program that uses it is."""

    def __init__(self, functions: list[Function], target: Target) -> None:
        # Kernels for other shapes call many of the same helpers, which need no compiling again.
        found = {x: _loaded.get((target, x.name)) for x in _with_needs(functions)}
        self.lenders = {
            x: library for x, library in found.items() if library and x not in functions
        }
        self.functions = [x for x in found if x.text != x.declaration and x not in self.lenders]
        uninterrupted(self._build, functions, target)  # or llvmlite may free a module twice

    def _build(self, functions: list[Function], target: Target) -> None:
        llvm().check_jit_execution()  # else LLVM would quietly load code that faults when called
        # The IR has a context of its own, since a context never forgets a constant.
        with llvm().create_context() as context:
            with llvm().parse_assembly(module_text(functions, self.lenders), context) as module:
                module.verify()
                outside = [f.name for f in module.functions if f.is_declaration]
                code = _code_generator(target).emit_object(module)
        lent = llvm().parse_assembly("\n".join(x.declaration for x in self.lenders))
        self.engine = llvm().create_mcjit_compiler(lent, target.machine())
        for x, library in self.lenders.items():
            self.engine.add_global_mapping(lent.get_function(x.name), library.addresses[x.name])
            outside.remove(x.name)
        for name in outside:  # LLVM would end the process, or leave a call to address 0
            if not (name.startswith("llvm.") or llvm().address_of_symbol(name)):
                raise OSError(f"this process has no function {name} for native code to call")
        self.engine.add_object_file(llvm().ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        address_of = self.engine.get_function_address
        self.addresses: dict[str, int] = {x.name: address_of(x.name) for x in self.functions}


_code_generator = functools.cache(Target.machine)  # shared, as its tables take a megabyte
_loaded: weakref.WeakValueDictionary[tuple[Target, str], Library] = weakref.WeakValueDictionary()
_recent: collections.deque[Library] = collections.deque(maxlen=16)  # kept for a model's next run


def load(functions: Iterable[Function], target: Target) -> dict[str, Library]:
    """The library that holds each function. Only those not already loaded are compiled."""
    libraries = {function: _loaded.get((target, function.name)) for function in functions}
    if missing := [function for function, library in libraries.items() if library is None]:
        _recent.append(library := Library(missing, target))
        _loaded.update({(target, function.name): library for function in library.functions})
        libraries.update(dict.fromkeys(missing, library))
    return {function.name: library for function, library in libraries.items() if library}
