"""The benchmarks: `python -m tests.benchmarks --help`. No test asserts on a time."""
