"""The layers and losses as functions, usually imported as `F`."""
# ruff: noqa: F401

import typing as _typing

from ..core import advice as _advice
from ..ops import gelu, relu, sigmoid, softplus, tanh
from .activations import dropout, dropout2d, elu, leaky_relu, log_softmax, silu, softmax
from .attention import scaled_dot_product_attention
from .convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from .dense import embedding, linear, one_hot
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
    ssr,
)
from .normalization import (
    batch_norm,
    cosine_similarity,
    group_norm,
    layer_norm,
    normalize,
    rms_norm,
)
from .pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from .resizing import interpolate, pad

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _advice.missing_names(globals())
