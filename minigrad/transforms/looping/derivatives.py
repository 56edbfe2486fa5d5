"""The old place of two names."""

from .running import LOOP, RecordedLoop

__all__ = ["LOOP", "RecordedLoop"]
