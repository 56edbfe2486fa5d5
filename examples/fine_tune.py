"""Train a new head for 8 by 8 digits on a frozen ResNet-18 (He and others, 2016).

The weights are the file model.safetensors of https://huggingface.co/timm/resnet18.a1_in1k, trained
on ImageNet (Wightman and others, 2021). Without the file the body stays random, as a baseline.
The digits are scikit-learn's (Alpaydin and Kaynak, 1998).
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

MEAN, SPREAD = np.reshape(
    [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1)
)  # ImageNet's


def normed_conv(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        stride = outputs // inputs
        self.conv1, self.bn1 = normed_conv(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = normed_conv(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(*normed_conv(inputs, outputs, 1, 2) if stride > 1 else ())

    def forward(self, x):
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(self.downsample(x) + change)


class ResNet18(nn.Module):
    """The attributes have the file's names, except for the head, which the file calls `fc`."""

    def __init__(self, classes):
        self.conv1, self.bn1 = normed_conv(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, n // 2), n), Block(n, n)) for n in (64, 128, 256, 512)
        )
        self.head = nn.Linear(512, classes)

    def features(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return F.adaptive_avg_pool2d(x, 1).reshape(len(x), -1)

    def forward(self, images):
        return self.head(self.features(images))


def main(weights, rows, size):
    mg.seed(0)
    model = ResNet18(classes=10)
    if weights:
        print(mg.load(weights, model, strict=False))
    model.requires_grad_(False).eval()  # in eval mode, batch norm keeps ImageNet's statistics
    model.head.requires_grad_(True)

    pixels, labels = load_digits(return_X_y=True)
    chosen = mg.random.permutation(len(labels))[:rows]
    digits, labels = pixels[chosen].reshape(-1, 1, 8, 8) / 16, labels[chosen]

    def features_of(digits):
        return model.features((F.interpolate(digits, size, mode="bilinear") - MEAN) / SPREAD).data

    # A frozen body gives the same features at every epoch, so it runs only once.
    features = np.concatenate([features_of(x) for (x,) in mg.batches(digits, 50, shuffle=False)])
    cut = rows * 3 // 4
    result = mg.fit(
        lambda x, y: F.cross_entropy(model.head(x), y),
        optim.Adam(model.head.parameters(), lr=0.01),
        (features[:cut], labels[:cut]),
        validation=(features[cut:], labels[cut:]),
        metrics={"accuracy": lambda x, y: np.mean(model.head(x).argmax(axis=1) == y)},
    )
    print(f"held-out accuracy {result.metrics['accuracy'][-1]:.1%} on {rows - cut} digits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="?", help="the path of model.safetensors")
    parser.add_argument("--quick", action="store_true", help="use a few small images")
    options = parser.parse_args()
    main(options.weights, *((40, 32) if options.quick else (800, 96)))
