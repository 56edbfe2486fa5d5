"""`export`: record a model, build its file, and check the one against the other."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.extras import require
from ..core.files import Path, write_atomically
from ..core.modes import exporter, grad_level, plain_only, recording, switched
from ..core.reading import as_array
from ..core.refusals import call_strictly
from ..core.standin import new_level
from ..core.trees import leaves
from ..nn.module import Module, on_call
from ..training.models import Models
from .sizes import Free, check_great_length, merged
from .symbols import Recording, Step, blank

Arrays = list[np.ndarray]
# A file takes the oldest set of operators that will do, so that older programs can read it.
_OPSET, _NEWER = 18, {"GroupNormalization": 21, "RMSNormalization": 23}
_MOST_OPEN = 4  # lengths, each of which doubles the recordings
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
    models = Models()  # which also finds the modules that a plain function calls
    if isinstance(model, Module):
        models.note(model)
    with models.evaluating(), switched(recording, False), switched(plain_only, True):
        with np.errstate(all="ignore"):
            content = _most_general_file(_leaving_no_trace(model, models), given, example)
    write_atomically(path, content)


def _leaving_no_trace(model: Any, models: Models) -> Callable[..., Any]:
    """The model, whose modules get back any attribute that a call has set, such as a state."""

    def call(*inputs: Any) -> Any:
        attributes: dict[int, tuple[Module, dict[str, Any]]] = {}

        def note(module: Module) -> None:
            models.note(module)
            for each in () if id(module) in attributes else module.modules():
                attributes.setdefault(id(each), (each, dict(vars(each))))

        try:
            with switched(on_call, note):
                return model(*inputs)
        finally:
            for module, before in attributes.values():
                vars(module).clear()
                vars(module).update(before)

    return call


def _most_general_file(model: Any, given: Arrays, example: Any) -> bytes:
    """Leave open each of the inputs' first two axes that can be: the rows, and perhaps steps."""
    first = _recorded(model, given)
    content = _file(first.steps, given, [], [first])
    _compare(model(*example), _session(content), given)
    # A length that the model's own arrays have could be mistaken for theirs.
    taken = {n for step in first.steps for x in step.inputs for n in np.shape(x)}
    free, errors = list[Free](), []
    for position, axis in [(i, j) for i, x in enumerate(given) for j in range(x.ndim)[:2]]:
        start = min(given[position].shape[axis], 8) + 1
        length = next(n for n in itertools.count(start) if taken.isdisjoint((n, n + 1)))
        for axes in _groups(given, position, axis, free) if len(free) < _MOST_OPEN else ():
            try:
                content = _checked_file(model, given, [*free, Free(axes, length)])
            except Exception as error:  # such as a layer's, for another number of features
                errors.append(error)
            else:
                if given[position].shape[axis] == 1 < len(axes) - axes.count(None):
                    given = _resized(given, [Free(axes, 2)], [2])  # now they may come apart
                    return _most_general_file(model, given, given)
                free.append(Free(axes, length))
                break
    opened = {each.axes[0] for each in free}
    if 0 not in opened and (1 not in opened or len(given[0]) == 1):
        problem = "the file could take no other number of rows than the example has, because"
        raise ValueError(f"{problem} {errors[0]}") from errors[0]
    return content


def _groups(given: Arrays, position: int, axis: int, free: list[Free]) -> list[Any]:
    """The ways in which later inputs may share this axis: for each input, its axis or None."""
    length, choices = given[position].shape[axis], list[Any]()
    for i, x in enumerate(given):
        alike = [j for j in (axis, 1 - axis) if x.shape[j : j + 1] == (length,)]
        alike = [j for j in alike if j not in [each.axes[i] for each in free]]
        choices.append([None] if i < position else [*alike, None])
    groups = [axes for axes in itertools.product(*choices) if axes[position] == axis]
    # Tie as few lengths together as will do. But a length of 1 broadcasts, and so always would.
    return sorted(groups, key=lambda axes: axes.count(None), reverse=length > 1)


def _resized(given: Arrays, free: list[Free], lengths: Any) -> Arrays:
    """The example, cut short or repeated to these lengths."""
    for each, length in zip(free, lengths):
        pairs = zip(given, each.axes)
        given = [x if i is None else x.take(range(length), i, mode="wrap") for x, i in pairs]
    return given


