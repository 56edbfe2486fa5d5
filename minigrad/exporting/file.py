"""`export`: record a model, build its file, and check the one against the other."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.arrays import as_array
from ..core.extras import require
from ..core.files import Path, write_atomically
from ..core.modes import exporter, grad_level, plain_only, recording, switched
from ..core.refusals import call_strictly
from ..core.standin import new_level
from ..core.trees import leaves
from ..nn.module import Module
from .sizes import Free, merged
from .symbols import Recording, Step

Arrays = list[np.ndarray]
# A file takes the oldest set of operators that will do, so that older programs can read it.
_OPSET, _NEWER = 18, {"GroupNormalization": 21, "RMSNormalization": 23}
_TOLERANCE = 1e-4  # of a result's largest entry


def export(path: Path, model: Callable[..., Any], *example: Any) -> None:
    """Write a model in eval mode as an ONNX file, which takes any number of rows.

    `example` has an array for each of the model's arguments, in the dtype that the file is to take.
    Nothing is written unless the file gives the model's own results in ONNX Runtime.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.export(f"{folder}/net.onnx", mg.nn.MLP([2, 8, 1]), np.ones((1, 2), np.float32))
    """
    given = [np.array(Recording.example(as_array(x))) for x in example]
    if not (given and given[0].ndim and all(x.size for x in given)):
        raise ValueError("export needs an example of each input, with a row or more, such as X[:1]")
    modules = model.modules() if isinstance(model, Module) else []
    modes = [module.training for module in modules]
    try:
        if isinstance(model, Module):
            model.eval()
        with switched(recording, False), switched(plain_only, True):
            content = _most_general_file(model, given)
    finally:
        for module, mode in zip(modules, modes):
            module.training = mode
    write_atomically(path, content)


def _most_general_file(model: Any, given: Arrays) -> bytes:
    """Leave open each of the first two axes that can be: the rows, and perhaps the steps."""
    content, free, errors = _checked_file(model, given, []), list[Free](), []
    for axis in range(min(2, given[0].ndim)):
        for candidate in _candidates(given, axis, free):
            try:
                content = _checked_file(model, given, [*free, candidate])
            except Exception as error:  # such as a layer's, for another number of features
                errors.append(error)
            else:
                free.append(candidate)
                break
    if not free:
        problem = "the file could take no other number of rows than the example has, because"
        raise ValueError(f"{problem} {errors[0]}") from errors[0]
    return content


def _candidates(given: Arrays, axis: int, free: list[Free]) -> Iterator[Free]:
    """The ways in which the other inputs may share this axis of the first, likeliest first."""
    length, choices = given[0].shape[axis], []
    for position, x in enumerate(given[1:], 1):
        taken = [each.axes[position] for each in free]
        alike = [i for i in (axis, 1 - axis) if x.shape[i : i + 1] == (length,) and i not in taken]
        choices.append([*alike, None])
    return (Free((axis, *axes), min(length, 8) + 1) for axes in itertools.product(*choices))


def _resized(given: Arrays, free: list[Free], lengths: Any) -> Arrays:
    """The example, cut short or repeated to these lengths."""
    for each, length in zip(free, lengths):
        pairs = zip(given, each.axes)
        given = [x if i is None else x.take(range(length), i, mode="wrap") for x, i in pairs]
    return given


def _checked_file(model: Any, given: Arrays, free: list[Free]) -> bytes:
    corners = itertools.product(*((each.length, each.length + 1) for each in free))
    recordings, results = zip(*(_recorded(model, _resized(given, free, x)) for x in corners))
    content = _file(merged(list(recordings), free), given, free, results)
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # it raises what it would print
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    others = [each.length + 6 + i for i, each in enumerate(free)]
    for inputs in [given, _resized(given, free, others)] if free else [given]:
        _compare(model, session, inputs)
    return content


def _recorded(model: Any, inputs: Arrays) -> tuple[list[Step], Arrays]:
    """The steps that the results need, and the results."""
    g = Recording()
    symbols = [g.symbol(x, f"input_{i}") for i, x in enumerate(inputs)]
    with switched(exporter, g.layer), switched(grad_level, new_level()):
        results = list(map(g.symbol, _arrays_in(call_strictly(model, *symbols))))
    needed, steps = {x.name for x in results}, []
    for step in reversed(g.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(x for x in step.inputs if type(x) is str)
            steps.append(step)
    ends = [Step("Identity", [x.name], [f"output_{i}"], {}, "") for i, x in enumerate(results)]
    return steps[::-1] + ends, [x.example for x in results]


def _arrays_in(result: Any) -> list[Any]:
    found = [as_array(x) for x in leaves(result) if x is not None]
    if not found:
        raise ValueError("the model returned nothing to export: end `forward` with `return`")
    return found


def _file(steps: list[Step], given: Arrays, free: list[Free], results: Any) -> bytes:
    onnx = require("onnx", "onnx")
    make, type_of = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype
    constants: dict[Any, Any] = {}  # each once, however many steps read it

    def name_of(x: str | np.ndarray) -> str:
        if isinstance(x, str):
            return x
        tensor = onnx.numpy_helper.from_array(x, f"constant_{len(constants)}")
        return constants.setdefault((x.dtype, x.shape, tensor.raw_data), tensor).name

    nodes, inputs, outputs = [], [], []
    for kind, sources, names, attributes, _ in steps:
        attributes = {key: type_of(x) if key == "to" else x for key, x in attributes.items()}
        nodes.append(make.make_node(kind, list(map(name_of, sources)), names, **attributes))
    for i, x in enumerate(given):
        left_open = {each.axes[i]: f"length_{each.axes[0]}" for each in free}
        shape = [left_open.get(axis, length) for axis, length in enumerate(x.shape)]
        inputs.append(make.make_tensor_value_info(f"input_{i}", type_of(x.dtype), shape))
    for i, seen in enumerate(zip(*results)):
        shape = [each[0] if len(set(each)) == 1 else None for each in zip(*map(np.shape, seen))]
        outputs.append(make.make_tensor_value_info(f"output_{i}", type_of(seen[0].dtype), shape))
    graph = make.make_graph(nodes, "model", inputs, outputs, list(constants.values()))
    opsets = [make.make_opsetid("", max(_NEWER.get(step.kind, _OPSET) for step in steps))]
    file = make.make_model_gen_version(graph, opset_imports=opsets, producer_name="minigrad")
    onnx.checker.check_model(file, full_check=True)
    return file.SerializeToString()


def _compare(model: Any, session: Any, inputs: Arrays) -> None:
    found = session.run(None, {f"input_{i}": x for i, x in enumerate(inputs)})
    for ours, theirs in zip(_arrays_in(model(*map(np.copy, inputs))), found, strict=True):
        ours = np.asarray(Recording.example(ours), float)
        margin = _TOLERANCE * np.max(abs(ours), initial=0, where=np.isfinite(ours))
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, margin, equal_nan=True):
            raise ValueError(
                f"the file's results differ from the model's for shapes {[x.shape for x in inputs]}"
                ". A model must give the same results each time, with no random draws"
            )
