"""minigrad, given plain NumPy batches."""

import minigrad as mg
from minigrad.nn import functional as F

from . import FIRST_STEPS, Runner, functional_ops, per_call


class Ops(functional_ops(mg, F)):
    def derivatives(f, x):
        x = mg.Value(x)
        u = f(x)
        (slope,) = mg.gradients(u.sum(), [x], create_graph=True)
        (curvature,) = mg.gradients(slope.sum(), [x], create_graph=True)
        return u, slope, curvature


def model(workload):
    params = {name: mg.Value(array) for name, array in workload.params.items()}
    kind, loss = mg.optim.Adam if workload.adam else mg.optim.GD, workload.loss
    return lambda x, y: loss(Ops, params, x, y), kind(params.values(), lr=workload.lr)


def training_step(workload):
    loss_fn, optimizer = model(workload)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def eager(workload):
    return per_call(training_step(workload), workload.batches(), mg.Value.item)


def jit(workload):
    return per_call(mg.jit(training_step(workload)), workload.batches(), mg.Value.item)


def fit(workload):
    """Unlike `lax.scan` here, it also shuffles the rows and gathers each batch."""
    loss_fn, optimizer = model(workload)
    batches = workload.batches()
    options = {"batch_size": workload.batch_size, "progress": False, "jit": True, "seed": 0}

    def first_losses():
        return mg.fit(loss_fn, optimizer, batches[0], epochs=FIRST_STEPS, **options).losses

    def run(steps):
        epochs = -(-steps // len(batches))
        result = mg.fit(loss_fn, optimizer, workload.data, epochs=epochs, **options)
        return result.epochs * len(batches)

    return Runner(first_losses, run)
