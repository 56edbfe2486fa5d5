"""Train a GRU to predict the next character of a text, and compare it with a bigram model.

The default text is Python's own help topics. char_gpt.py trains another model in the same way.
"""

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

CONTEXT = 32  # how many characters a model sees
BATCH = 16


class CharGRU(nn.Module):
    def __init__(self, characters, width=96):
        self.embed = nn.Embedding(characters, 32)
        self.gru = nn.GRU(32, width, batch_first=True)
        self.head = nn.Linear(width, characters)

    def forward(self, codes):
        states, _ = self.gru(self.embed(codes))
        return self.head(states)


def read_text(parser, path):
    try:
        # Several topics share one text, which must not be both trained on and held out.
        text = path.read_text("utf-8") if path else "\n".join(dict.fromkeys(topics.values()))
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {path} as UTF-8 text: {error}")
    if len(text) < 1000:
        parser.error(f"{path} has {len(text)} characters: at least 1,000 are needed")
    return text


def windows(codes, starts):
    """Runs of characters, each with one more at its end to predict."""
    return codes[starts[:, None] + np.arange(CONTEXT + 1)]


def bigram_loss(train, held_out, characters):
    """The loss of predicting each character from counts of what followed the one before."""
    counts = np.full((characters, characters), 0.1)
    np.add.at(counts, (train[:-1], train[1:]), 1)
    chances = counts / counts.sum(axis=1, keepdims=True)
    return -np.log(chances[held_out[:, :-1], held_out[:, 1:]]).mean()


@mg.no_grad
def sample(model, codes, length):
    codes, generator = list(codes), mg.random.generator()
    for _ in range(length):
        logits = model([codes[-CONTEXT:]]).data[0, -1]
        codes.append(np.argmax(logits / 0.7 + generator.gumbel(size=len(logits))))
    return codes


def main(make_model, description, lr):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 text file")
    parser.add_argument("--quick", action="store_true", help="train for only a few steps")
    arguments = parser.parse_args()
    rounds, steps = (2, 30) if arguments.quick else (20, 150)

    mg.seed(0)
    alphabet, codes = np.unique(
        list(map(ord, read_text(parser, arguments.text))), return_inverse=True
    )
    # The last tenth is held out. Its first half picks the best weights, and the rest scores them.
    train, *others = np.split(codes, [len(codes) * 18 // 20, len(codes) * 19 // 20])
    validation, test = (
        windows(part, np.arange(0, len(part) - CONTEXT, CONTEXT)[:256]) for part in others
    )

    model = make_model(len(alphabet))
    optimizer = optim.AdamW(model.parameters(), lr=lr)
    schedule = optim.CosineAnnealingLR(optimizer, rounds * steps, warmup=steps // 3)

    def loss_of(rows):
        logits = model(rows[:, :-1])
        return F.cross_entropy(logits.reshape(-1, len(alphabet)), rows[:, 1:].reshape(-1))

    @mg.jit
    def step(rows):
        loss_of(rows).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()

    measure = mg.no_grad(lambda rows: loss_of(rows).item())
    start, generator, best = time.perf_counter(), mg.random.generator(), (np.inf, None)
    for done in range(steps, rounds * steps + 1, steps):
        for starts in generator.integers(len(train) - CONTEXT, size=(steps, BATCH)):
            step(windows(train, starts))
        loss = measure(validation)
        print(f"step {done}: validation loss {loss:.3f}")
        if loss < best[0]:
            best = loss, model.state_dict()
    model.load_state_dict(best[1])
    print(f"compiled and trained in {time.perf_counter() - start:.1f} s\n")

    print("".join(map(chr, alphabet[sample(model, test[0], 40 if arguments.quick else 300)])))
    baseline = bigram_loss(train, test, len(alphabet))
    print(
        f"\nheld-out loss {measure(test):.3f} nats a character; a bigram model's is {baseline:.3f}"
    )


if __name__ == "__main__":
    main(CharGRU, __doc__, lr=1e-2)
