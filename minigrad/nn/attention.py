"""Attention, and the transformer's encoder (Vaswani and others, 2017).

A query that may see no key gets weights of zero. With `is_causal`, the encoder is a GPT's body.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, InitVar
from typing import Any

import numpy as np

from ..core.arrays import dtype_of
from ..core.checks import whole
from ..core.options import Count, Share, with_options
from ..core.reading import as_array
from ..core.standin import Array
from ..ops import gelu, relu, softmax
from .activations import Dropout, dropout
from .common import draw_evenly, fill, parameter, read
from .containers import ModuleList
from .dense import Linear, linear
from .module import Module
from .normalization import LayerNorm


def _penalty(mask: Any, like: Array, true_hides: bool) -> Array:
    """A mask as numbers to add to the scores: -inf hides a key."""
    mask = as_array(mask)
    if dtype_of(mask).kind == "f":
        return read(mask, like)
    if dtype_of(mask).kind != "b":
        raise TypeError("a mask holds booleans, or floats to add to the scores: use .astype(bool)")
    return np.where(mask == true_hides, -np.inf, 0.0).astype(like.dtype)


def _weights(
    query: Array, key: Array, penalty: Array | None, is_causal: bool, scale: float | None = None
) -> Array:
    """How much each query attends to each key."""
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    future = None
    if is_causal:
        future = _penalty(np.tri(*scores.shape[-2:], dtype=bool), scores, true_hides=False)
    if penalty is None:
        return softmax(scores if future is None else scores + future)
    trailing = zip(penalty.shape[::-1], scores.shape[::-1])
    if penalty.ndim > scores.ndim or any(size not in (1, full) for size, full in trailing):
        raise ValueError(f"a mask of shape {penalty.shape} does not fit scores of {scores.shape}")
    penalty = penalty if future is None else penalty + future
    blind = np.all(penalty == -np.inf, axis=-1, keepdims=True)
    return np.where(blind, 0, softmax(scores + np.where(blind, 0, penalty)))


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Array:
    """`softmax(query @ key.mT / sqrt(width)) @ value`, each of shape (..., tokens, width).

    A boolean mask is True where a query may look, and a mask of floats is added to the scores.

    >>> same = np.ones((2, 1))
    >>> mg.nn.functional.scaled_dot_product_attention(same, same, [[2], [4]], is_causal=True)
    array([[2.], [3.]])
    """
    query = read(query)
    key, value = read(key, query), read(value, query)
    shapes = asked, keys, values = query.shape, key.shape, value.shape
    if min(map(len, shapes)) < 2 or asked[-1] != keys[-1] or keys[-2] != values[-2]:
        raise ValueError(
            "queries and keys must be equally wide, and keys and values equally many, but the "
            f"three have shapes {shapes}"
        )
    penalty = None if attn_mask is None else _penalty(attn_mask, query, true_hides=False)
    return dropout(_weights(query, key, penalty, is_causal, scale), dropout_p) @ value


@with_options
class MultiheadAttention(Module):
    """Attention in several heads, between learned projections.

    Inputs have shape (tokens, rows, embed_dim), or the rows first with `batch_first=True`.

    >>> x = np.ones((2, 5, 8))
    >>> attention = mg.nn.MultiheadAttention(8, num_heads=4, batch_first=True)
    >>> output, weights = attention(x, x, x, is_causal=True)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    embed_dim: Count
    num_heads: Count
    dropout: Share = 0.0
    bias: InitVar[bool] = True
    _: KW_ONLY
    batch_first: bool = False
    dtype: InitVar[Any] = None

    def __post_init__(self, bias: bool, dtype: Any) -> None:
        if (width := self.embed_dim) % self.num_heads:
            raise ValueError(f"num_heads={self.num_heads} must divide embed_dim={width}")
        self.in_proj_weight = parameter(np.zeros((3 * width, width)), dtype)
        self._draw_projections()
        self.in_proj_bias = parameter(np.zeros(3 * width), dtype) if bias else None
        self.out_proj = Linear(width, width, bias, dtype=dtype)
        fill((self.out_proj.bias, 0.0))

    def _draw_projections(self) -> None:
        draw_evenly(math.sqrt(1.5 / self.embed_dim), self.in_proj_weight)

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        self._draw_projections()
        self.out_proj.reset_parameters()
        fill((self.in_proj_bias, 0.0), (self.out_proj.bias, 0.0))

    def forward(
        self,
        query: Array,
        key: Array,
        value: Array,
        key_padding_mask: Array | None = None,
        need_weights: bool = True,
        attn_mask: Array | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        """The output, and the weights if they are needed.

        Here a boolean mask is True where a query may not look. `is_causal` hides later keys, on
        top of any mask.
        """
        query, key, value = map(self._split, self._projected(query, key, value))
        if key.shape != value.shape or query.shape[:-2] != key.shape[:-2]:
            raise ValueError(
                "queries, keys and values must have as many rows, and the last two as many tokens, "
                f"but as (rows, heads, tokens, width) they are {query.shape}, {key.shape} and "
                f"{value.shape}: is batch_first={self.batch_first} right?"
            )
        penalty = self._masks(attn_mask, key_padding_mask, query, key.shape[-2])
        weights = dropout(_weights(query, key, penalty, is_causal), self.dropout, self.training)
        output = self.out_proj(self._joined(weights @ value))
        if not need_weights:
            return output, None
        return output, weights.mean(axis=-3) if average_attn_weights else weights

    def _projected(self, query: Array, key: Array, value: Array) -> list[Array]:
        weight, bias, n = self.in_proj_weight, self.in_proj_bias, self.embed_dim
        thirds = [slice(k * n, (k + 1) * n) for k in range(3)]
        if query is key is value:
            together = linear(query, weight, bias)
            return [together[..., third] for third in thirds]
        return [
            linear(x, weight[third], None if bias is None else bias[third])
            for x, third in zip((query, key, value), thirds)
        ]

    def _split(self, x: Array) -> Array:
        """Shape an input as (rows, heads, tokens, width), with no rows if it had none."""
        if x.ndim not in (2, 3):
            raise ValueError(f"attention takes inputs with 2 or 3 axes, not shape {x.shape}")
        x = x.reshape(*x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads)
        return x.swapaxes(-2, -3) if self.batch_first or x.ndim == 3 else x.transpose(1, 2, 0, 3)

    def _joined(self, x: Array) -> Array:
        """Undo `_split`."""
        x = x.swapaxes(-2, -3) if self.batch_first or x.ndim == 3 else x.transpose(2, 0, 1, 3)
        return x.reshape(*x.shape[:-2], self.embed_dim)

    def _masks(self, attn_mask: Any, padding: Any, query: Array, keys: int) -> Array | None:
        """Both masks as one penalty, which broadcasts against the scores."""
        *rows, heads, queries, _ = query.shape
        penalty = None
        if attn_mask is not None:
            penalty = _penalty(attn_mask, query, true_hides=True)
            shapes = (queries, keys), (math.prod(rows) * heads, queries, keys)
            if penalty.shape not in shapes:
                raise ValueError(
                    f"attn_mask must have shape {shapes[0]} or {shapes[1]}, not {penalty.shape}"
                )
            if penalty.ndim == 3:
                penalty = penalty.reshape(*rows, heads, queries, keys)
        if padding is not None:
            padding = _penalty(padding, query, true_hides=True)
            if padding.shape != (*rows, keys):
                raise ValueError(
                    f"key_padding_mask must have shape {(*rows, keys)}, not {padding.shape}"
                )
            padding = padding.reshape(*rows, 1, 1, keys)
            penalty = padding if penalty is None else penalty + padding
        return penalty


class _OfLayers(Module):
    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        for module in reversed(self.modules()):  # so that attention has the last word on its parts
            if not isinstance(module, _OfLayers) and hasattr(module, "reset_parameters"):
                module.reset_parameters()


class TransformerEncoderLayer(_OfLayers):
    """Self-attention and then two linear layers, each added to its input and normalised.

    >>> layer = mg.nn.TransformerEncoderLayer(8, nhead=2, dim_feedforward=16, batch_first=True)
    >>> layer(np.ones((2, 5, 8)), is_causal=True).shape
    (2, 5, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Array], Array] = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        named: dict[str, Any] = {"relu": relu, "gelu": gelu}
        if not callable(activation) and activation not in named:
            raise ValueError(f'activation must be "relu", "gelu" or a function, not {activation!r}')
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.norm_first = norm_first
        self.activation = activation if callable(activation) else named[activation]

    def forward(
        self,
        src: Array,
        src_mask: Array | None = None,
        src_key_padding_mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:
        """The masks are those of `MultiheadAttention`: True is where a token may not look."""

        def attend(x: Array) -> Array:
            output, _ = self.self_attn(
                x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal
            )
            return self.dropout1(output)

        def feed_forward(x: Array) -> Array:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = read(src, self.linear1.weight)
        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoder(_OfLayers):
    """Copies of a layer, called in turn, and then `norm`. They start alike, as in PyTorch.

    `enable_nested_tensor` is PyTorch's switch for a faster path, and changes nothing here.

    >>> encoder = mg.nn.TransformerEncoder(mg.nn.TransformerEncoderLayer(8, 2, 16), num_layers=3)
    >>> encoder(np.ones((5, 2, 8))).shape
    (5, 2, 8)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
    ) -> None:
        self.num_layers = whole("num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.norm = norm

    def forward(
        self,
        src: Array,
        mask: Array | None = None,
        src_key_padding_mask: Array | None = None,
        is_causal: bool | None = None,
    ) -> Array:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else self.norm(src)
