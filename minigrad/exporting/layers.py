"""The rules for layers that ONNX has an operator for. `rules.py` says what a rule is."""

import math
from typing import Any

import numpy as np

from ..core.standin import Array
from ..nn.convolution import margins_for
from ..nn.windows import Windows, sizes
from .rules import rule

# The operator for each number of gates, and where each of its gates is among ours.
_RECURRENT = {1: ("RNN", [0]), 3: ("GRU", [1, 0, 2]), 4: ("LSTM", [0, 3, 1, 2])}


def _on_rows(g: Any, kind: str, out: Array, axes: int, *operands: Array, **options: Any) -> Any:
    """An operator on signals or images, which in ONNX always have an axis of rows."""
    x, *others = [None if each is None else g.cast(each, out.dtype) for each in operands]
    if out.ndim == axes + 2:
        return g.add(kind, x, *others, **options)
    x = g.reshaped(x, (math.prod(out.shape[: -axes - 1]), *np.shape(operands[0])[-axes - 1 :]))
    return g.reshaped(g.add(kind, x, *others, **options), out.shape)


def _pads(margins: Any) -> list[int]:
    return [before for before, _ in margins] + [after for _, after in margins]


@rule("_convolve")
def _convolve(g: Any, out: Array, axes: int, x: Array, weight: Array, *others: Any) -> Any:
    bias, stride, padding, dilation, groups = others
    stride, dilation = sizes("stride", stride, axes), sizes("dilation", dilation, axes)
    pads = _pads(margins_for(padding, np.shape(weight)[2:], stride, dilation))
    options = {"strides": stride, "dilations": dilation, "pads": pads, "group": groups}
    return _on_rows(g, "Conv", out, axes, x, weight, bias, **options)


@rule("_spread")
def _spread(g: Any, out: Array, axes: int, x: Array, weight: Array, *others: Any) -> Any:
    bias, *lengths, groups, dilation = others
    stride, padding, extra, dilation = (sizes("", x, axes, least=0) for x in (*lengths, dilation))
    more, extra = (each.tolist() for each in np.divmod(extra, stride))
    if any(more):  # ONNX Runtime adds less than a stride to the output, so the input takes the rest
        x = np.pad(x, [(0, 0)] * (out.ndim - axes) + [(0, count) for count in more])
    options = {"strides": stride, "dilations": dilation, "pads": padding * 2, "group": groups}
    return _on_rows(g, "ConvTranspose", out, axes, x, weight, bias, output_padding=extra, **options)


@rule("max_pool")
def _max_pool(g: Any, out: Array, x: Array, windows: Windows) -> Any:
    axes, pads = len(windows.kernel), _pads(windows.margins)
    if max(pads) >= min(windows.kernel):  # more than ONNX Runtime's pooling takes
        edges = [(0, 0)] * (x.ndim - axes) + list(windows.margins)
        x, pads = np.pad(x, edges, constant_values=-np.inf), [0] * len(pads)
    options = {"kernel_shape": windows.kernel, "strides": windows.stride, "pads": pads}
    return _on_rows(g, "MaxPool", out, axes, x, dilations=windows.dilation, **options)


@rule("avg_pool")
def _avg_pool(g: Any, out: Array, x: Array, windows: Windows) -> Any:
    options = {"kernel_shape": windows.kernel, "strides": windows.stride, "count_include_pad": 1}
    axes, pads = len(windows.kernel), _pads(windows.margins)
    return _on_rows(g, "AveragePool", out, axes, x, pads=pads, **options)


def _norm(
    g: Any, kind: str, out: Array, x: Array, shape: Any, given: list[Array], **options: Any
) -> Any:
    """`given` starts with a scale and a shift, either of which may be None."""
    given = [np.full(shape, 1 - i) if each is None else each for i, each in enumerate(given)]
    arrays = [x, *(np.reshape(each, shape) for each in given)]
    return g.add(kind, *(g.cast(each, out.dtype) for each in arrays), **options)


@rule("layer_norm")
def _layer_norm(
    g: Any, out: Array, x: Array, shape: Any, weight: Array, bias: Array, eps: float
) -> Any:
    options = {"axis": -np.size(shape), "epsilon": float(eps)}
    return _norm(g, "LayerNormalization", out, x, shape, [weight, bias], **options)


@rule("rms_norm")
def _rms_norm(g: Any, out: Array, x: Array, shape: Any, weight: Array, eps: float | None) -> Any:
    eps = float(np.finfo(out.dtype).eps if eps is None else eps)
    return _norm(g, "RMSNormalization", out, x, shape, [weight], axis=-np.size(shape), epsilon=eps)


@rule("group_norm")
def _group_norm(
    g: Any, out: Array, x: Array, groups: int, weight: Array, bias: Array, eps: float
) -> Any:
    options = {"num_groups": groups, "epsilon": float(eps)}
    return _norm(g, "GroupNormalization", out, x, out.shape[1], [weight, bias], **options)


@rule("batch_norm")
def _batch_norm(g: Any, out: Array, x: Array, mean: Array, variance: Array, *others: Any) -> Any:
    weight, bias, uses_the_batch, _, eps = others
    if uses_the_batch:
        return None
    given = [weight, bias, mean, variance]
    return _norm(g, "BatchNormalization", out, x, out.shape[1], given, epsilon=float(eps))


@rule("_run")
def _recurrent(g: Any, out: Any, layer: Any, name: str, x: Array, state: tuple[Array, ...]) -> Any:
    """One layer in one direction. ONNX's weights and states have an axis for the directions."""
    (kind, order), size, dtype = _RECURRENT[layer._gates], layer.hidden_size, out[0].dtype
    rows = (np.array(order)[:, None] * size + np.arange(size)).ravel()
    weights = [x if x is None else g.cast(x[rows][None], dtype) for x in layer._weights(name)]
    options: dict[str, Any] = {"direction": "reverse" if name.endswith("reverse") else "forward"}
    if kind == "GRU":
        options["linear_before_reset"] = 1
    elif kind == "RNN":
        options["activations"] = [layer.nonlinearity.title()]
    hidden, *last = g.add(
        kind,
        g.cast(x.reshape(len(x), -1, x.shape[-1]), dtype),
        *weights[:2],
        weights[2] and g.Concat(*weights[2:], axis=1),
        None,  # every row has all the steps
        *(g.cast(part.reshape(1, -1, size), dtype) for part in state),
        hidden_size=size,
        results=1 + len(state),
        **options,
    )
    return [g.reshaped(hidden, out[0].shape), *(g.reshaped(x, out[1][0].shape) for x in last)]
