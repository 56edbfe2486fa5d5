"""PyTorch, given tensors made beforehand."""

import torch
from torch.nn import functional as F

from . import functional_ops, per_call, updated


class Ops(functional_ops(torch, F)):
    def images(x):
        return x.to(memory_format=torch.channels_last)

    def derivatives(f, x):
        x = x.detach().requires_grad_()
        u = f(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return u, slope, curvature


class CompiledOps(Ops):
    def derivatives(f, x):  # torch.compile cannot go through torch.autograd.grad twice
        def first(x):
            slope, u = torch.func.grad(lambda x: (lambda u: (u.sum(), u))(f(x)), has_aux=True)(x)
            return slope.sum(), (u, slope)

        curvature, (u, slope) = torch.func.grad(first, has_aux=True)(x)
        return u, slope, curvature


def tensors(workload):
    params = {name: torch.tensor(array) for name, array in workload.params.items()}
    return params, [tuple(map(torch.tensor, batch)) for batch in workload.batches()]


def eager(workload):
    params, batches = tensors(workload)
    leaves = [param.requires_grad_() for param in params.values()]
    if workload.adam:
        optimizer = torch.optim.Adam(leaves, lr=workload.lr, fused=True)
    else:
        optimizer = torch.optim.SGD(leaves, lr=workload.lr)

    def step(x, y):
        optimizer.zero_grad()
        loss = workload.loss(Ops, params, x, y)
        loss.backward()
        optimizer.step()
        return loss

    return per_call(step, batches, torch.Tensor.item)


def compiled(workload):
    """Forward, backward and update as one graph, so that a step is a single compiled call."""
    torch.compiler.reset()  # or the workloads would share one limit on recompiling `step`
    params, batches = tensors(workload)
    # torch.compile drops in-place updates of a float64 tensor that has no axes.
    params = {name: torch.atleast_1d(param) for name, param in params.items()}
    states = {name: (p, torch.zeros_like(p), torch.zeros_like(p)) for name, p in params.items()}
    count = torch.zeros(())
    gradient = torch.func.grad_and_value(lambda p, x, y: workload.loss(CompiledOps, p, x, y))

    @torch.compile(fullgraph=True, dynamic=False)
    def step(x, y):
        grads, loss = gradient(params, x, y)
        count.add_(1)
        for name, state in states.items():
            fresh = updated(workload, torch.sqrt, state[0], grads[name], *state[1:], count)
            for old, new in zip(state, fresh):
                if new is not old:
                    old.copy_(new)
        return loss

    return per_call(step, batches, torch.Tensor.item)
