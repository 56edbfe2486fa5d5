"""Layers and losses, with PyTorch's names, arguments, weight layouts and state-dict keys."""
# ruff: noqa: F401

from . import functional
from .dense import MLP, Embedding, Linear
from .loss_modules import BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, L1Loss, MSELoss, NLLLoss
from .module import Module, Parameter
