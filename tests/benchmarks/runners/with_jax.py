"""JAX, with donated state, data already on the device, and its own layouts for weights."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from . import FIRST_STEPS, Runner, inputs_first, per_call, updated

jax.config.update("jax_enable_x64", True)  # for the line; float32 stays float32


class Ops:
    tanh, relu, sigmoid = jnp.tanh, jax.nn.relu, jax.nn.sigmoid
    gelu = functools.partial(jax.nn.gelu, approximate=False)
    causal_attention = functools.partial(jax.nn.dot_product_attention, is_causal=True)

    def linear(x, weight, bias):
        return x @ weight + bias

    def cross_entropy(scores, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean()

    def embedding(rows, table):
        return table[rows]

    def images(x):
        return x.transpose(0, 2, 3, 1)

    def conv(x, weight, bias):
        layout = "NHWC", "HWIO", "NHWC"
        return bias + jax.lax.conv_general_dilated(
            x, weight, (1, 1), "SAME", dimension_numbers=layout
        )

    def pool(x):  # on a CPU this is faster to differentiate than lax.reduce_window
        n, height, width, channels = x.shape
        x = x[:, : height // 2 * 2, : width // 2 * 2]
        return x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))

    def flatten(x):
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def layer_norm(x, scale, shift):
        return jax.nn.standardize(x, epsilon=1e-5) * scale + shift

    def derivatives(f, x):
        ones = jnp.ones_like(x)
        (u, slope), (_, curvature) = jax.jvp(lambda x: jax.jvp(f, (x,), (ones,)), (x,), (ones,))
        return u, slope, curvature


def pure_step(workload):
    def step(state, batch):
        params, moments, count = state
        loss, grads = jax.value_and_grad(lambda p: workload.loss(Ops, p, *batch))(params)
        if not workload.adam:
            return ({k: params[k] - workload.lr * grads[k] for k in params}, None, None), loss
        count += 1
        new = {
            k: updated(workload, jnp.sqrt, params[k], grads[k], *moments[k], count) for k in params
        }
        return ({k: new[k][0] for k in new}, {k: new[k][1:] for k in new}, count), loss

    params = inputs_first(workload.params)
    moments = {k: (np.zeros_like(p), np.zeros_like(p)) for k, p in params.items()}
    state = (params, moments, np.float32(0)) if workload.adam else (params, None, None)
    return step, jax.block_until_ready(jax.tree.map(jnp.array, state))


def jit(workload):
    step, state = pure_step(workload)
    state, structure = jax.tree.flatten(state)  # a flat list is the cheapest to pass

    @functools.partial(jax.jit, donate_argnums=0)
    def flat_step(state, x, y):
        state, loss = step(structure.unflatten(state), (x, y))
        return jax.tree.leaves(state), loss

    def call(x, y):
        nonlocal state
        state, loss = flat_step(state, x, y)
        return loss

    return per_call(call, jax.block_until_ready(jax.device_put(workload.batches())))


def scan(workload):
    """A call is an epoch over batches cut beforehand, or many steps on the whole data."""
    step, state = pure_step(workload)
    batches = workload.batches()
    if len(batches) > 1:
        length = len(batches)
        data, first = (tuple(map(np.stack, zip(*b))) for b in (batches, batches[:1] * length))

        def steps(state, data):
            return jax.lax.scan(step, state, data)
    else:
        length = max(20, 100_000 // workload.batch_size // len(workload.params) ** 2)
        data = first = batches[0]

        def steps(state, data):
            return jax.lax.scan(lambda state, _: step(state, data), state, length=length)

    steps, data = jax.jit(steps, donate_argnums=0), jax.device_put(data)

    def call(data):
        nonlocal state
        state, losses = steps(state, data)
        return losses

    def run(steps):
        calls = -(-steps // length)
        for _ in range(calls):
            losses = call(data)
        losses.block_until_ready()
        return calls * length

    return Runner(lambda: call(jax.device_put(first)).tolist()[:FIRST_STEPS], run)
