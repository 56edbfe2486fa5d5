"""Turns LLVM IR into machine code, and runs it."""
