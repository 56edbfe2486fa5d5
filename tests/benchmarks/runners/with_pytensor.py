"""PyTensor, with static shapes and its checks of the input turned off."""

import numpy as np
import pytensor
import pytensor.tensor as pt

from . import inputs_first, per_call, updated


class Ops:
    tanh = pt.tanh

    def relu(x):
        return pt.maximum(x, 0)

    def linear(x, weight, bias):
        return x @ weight + bias

    def cross_entropy(scores, labels):
        return -pt.special.log_softmax(scores, axis=1)[pt.arange(labels.shape[0]), labels].mean()

    def derivatives(f, x):
        u = f(x)
        slope = pytensor.grad(u.sum(), x)
        return u, slope, pytensor.grad(slope.sum(), x)


def shared(array):
    return pytensor.shared(array, shape=array.shape)


def compiled(workload):
    batches = workload.batches()
    with pytensor.config.change_flags(floatX=workload.data[0].dtype.name):
        params = {name: shared(array) for name, array in inputs_first(workload.params).items()}
        inputs = [pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in batches[0]]
        loss = workload.loss(Ops, params, *inputs)
        count = shared(np.ones((), np.float32))
        updates = {count: count + 1} if workload.adam else {}
        for param, grad in zip(params.values(), pytensor.grad(loss, list(params.values()))):
            moments = [shared(np.zeros_like(param.get_value())) for _ in range(2)]
            fresh = updated(workload, pt.sqrt, param, grad, *moments, count)
            updates |= {old: new for old, new in zip([param, *moments], fresh) if new is not old}
        step = pytensor.function(inputs, loss, updates=updates, trust_input=True)
    return per_call(step, batches)
