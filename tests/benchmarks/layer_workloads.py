"""Nets as people write them. Each takes `nn`, which is minigrad's or PyTorch's.

It gives the net, the shape of an input, and the number of classes, or None to regress on images.
"""

import numpy as np


def sizer(seed):
    """A function that gives each size as it is or, with a seed, another near it."""
    rng = np.random.default_rng(seed)
    return lambda size: size if seed is None else round(size * 1.5 ** rng.uniform(-1, 1))


def convnet(nn, sized):
    first, second, units, side = sized(32), sized(64), sized(128), sized(28)
    net = nn.Sequential(
        *(nn.Conv2d(1, first, 3), nn.ReLU(), nn.Conv2d(first, second, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(second * ((side - 4) // 2) ** 2, units)),
        *(nn.ReLU(), nn.Linear(units, 10)),
    )
    return net, (sized(64), 1, side, side), 10


def resnet(nn, sized):
    def convolved(inputs, outputs, size=3, stride=1):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            self.first = convolved(inputs, outputs, stride=stride)
            self.second = convolved(outputs, outputs)
            self.skip = convolved(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            relu = nn.functional.relu
            return relu(self.second(relu(self.first(x))) + self.skip(x))

    width, side = sized(16), sized(32)
    net = nn.Sequential(
        *(convolved(3, width), nn.ReLU(), Block(width, width, 1), Block(width, 2 * width, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 10)),
    )
    return net, (sized(32), 3, side, side), 10


def upsampler(nn, sized):
    def doubled(inputs, outputs):
        conv = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
        return conv, nn.BatchNorm2d(outputs), nn.ReLU()

    width, side = sized(16), sized(4)
    stages = *doubled(4 * width, 2 * width), *doubled(2 * width, width)
    net = nn.Sequential(*stages, nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Tanh())
    return net, (sized(32), 4 * width, side, side), None


def lstm(nn, sized):
    class Net(nn.Module):
        def __init__(self, features, width):
            super().__init__()
            self.lstm = nn.LSTM(features, width, batch_first=True)
            self.head = nn.Linear(width, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    features = sized(16)
    return Net(features, sized(64)), (sized(16), sized(100), features), 10


def encoder(nn, sized):
    width, tokens = 4 * sized(16), sized(32)
    layers = [
        nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        for _ in range(2)
    ]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(tokens * width, 10))
    return net, (sized(16), tokens, width), 10


def words(nn, sized):
    width, tokens = sized(32), sized(8)
    table = nn.Embedding(sized(30_000), width)
    return (
        nn.Sequential(table, nn.Flatten(), nn.Linear(tokens * width, 10)),
        (sized(128), tokens),
        10,
    )


# With the speed-up over PyTorch eager that a compiled training step should have.
WORKLOADS = {
    "convnet": (convnet, 1.8),
    "resnet": (resnet, 1.8),
    "upsampler": (upsampler, 2),
    "lstm": (lstm, 2),
    "encoder": (encoder, 3),
    "words": (words, 3),
}
