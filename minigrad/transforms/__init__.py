"""Functions that take a function and give another: `grad` and its kin."""

from . import batching_rules  # noqa: F401  (it fills the table of rules)
