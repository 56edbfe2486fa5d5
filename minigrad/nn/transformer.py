"""The transformer's encoder (Vaswani and others, 2017). With `is_causal` it is a GPT's body."""

import copy
from collections.abc import Callable
from typing import Any

from ..core.checks import whole
from ..core.standin import Array
from ..ops import gelu, relu
from .activations import Dropout
from .attention import MultiheadAttention
from .common import read
from .containers import ModuleList
from .dense import Linear
from .module import Module
from .normalization import LayerNorm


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
        if not callable(activation) and activation not in ("relu", "gelu"):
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
        self.activation = (
            activation if callable(activation) else {"relu": relu, "gelu": gelu}[activation]
        )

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
