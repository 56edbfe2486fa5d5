"""Train a small convolutional GAN (Goodfellow and others, 2014) on 8 by 8 digits, and draw from it.

The digits are scikit-learn's (Alpaydin and Kaynak, 1998).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

NOISE = 16


def main(epochs):
    mg.seed(0)
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)

    generator = nn.Sequential(
        nn.Linear(NOISE, 64 * 2 * 2),
        nn.Unflatten(1, (64, 2, 2)),
        nn.ReLU(),
        nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.ConvTranspose2d(32, 1, 4, stride=2, padding=1),
        nn.Sigmoid(),
    )
    critic = nn.Sequential(nn.Flatten(), nn.MLP([64, 128, 128, 1], nn.LeakyReLU(0.2)))
    optimizers = {
        net: optim.Adam(net.parameters(), 1e-3, (0.5, 0.999)) for net in (generator, critic)
    }

    def error(images, is_real):
        return F.binary_cross_entropy_with_logits(critic(images), is_real)

    def descend(net, loss):
        optimizers[net].zero_grad()  # the other net's pass has left gradients here
        loss.backward()
        optimizers[net].step()

    @mg.jit
    def step(real):
        fake = generator(mg.random.normal((len(real), NOISE)))
        descend(critic, error(real, 1.0) + error(fake.detach(), 0.0))
        descend(generator, error(fake, 1.0))

    for _ in range(epochs):
        for (real,) in mg.batches(images, 64, drop_last=True):
            step(real)

    drawn = generator.eval()(mg.random.normal((1000, NOISE))).data
    read_as = KNeighborsClassifier().fit(pixels, labels).predict(16 * drawn.reshape(-1, 64))
    counts = np.bincount(read_as, minlength=10)
    print(f"{epochs} epochs, with {step.compiles} compilation")
    print(f"of 1,000 drawn digits, so many look like each of 0 to 9: {counts}")

    _, axes = plt.subplots(1, 2, figsize=(8, 4.5), layout="constrained")
    for ax, title, shown in zip(axes, ["Real", "Drawn by the generator"], [images, drawn]):
        rows = F.pad(shown[:64], (1, 1, 1, 1)).reshape(8, 8, 10, 10)
        ax.imshow(rows.swapaxes(1, 2).reshape(80, 80), cmap="gray_r")
        ax.set(title=title, xticks=[], yticks=[])
    plt.savefig("gan.png")
    print("saved gan.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for only one epoch")
    main(epochs=1 if parser.parse_args().quick else 200)
