"""Tell two moons apart, twice: with a Value for every number, and then with tensors."""

import argparse
import itertools
import time

import numpy as np
from sklearn.datasets import make_moons

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F


class Neuron(nn.Module):
    def __init__(self, inputs):
        weights = mg.random.generator().uniform(-1, 1, inputs)
        self.weights = [Value(weight) for weight in weights.tolist()]
        self.bias = Value(0.0)

    def forward(self, inputs):
        return sum((weight * x for weight, x in zip(self.weights, inputs)), self.bias)


class ScalarNet(nn.Module):
    """Scores one point, given as a list of numbers."""

    def __init__(self, sizes):
        self.layers = [
            [Neuron(inputs) for _ in range(outputs)]
            for inputs, outputs in itertools.pairwise(sizes)
        ]

    def forward(self, point):
        *hidden, (last,) = self.layers
        for layer in hidden:
            point = [neuron(point).tanh() for neuron in layer]
        return last(point)


def with_scalars(sizes, points, labels, epochs):
    model = ScalarNet(sizes)
    rows = list(zip(points.tolist(), (2.0 * labels - 1).tolist()))

    def loss():
        return sum(mg.softplus(-sign * model(point)) for point, sign in rows) / len(rows)

    mg.fit(loss, optim.Adam(model.parameters(), lr=0.02), epochs=epochs, jit=True)
    return lambda points: np.array([model(point).data for point in points.tolist()])


def with_tensors(sizes, points, labels, epochs):
    model = nn.MLP(sizes, activation=mg.tanh)

    def loss():
        return F.binary_cross_entropy_with_logits(model(points)[:, 0], labels)

    mg.fit(loss, optim.Adam(model.parameters(), lr=0.02), epochs=epochs, jit=True)
    return lambda points: model(points).data[:, 0]


def main(sizes, count, epochs):
    mg.seed(0)
    points, labels = make_moons(count, noise=0.1, random_state=0)
    new_points, new_labels = make_moons(500, noise=0.1, random_state=1)
    for name, train in (("scalar Values", with_scalars), ("tensors", with_tensors)):
        start = time.perf_counter()
        score = train(sizes, points, labels, epochs)
        seconds = time.perf_counter() - start
        accuracy = np.mean((score(new_points) > 0) == new_labels)
        print(f"{name}: {epochs} steps, compiled, in {seconds:.2f} s")
        print(f"  held-out accuracy {accuracy:.1%} on {len(new_labels)} points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train a smaller net on fewer points")
    if parser.parse_args().quick:
        main([2, 4, 1], count=20, epochs=200)
    else:
        main([2, 16, 16, 1], count=100, epochs=200)
