"""Functions that take a function and give another: `grad` and its kin."""
