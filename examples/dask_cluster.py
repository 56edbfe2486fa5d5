"""Use many processes or machines with Dask: a sweep of fits, and one model's gradient in shards.

It starts a cluster on this machine, unless given the address of your own scheduler, whose
workers need minigrad installed. Dask is in the `examples` extra.
"""

import argparse
import contextlib
import itertools

import numpy as np
from dask.distributed import Client, LocalCluster

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F


def spirals(rows, seed):
    """Points on three noisy arms of a spiral, and the arm of each."""
    rng = np.random.default_rng(seed)
    radius, arm = rng.uniform(0.1, 1, rows), rng.integers(3, size=rows)
    angle = 2 * np.pi * arm / 3 + 5 * radius + rng.normal(0, 0.2, rows)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), arm


def accuracy(model, data):
    points, arms = data
    return np.mean(model(points).data.argmax(axis=1) == arms)


def train(width, lr, epochs, data):
    """One compiled fit, on a worker. The trained model comes back by pickle."""
    mg.seed(0)
    model = nn.MLP([2, width, width, 3], activation=mg.tanh)
    optimizer = optim.Adam(model.parameters(), lr=lr)
    mg.fit(lambda x, y: F.cross_entropy(model(x), y), optimizer, data, epochs=epochs, jit=True)
    return model


def sweep(client, settings, epochs, data):
    """A trained model for each (width, lr)."""
    (shared,) = client.scatter([data], broadcast=True)
    return client.gather([client.submit(train, *each, epochs, shared) for each in settings])


def shard_gradient(model, shard):
    """The number of rows in a shard, their summed loss and its gradients."""
    points, arms = shard
    loss = F.cross_entropy(model(points), arms, reduction="sum")
    return len(arms), loss.item(), mg.gradients(loss, list(model.parameters()))


def scatter_rows(client, data, count):
    """Send the rows to the workers once, so that only the model travels at each step."""
    shards = zip(*(np.array_split(array, count) for array in data))
    return client.scatter([shard for shard in shards if len(shard[0])], hash=False)


def backward_on_cluster(client, model, shards):
    """Set each `.grad` to that of the mean loss over all rows, and return that loss."""
    tasks = [client.submit(shard_gradient, model, shard, pure=False) for shard in shards]
    rows, losses, grads = zip(*client.gather(tasks))
    for param, parts in zip(model.parameters(), zip(*grads)):
        param.grad = sum(parts) / sum(rows)
    return sum(losses) / sum(rows)


@contextlib.contextmanager
def connect(scheduler=None):
    """A client of that scheduler, or of two local workers that listen on loopback only."""
    with contextlib.ExitStack() as stack:
        if scheduler is None:
            local = LocalCluster(
                n_workers=2,
                threads_per_worker=1,  # mg.seed sets one random state for a whole process
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health-check port
            )
            scheduler = stack.enter_context(local)
        yield stack.enter_context(Client(scheduler))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", help="the address of a running Dask scheduler")
    parser.add_argument("--quick", action="store_true", help="a few short runs")
    options = parser.parse_args()
    data, held_out = spirals(2000, seed=0), spirals(1000, seed=1)
    settings = list(itertools.product([8] if options.quick else [4, 8, 32], [0.001, 0.01]))
    epochs, steps = (5, 5) if options.quick else (30, 200)

    with connect(options.scheduler) as client:
        print("A sweep, with one compiled fit to a task")
        for (width, lr), model in zip(settings, sweep(client, settings, epochs, data)):
            print(f"  width {width:2}, rate {lr:<5}: {accuracy(model, held_out):.1%} held out")

        print("One model, with its gradient summed over shards of the rows")
        mg.seed(0)
        model = nn.MLP([2, 32, 32, 3], activation=mg.tanh)
        optimizer = optim.Adam(model.parameters(), lr=0.03)
        shards = scatter_rows(client, data, max(2, len(client.nthreads())))
        for _ in range(steps):
            loss = backward_on_cluster(client, model, shards)
            optimizer.step()
        print(f"  loss {loss:.3f} after {steps} steps: {accuracy(model, held_out):.1%} held out")


if __name__ == "__main__":
    main()
