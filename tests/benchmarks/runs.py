"""Whole runs with compiling included, each on one core of a new process, beside two rivals."""

import contextlib
import os
import time
import warnings

import numpy as np

from .probe import medians_in_turns
from .report import duration, figure, verdict


def library(name):
    """The package, its layers, its functions, and what it makes of a step and of an array."""
    if name == "PyTorch":
        import torch

        return torch, torch.nn, torch.nn.functional, lambda step: step, torch.as_tensor
    import minigrad as mg

    mg.seed(0)
    return mg, mg.nn, mg.nn.functional, mg.jit if name == "jit" else lambda step: step, np.asarray


def adam(lib, params):
    return lib.optim.Adam(params, **({"fused": True} if lib.__name__ == "torch" else {}))


def sampling(name, samples=100, lengths=15, width=32, words=27):
    """A GPT writes words letter by letter, so its context grows."""
    lib, nn, F, wrap, array = library(name)
    letters, places, head = (
        nn.Embedding(words, width),
        nn.Embedding(16, width),
        nn.Linear(width, words),
    )
    blocks = [
        (nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width))
        + (nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width))
        for _ in range(2)
    ]

    @wrap
    def next_letter(context):
        count = len(context)
        x = letters(context) + places.weight[:count]
        for norm, qkv, mix, norm2, up, down in blocks:
            parts = qkv(norm(x)).reshape(count, 12, -1).swapaxes(0, 1)
            seen = F.scaled_dot_product_attention(parts[:4], parts[4:8], parts[8:], is_causal=True)
            x = x + mix(seen.swapaxes(0, 1).reshape(count, width))
            x = x + down(F.gelu(up(norm2(x))))
        return F.softmax(head(x[-1]), -1)

    def run():
        rng = np.random.default_rng(0)
        with lib.no_grad():
            for _ in range(samples):
                context = [0]
                for _ in range(lengths):
                    chances = np.cumsum(next_letter(array(context)).tolist())
                    context.append(int(np.searchsorted(chances, rng.random() * chances[-1])))

    return run


def translator(name, steps=300, width=64, words=300):
    """One GRU reads a sentence and another writes one. Each has from 3 to 9 words."""
    lib, nn, F, wrap, array = library(name)
    parts = [nn.Embedding(words, width) for _ in range(2)] + [
        nn.GRU(width, width) for _ in range(2)
    ]
    source, target, encoder, decoder, head = parts = [*parts, nn.Linear(width, words)]
    optimizer = adam(lib, [p for part in parts for p in part.parameters()])

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        outputs, _ = decoder(target(y[:-1])[:, None], encoder(source(x)[:, None])[1])
        loss = F.cross_entropy(head(outputs[:, 0]), y[1:])
        loss.backward()
        optimizer.step()
        return loss

    rng = np.random.default_rng(0)
    pairs = [[rng.integers(words, size=n) for n in ns] for ns in rng.integers(3, 10, (steps, 2))]
    return lambda: [step(array(x), array(y)).item() for x, y in pairs]


def language_model(name, steps=100, width=200, words=2000):
    """Two layers of LSTM, on 20 passages of 35 words at a time."""
    lib, nn, F, wrap, array = library(name)
    parts = nn.Embedding(words, width), nn.LSTM(width, width, 2), nn.Linear(width, words)
    embedding, lstm, head = parts
    optimizer = adam(lib, [p for part in parts for p in part.parameters()])

    @wrap
    def step(text):
        optimizer.zero_grad()
        logits = head(lstm(embedding(text[:-1]))[0])
        loss = F.cross_entropy(logits.reshape(-1, words), text[1:].reshape(-1))
        loss.backward()
        optimizer.step()
        return loss

    texts = np.random.default_rng(0).integers(words, size=(steps, 36, 20))
    return lambda: [step(array(text)).item() for text in texts]


def classifier(name):
    if name == "scikit-learn":
        from sklearn.neural_network import MLPClassifier
    else:
        from minigrad.estimators import MLPClassifier
    return MLPClassifier(random_state=0)


def grid_search(name):
    from sklearn import datasets, model_selection, preprocessing

    X, y = datasets.load_breast_cancer(return_X_y=True)
    grid = {"hidden_layer_sizes": [(16,), (32, 16)], "alpha": [1e-4, 1e-2, 1.0]}
    search = model_selection.GridSearchCV(classifier(name), grid, cv=3)
    return lambda: search.fit(preprocessing.scale(X), y)


def five_folds(name):
    from sklearn import datasets, model_selection

    (X, y), model = datasets.load_digits(return_X_y=True), classifier(name)
    return lambda: model_selection.cross_val_score(model, X / 16, y)


def several_fits(name, fits=8, epochs=200):
    """One model is fitted again and again, as by a cell of a notebook."""
    mg, nn, F, _, _ = library(name)
    model = nn.Sequential(nn.Embedding(27, 16), nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0))
    text = np.random.default_rng(0).integers(16, size=(9, 4))

    def fit():
        def loss(x, y):
            return F.cross_entropy(model(x).reshape(-1, 16), y.reshape(-1))

        optimizer = mg.optim.Adam(model.parameters())
        mg.fit(loss, optimizer, (text[:-1], text[1:]), epochs=epochs, tol=1e-9)

    return lambda: [fit() for _ in range(fits)]


RUNS = {  # each with its peer and its target
    "100 samples from a GPT, through 15 lengths": (sampling, {}, "PyTorch", 1.5),
    "20 such samples": (sampling, {"samples": 20}, "PyTorch", 1.5),
    "300 steps of a GRU translator, in 49 shapes": (translator, {}, "PyTorch", 1.5),
    "3,000 such steps": (translator, {"steps": 3000}, "PyTorch", 1.5),
    "100 steps of a two-layer LSTM over 2,000 words": (language_model, {}, "PyTorch", 1.5),
    "A grid search of `MLPClassifier` on 569 rows": (grid_search, {}, "scikit-learn", 1.5),
    "Five folds of `MLPClassifier` on digits": (five_folds, {}, "scikit-learn", 3),
    "Eight fits of one transformer, of 200 epochs each": (several_fits, {}, "eager", 1.5),
}


def seconds(what, name):
    """The processor's time for one run, once its libraries are imported and its data is made."""
    import minigrad as mg

    make, sizes, _, _ = RUNS[what]
    run, is_eager = (
        make(name, **sizes),
        name == "eager" and make in (grid_search, five_folds, several_fits),
    )
    with warnings.catch_warnings(), mg.disable_jit() if is_eager else contextlib.nullcontext():
        warnings.simplefilter("ignore")
        start = time.process_time()
        run()
        return time.process_time() - start


@contextlib.contextmanager
def one_core():
    """For the processes that start inside it. On more, a waiting thread's time would count."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def measure(options):
    for what, (_, _, peer, target) in RUNS.items():
        rivals = [(what, name) for name in ("jit", "eager", peer)]
        with one_core():
            ours, eager, theirs = medians_in_turns(seconds, *rivals)
        ratios = f"{figure(theirs / ours)}×, and {figure(eager / ours)}× eager"
        is_met = theirs / ours >= target and ours <= 1.25 * eager
        yield what, duration(ours), f"{peer} {duration(theirs)}", ratios, verdict(target, is_met)
