"""Train a variational autoencoder (Kingma and Welling, 2014) on 8 by 8 digits, and draw from it.

The digits are scikit-learn's (Alpaydin and Kaynak, 1998).
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F


class VAE(nn.Module):
    def __init__(self):
        self.encoder = nn.MLP([64, 128, 64, 4], activation=F.silu)
        self.decoder = nn.MLP([2, 64, 128, 64], activation=F.silu)

    def loss(self, images):
        """Minus the evidence lower bound, in nats an image."""
        mean, log_variance = np.split(self.encoder(images), 2, axis=1)
        code = mean + mg.exp(log_variance / 2) * mg.random.normal(mean.shape)
        error = F.binary_cross_entropy_with_logits(self.decoder(code), images, reduction="sum")
        divergence = (mean**2 + mg.exp(log_variance) - log_variance - 1).sum() / 2
        return (error + divergence) / len(images)


def main(epochs):
    mg.seed(0)
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train, test = np.split(mg.random.permutation(images), [1500])

    model = VAE()
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    result = mg.fit(model.loss, optimizer, train, epochs=epochs, validation=test, jit=True)
    first, *_, last = result.validation_losses
    print(
        f"held-out loss, in nats an image: {first:.1f} after one epoch, {last:.1f} after {epochs}"
    )

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
    codes = model.encoder(images).data
    dots = left.scatter(codes[:, 0], codes[:, 1], c=labels, cmap="tab10", s=6)
    left.legend(*dots.legend_elements(), fontsize=8, loc="upper right")
    left.set_title("Each digit's code")
    steps = np.linspace(-2, 2, 12)
    drawn = mg.sigmoid(model.decoder([[(x, y) for x in steps] for y in steps[::-1]])).data
    sheet = np.block([[np.pad(image.reshape(8, 8), 1) for image in row] for row in drawn])
    right.imshow(sheet, cmap="gray_r", extent=(-2.18, 2.18, -2.18, 2.18))
    right.set_title("What the decoder draws for each code")
    plt.savefig("vae.png")
    print("saved vae.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for only a few epochs")
    main(epochs=3 if parser.parse_args().quick else 200)
