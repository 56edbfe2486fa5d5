"""The layers and losses as functions, usually imported as `F`."""
# ruff: noqa: F401

from ..ops import gelu, relu, sigmoid, softplus, tanh
from .activations import dropout, elu, leaky_relu, log_softmax, silu, softmax
from .attention import scaled_dot_product_attention
from .convolution import conv1d, conv2d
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
from .normalization import batch_norm, layer_norm
from .pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
