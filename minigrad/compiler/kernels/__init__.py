"""Writes kernels as LLVM IR. A kernel is a function of a table of pointers and a part number."""
