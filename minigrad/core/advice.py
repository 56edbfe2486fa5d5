"""PyTorch's spellings that minigrad lacks, each with what to write instead."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_ONE_DEVICE = "there is only the CPU, so leave it out"
_KEYWORDS = {
    "dim": "write `axis=`",
    "dims": "write `axis=`",
    "keepdim": "write `keepdims=`",
    "unbiased": "write `ddof=1` for True, and leave it out for False",
    "retain_graph": "a graph is always kept, so leave it out",
    "create_graph": "write mg.gradients(output, inputs, create_graph=True)",
    "learning_rate": "write `lr=`",
}
OF_A_VALUE = {
    "view view_as": "write v.reshape(...)",
    "permute": "write v.transpose(...)",
    "t": "write v.T",
    "unsqueeze": "write np.expand_dims(v, axis), or index with None",
    "expand expand_as": "write np.broadcast_to(v, shape)",
    "chunk split": "write np.split(v, number_of_parts, axis)",
    "gather": "write np.take_along_axis(v, indices, axis)",
    "masked_fill": "write np.where(mask, fill, v)",
    "clamp": "write v.clip(low, high)",
    "pow": "write v ** exponent",
    "matmul mm bmm": "write v @ w",
    "norm": "write np.linalg.norm(v)",
    "clone": "write v.copy()",
    "numpy": "write v.data",
    "dim": "write v.ndim",
    "numel": "write v.size",
    "float double long type": "write v.astype(dtype)",
    "to": f"for a dtype write v.astype(dtype), and for a device, {_ONE_DEVICE}",
    "cpu cuda device": _ONE_DEVICE,
    "contiguous retain_grad": "it is never needed, so leave it out",
    "requires_grad_": "set v.requires_grad",
    "zero_ fill_ copy_ add_ sub_ mul_ div_ clamp_": "assign to v.data",
    "fill": "write v[...] = number",
    "sort": "write np.sort(v)",
    "flat": "write v.ravel()",
    "normal_ uniform_": "use the function of that name in nn.init",
}
OF_A_MODULE = {
    "half bfloat16": "there are only float32 and float64, so write .float()",
    "to": f"for a dtype write .float() or .double(), and for a device, {_ONE_DEVICE}",
    "cpu cuda": _ONE_DEVICE,
    "predict": "call the model, as in model(x).data. To switch dropout off, call .eval() first",
    "predict_proba": "write mg.softmax(model(x)).data",
    "fit": "write mg.fit(loss, optimizer, (x, y)), or use minigrad.estimators",
    "add_module register_parameter": "set an attribute, or .append to a Sequential",
}
_OF_THE_PACKAGE = {
    "tensor Tensor from_numpy": "write Value(x) for what needs a gradient, and else use the array",
    "zeros ones full eye arange linspace": "use NumPy's, in Value(...) if it needs a gradient",
    "rand rand_like": "write mg.random.uniform(shape)",
    "randn randn_like normal": "write mg.random.normal(shape)",
    "randint": "write mg.random.integers(low, high, shape)",
    "randperm": "write mg.random.permutation(n)",
    "bernoulli": "write mg.random.bernoulli(p)",
    "multinomial distributions": "draw with mg.random.categorical(logits) and its kin",
    "utils": "for a DataLoader write mg.batches(data, batch_size), or pass the data to mg.fit",
    "autograd": "use mg.gradients, mg.grad, mg.gradcheck or mg.primitive",
    "estimators": "it loads scikit-learn, so write `import minigrad.estimators` first",
    "inference_mode": "write mg.no_grad",
    "cuda device": _ONE_DEVICE,
    "mm bmm": "write x @ y",
    "permute": "write np.transpose",
    "chunk": "write np.split",
    "gather": "write np.take_along_axis",
    "topk": "use np.argsort",
    "cat": "write np.concatenate",
    "clamp": "write np.clip",
    "unsqueeze": "write np.expand_dims",
    "manual_seed": "write mg.seed",
    "compile": "write mg.jit",
}
# For layers, each remedy serves the function too: `PReLU` and `prelu` are looked up alike.
# A name with no 1d, 2d or 3d stands for all three.
_OF_LAYERS = {
    "Conv3d ConvTranspose3d": "convolution is over one axis or two, so add up conv2d over slices",
    "InstanceNorm LazyInstanceNorm": "use nn.GroupNorm, with a group for each channel",
    "ZeroPad ConstantPad ReflectionPad ReplicationPad CircularPad": "use F.pad, with its `mode`",
    "UpsamplingNearest UpsamplingBilinear upsample upsample_nearest upsample_bilinear MaxUnpool": (
        "use nn.Upsample or F.interpolate"
    ),
    "PixelShuffle PixelUnshuffle ChannelShuffle": "use .reshape and .transpose",
    "Bilinear": 'write np.einsum("ni,oij,nj->no", x1, weight, x2)',
    "PairwiseDistance pdist": "write np.linalg.norm(x1 - x2, axis=-1)",
    "CosineEmbeddingLoss": "write it with F.cosine_similarity",
    "HingeEmbeddingLoss MarginRankingLoss MultiMarginLoss TripletMarginLoss": (
        "write a hinge, such as mg.relu(margin - gap).mean()"
    ),
    "SoftMarginLoss MultiLabelSoftMarginLoss": "use nn.BCEWithLogitsLoss, with targets of 0 and 1",
    "PoissonNLLLoss": "write (mg.exp(x) - target * x).mean()",
    "GaussianNLLLoss": "write (mg.log(var) + (x - target) ** 2 / var).mean() / 2",
    "CTCLoss": "write its recursion with np.logaddexp",
    "Softmin": "write mg.softmax(-x)",
    "Softsign": "write x / (1 + abs(x))",
    "Hardsigmoid": "write np.clip(x / 6 + 0.5, 0, 1)",
    "Hardswish": "write x * np.clip(x / 6 + 0.5, 0, 1)",
    "Threshold Hardshrink Softshrink": "write it with np.where",
    "Buffer": "use the module's register_buffer",
    "PReLU": "write np.where(x > 0, x, slope * x), with a Value for the slope",
    "ReLU6 Hardtanh": "write np.clip(x, low, high)",
    "LogSigmoid": "write -mg.softplus(-x)",
    "Mish": "write x * mg.tanh(mg.softplus(x))",
    "SELU": "write 1.0507 * F.elu(x, 1.6733)",
    "GLU": "write a * mg.sigmoid(b), for the halves from np.split",
    "CosineSimilarity": "use F.cosine_similarity",
    "EmbeddingBag": "use nn.Embedding, and .mean(axis=1)",
    "LazyLinear LazyConv LazyBatchNorm": "leave out `Lazy`, and give the input's size",
    "ParameterList ParameterDict": "keep the Values in a plain list or dict",
    "Transformer TransformerDecoder TransformerDecoderLayer": (
        "for a GPT use nn.TransformerEncoder with is_causal=True, and for attention to another "
        "sequence, nn.MultiheadAttention"
    ),
    "gumbel_softmax": "write mg.softmax((x - np.log(-np.log(mg.random.uniform(x.shape)))) / tau)",
    "DataParallel": _ONE_DEVICE,
}
_OF_OPTIMIZERS = {
    "Adamax NAdam RAdam SparseAdam Adafactor Muon": "use Adam, or override Optimizer.update",
    "ASGD Rprop": "use SGD or RMSprop, or override Optimizer.update",
    "LinearLR ConstantLR SequentialLR": "for a warm-up, give any schedule `warmup=`",
    "LambdaLR MultiplicativeLR PolynomialLR LRScheduler": "subclass Schedule and override `rate`",
    "MultiStepLR": "use StepLR, or subclass Schedule and override `rate`",
    "CyclicLR CosineAnnealingWarmRestarts": "use OneCycleLR or CosineAnnealingLR",
    "swa_utils": "average the arrays of several state_dict()s",
    "ChainedScheduler": "step each schedule in turn",
}
_OF_MODULES = {
    "minigrad.nn": _OF_LAYERS,
    "minigrad.optim": _OF_OPTIMIZERS,
    "minigrad.scipy": {
        "solve inv det eigh eigvalsh svd svdvals qr lstsq pinv norm": "use that of np.linalg",
    },
}


def unknown_keywords(function: str, names: Iterable[str]) -> TypeError:
    """The error for keywords that a function lacks, with our spelling of each."""
    faults = [f"`{name}=`: {_KEYWORDS.get(name, 'leave it out')}" for name in names]
    return TypeError(f"{function} has no {', and no '.join(faults)}")


def explain_keywords(function: str, keywords: Iterable[str]) -> None:
    """For a call that has failed: raise a better error if it had `dim=` or its kin."""
    if foreign := [name for name in keywords if name in _KEYWORDS]:
        raise unknown_keywords(function, foreign) from None


def explaining_keywords(function: Function) -> Function:
    """The same function, which answers `dim=` and its kin with what to write."""

    @functools.wraps(function)
    def explaining(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            explain_keywords(function.__name__, kwargs)
            raise

    return cast(Function, explaining)


def explaining_fit(fit: Function) -> Function:
    """The same `fit`, which answers the arguments that other libraries' take."""

    @functools.wraps(fit)
    def explaining(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 3:
            raise TypeError(
                "fit takes its data as one tuple, and all else by keyword: write "
                "fit(loss, optimizer, (x, y), epochs=100)"
            )
        if kwargs.keys() & {"lr", "learning_rate"}:
            raise TypeError("the rate is the optimizer's: write optim.GD(params, lr=0.01)")
        return fit(*args, **kwargs)

    return cast(Function, explaining)


class _Missing:
    """An attribute that only raises. A `__getattr__` would slow down every other attribute."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise AttributeError(self.message)


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: remedy for names, remedy in table.items() for name in names.split()}


def explain_missing(cls: type, remedies: dict[str, str]) -> None:
    """Make a class answer PyTorch's attributes with ours."""
    for name, remedy in _by_name(remedies).items():
        setattr(cls, name, _Missing(f"a {cls.__name__} has no `.{name}`: {remedy}"))


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def missing_names(members: dict[str, Any]) -> Callable[[str], NoReturn]:
    """A `__getattr__` for the module with these globals, which names the nearest that we have."""

    def missing(name: str) -> NoReturn:
        module = members["__name__"]
        if name.startswith("_"):  # as `import` asks for `__path__`, and needs no advice
            raise AttributeError(f"{module} has no `{name}`")
        table = _by_name(_OF_MODULES.get(".".join(module.split(".")[:2]), _OF_THE_PACKAGE))
        remedies = {_plain(key): remedy for key, remedy in table.items()}
        remedy = remedies.get(_plain(name)) or remedies.get(re.sub(r"\dd$", "", _plain(name)))
        raise AttributeError(f"{module} has no `{name}`: {remedy or _nearest(name, members)}")

    return missing


def _nearest(name: str, members: dict[str, Any]) -> str:
    import difflib

    if members["__name__"] == "minigrad" and hasattr(np, name):
        return f"write np.{name}"
    if members["__name__"].startswith("minigrad.scipy"):
        return "write it with those that are there, or give SciPy's a rule with mg.primitive"
    ours = {
        _plain(key): key
        for key, item in members.items()
        if getattr(item, "__module__", "").startswith("minigrad.") and not key.startswith("_")
    }
    near = [ours[key] for key in difflib.get_close_matches(_plain(name), ours)]
    if near:
        return f"the nearest in name {'are' if near[1:] else 'is'} {', '.join(near)}"
    return "write it with NumPy's functions, which take Values"
