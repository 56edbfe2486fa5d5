"""Sweeps of which a few cases always run, and the rest with --slow."""

import pytest


def mostly_slow(cases, quick):
    """The cases for `parametrize`. All but those in `quick` are marked as slow."""
    return [
        pytest.param(
            *(case if type(case) is tuple else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
