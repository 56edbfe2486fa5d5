"""The layers and losses as functions, usually imported as `F`."""
# ruff: noqa: F401

from .dense import embedding, linear
from .losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
    ssr,
)