def _checked_file(model: Any, given: Arrays, free: list[Free]) -> bytes:
    corners = itertools.product(*((each.length, each.length + 1) for each in free))
    recordings = [_recorded(model, _resized(given, free, x)) for x in corners]
    content = _file(merged(recordings, free), given, free, recordings)
    lengths = [each.length for each in free]

    def record_longer(extra: int, foretold: Any) -> Recording:
        pairs = zip(_resized(given, free, lengths), free[-1].axes)
        shapes = [[n + extra * (j == axis) for j, n in enumerate(x.shape)] for x, axis in pairs]
        return _recorded(model, [blank(a, x.dtype) for a, x in zip(shapes, given)], foretold)

    check_great_length(recordings[0], recordings[1], record_longer)
    session = _session(content)
    for inputs in given, _resized(given, free, [n + 6 + i for i, n in enumerate(lengths)]):
        _compare(model(*map(np.copy, inputs)), session, inputs)
    for length in range(1, lengths[-1]):
        inputs = _resized(given, free, [*lengths[:-1], length])
        try:
            result = model(*map(np.copy, inputs))
        except (ValueError, IndexError):  # the model itself needs a longer input
            continue
        _compare(result, session, inputs)
    return content


def _recorded(model: Any, inputs: Arrays, foretold: Any = None) -> Recording:
    """A recording, cut down to the steps that the model's results need."""
    g = Recording(foretold=foretold)
    symbols = [g.symbol(x, f"input_{i}") for i, x in enumerate(inputs)]
    with switched(exporter, g.layer), switched(grad_level, new_level()):
        results = list(map(g.symbol, _arrays_in(call_strictly(model, *symbols))))
    needed, steps = {x.name for x in results}, []
    for step in reversed(g.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(x for x in step.inputs if type(x) is str)
            steps.append(step)
    ends = [Step("Identity", [x.name], [f"output_{i}"], {}, "") for i, x in enumerate(results)]
    g.steps = steps[::-1] + ends
    g.outputs = [blank(x.shape, x.dtype) for x in results]
    return g


def _arrays_in(result: Any) -> list[Any]:
    found = [as_array(x) for x in leaves(result) if x is not None]
    if not found:
        raise ValueError("the model returned nothing to export: end `forward` with `return`")
    return found


def _file(steps: list[Step], given: Arrays, free: list[Free], recordings: list[Recording]) -> bytes:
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
        left_open = {each.axes[i]: f"length_{k}" for k, each in enumerate(free)}
        shape = [left_open.get(axis, length) for axis, length in enumerate(x.shape)]
        inputs.append(make.make_tensor_value_info(f"input_{i}", type_of(x.dtype), shape))
    for i, seen in enumerate(zip(*(g.outputs for g in recordings))):
        shape = [each[0] if len(set(each)) == 1 else None for each in zip(*map(np.shape, seen))]
        outputs.append(make.make_tensor_value_info(f"output_{i}", type_of(seen[0].dtype), shape))
    graph = make.make_graph(nodes, "model", inputs, outputs, list(constants.values()))
    opsets = [make.make_opsetid("", max(_NEWER.get(step.kind, _OPSET) for step in steps))]
    file = make.make_model_gen_version(graph, opset_imports=opsets, producer_name="minigrad")
    onnx.checker.check_model(file, full_check=True)
    return file.SerializeToString()


def _session(content: bytes) -> Any:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # it raises what it would print
    return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _compare(result: Any, session: Any, inputs: Arrays) -> None:
    """Shapes are not compared, since `squeeze` in a model drops the axis of a single row."""
    found = session.run(None, {f"input_{i}": x for i, x in enumerate(inputs)})
    for ours, theirs in zip(_arrays_in(result), map(np.ravel, found), strict=True):
        ours = np.asarray(Recording.example(ours), float).ravel()
        margin = _TOLERANCE * np.max(abs(ours), initial=0, where=np.isfinite(ours))
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, margin, equal_nan=True):
            raise ValueError(
                f"the file's results differ from the model's for shapes {[x.shape for x in inputs]}"
                ". A model must make no random draws, and must treat a table as a plain array"
            )
