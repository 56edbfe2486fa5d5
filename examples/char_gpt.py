"""Train a small GPT to predict the next character of a text, and compare it with a bigram model.

The default text is Python's own help topics. The training loop is the one in char_gru.py.
"""

import numpy as np
from char_gru import CONTEXT, main

from minigrad import nn


class Block(nn.Module):
    def __init__(self, width, heads):
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        normed = self.norm(x)
        attended, _ = self.attention(normed, normed, normed, is_causal=True, need_weights=False)
        x = x + attended
        return x + self.feed_forward(x)


class GPT(nn.Module):
    def __init__(self, characters, width=64, heads=4, blocks=2):
        self.embed = nn.Embedding(characters, width)
        self.position = nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(blocks)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, characters))

    def forward(self, codes):
        x = self.embed(codes)
        return self.head(self.blocks(x + self.position(np.arange(x.shape[1]))))


if __name__ == "__main__":
    main(GPT, __doc__, lr=5e-3)
