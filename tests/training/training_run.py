"""A small run with dropout, shuffling, batch statistics and a schedule, for the checkpoint tests.

As a script, it resumes from one checkpoint, trains for three epochs and writes another.
"""

import sys

import numpy as np

import minigrad as mg
from minigrad import nn, optim

X = np.sin(np.arange(60.0)).reshape(20, 3)
Y = np.arange(20) % 2


def build():
    """The model, optimizer and schedule, as keywords for `save` and `load`."""
    layers = [nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.3)]
    model = nn.Sequential(*layers, nn.Linear(4, 2))
    model.temperature = mg.Value(1.0)
    groups = [{"params": model[:].parameters()}, {"params": [model.temperature], "lr": 0.01}]
    optimizer = optim.AdamW(groups, lr=0.05)
    schedule = optim.CosineAnnealingLR(optimizer, 8, warmup=1)
    return {"model": model, "optimizer": optimizer, "schedule": schedule}


def train(model, optimizer, schedule, epochs=3, jit=False):
    def loss(x, y):
        return nn.functional.cross_entropy(model(x) * model.temperature, y)

    mg.fit(loss, optimizer, (X, Y), epochs=epochs, batch_size=8, schedule=schedule, jit=jit)


if __name__ == "__main__":
    source, target, jit = sys.argv[1:]
    run = build()
    mg.load(source, **run)
    train(**run, jit=jit == "True")
    mg.save(target, **run)
