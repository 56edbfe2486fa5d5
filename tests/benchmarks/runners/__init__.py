"""The ways to run a workload. A library is imported only when one of its runners is asked for."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

FIRST_STEPS = 3
OURS = ("jit", "fit", "eager")
PER_CALL_PEERS = ("torch", "torch.compile", "jax.jit", "pytensor")
RIVALS = {"jit": PER_CALL_PEERS, "fit": (*PER_CALL_PEERS, "lax.scan"), "eager": ("torch",)}
RUNNERS = {
    "eager": ("with_minigrad", "eager"),
    "jit": ("with_minigrad", "jit"),
    "fit": ("with_minigrad", "fit"),
    "torch": ("with_torch", "eager"),
    "torch.compile": ("with_torch", "compiled"),
    "jax.jit": ("with_jax", "jit"),
    "lax.scan": ("with_jax", "scan"),
    "pytensor": ("with_pytensor", "compiled"),
}


@dataclass
class Runner:
    first_losses: Callable[[], list[float]]  # of the first steps, all on the first batch
    run: Callable[[int], int]  # takes at least this many steps, and says how many


def start(name, workload):
    module, function = RUNNERS[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)(workload)


def applies(name, kind):
    """PyTensor has no pooling or attention of its own, and is not meant for unrolled loops."""
    return name != "pytensor" or kind not in ("cnn", "gru", "gpt")


def per_call(step, batches, read=float):
    """A runner for a function that takes one step. `read` waits for a loss and converts it."""

    def run(steps):
        for batch in (batches * (steps // len(batches) + 1))[:steps]:
            loss = step(*batch)
        read(loss)
        return steps

    return Runner(lambda: [read(step(*batches[0])) for _ in range(FIRST_STEPS)], run)


def updated(workload, sqrt, param, grad, mean, square, count):
    """The next (param, mean, square) by PyTorch's formulas, for peers that compile the update."""
    if not workload.adam:
        return param - workload.lr * grad, mean, square
    mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad * grad
    rate, scale = workload.lr / (1 - 0.9**count), 1 / sqrt(1 - 0.999**count)
    return param - rate * mean / (sqrt(square) * scale + 1e-8), mean, square


def inputs_first(params):
    """Weights as (inputs, outputs) and (height, width, inputs, outputs), as JAX users hold them."""
    return {
        name: array.transpose(*range(2, array.ndim), 1, 0).copy() if "weight" in name else array
        for name, array in params.items()
    }


def functional_ops(library, F):
    """The ops that minigrad and PyTorch spell alike."""

    class Ops:
        tanh, relu, sigmoid = library.tanh, library.relu, library.sigmoid
        linear, cross_entropy, embedding = F.linear, F.cross_entropy, F.embedding

        def gelu(x):
            return F.gelu(x)

        def images(x):
            return x

        def conv(x, weight, bias):
            return F.conv2d(x, weight, bias, padding=1)

        def pool(x):
            return F.max_pool2d(x, 2)

        def flatten(x):
            return x.reshape(x.shape[0], -1)

        def layer_norm(x, scale, shift):
            return F.layer_norm(x, scale.shape, scale, shift)

        def causal_attention(q, k, v):
            q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)
            return F.scaled_dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2)

    return Ops
