"""Arrays in, native function out. Nothing here has heard of Values or gradients.

ir.py      has each op and its traits, and `graph.py` builds and rewrites graphs of them
tracing/   runs NumPy code on tracers, and records it in a graph
passes/    rewrites the graph, groups its nodes into kernels and plans their memory
kernels/   writes each kernel as LLVM IR, with the writer that `writing.py` chooses
native/    compiles the kernels for this processor, and runs them in one call
sharing.py keeps the kernels of recent graphs, for equal ones to use
support.py tests whether native code can run in this process at all
"""

from .support import why_not_native

__all__ = ["why_not_native"]
