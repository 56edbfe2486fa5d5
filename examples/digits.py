"""Train an MLP on scikit-learn's 8 by 8 handwritten digits (Alpaydin and Kaynak, 1998)."""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F


def main(epochs):
    mg.seed(0)
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train, test = np.split(np.random.default_rng(0).permutation(len(labels)), [1400])

    model = nn.MLP([64, 64, 10])
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    def loss(images, labels):
        return F.cross_entropy(model(images), labels)

    start = time.perf_counter()
    result = mg.fit(loss, optimizer, (images[train], labels[train]), epochs=epochs, jit=True)
    seconds = time.perf_counter() - start

    accuracy = np.mean(model(images[test]).argmax(axis=1) == labels[test])
    print(model)
    print(f"{epochs} epochs, compiled, in {seconds:.2f} s: training loss {result.losses[-1]:.4f}")
    print(f"held-out accuracy {accuracy:.1%} on {len(test)} digits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for only a few epochs")
    main(epochs=5 if parser.parse_args().quick else 60)
