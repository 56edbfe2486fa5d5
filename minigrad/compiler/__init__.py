"""Arrays in, native function out. Nothing here has heard of Values or gradients.

tracing/   runs NumPy code on tracers, and records it in the IR of `ir.py`
passes/    drops dead code, groups nodes into kernels and plans their memory
kernels/   writes each kernel as LLVM IR
writing.py chooses each kernel's writer, and `body.py` is the graph inside a loop
native/    compiles the kernels for this processor, and runs them in one call
support.py tests whether native code can run in this process at all
"""

from .support import why_not_native

__all__ = ["why_not_native"]
