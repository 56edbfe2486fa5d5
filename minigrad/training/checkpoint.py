"""Saving and loading, as safetensors files. docs/file-format.md describes the format.

The model's tensors have their state-dict names, so that PyTorch reads them. All else is JSON in
the file's metadata, with its arrays stored as tensors whose names start with "minigrad/".
"""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.files import Path, write_atomically
from ..core.interrupts import completely
from ..engine.value import Value
from ..nn import Module
from ..nn.module import Mismatch
from ..optim import Optimizer, Schedule
from ..random import stream

VERSION = 1
_OURS, _CHECKSUM = "minigrad/", "minigrad.sha256"

Model = Module | Mapping[str, Value] | list[Value] | tuple[Value, ...]
Tensors = dict[str, np.ndarray]


def save(
    path: Path,
    model: Model | None = None,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
) -> None:
    """Write a checkpoint of what is given, and of the random state. A crash keeps the old file.

    The model is a Module, or a list or dict of Values and Modules.

    >>> import tempfile
    >>> model = mg.nn.Linear(2, 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.save(f"{folder}/run.safetensors", model, mg.optim.Adam(model.parameters()))
    """
    import json

    import safetensors.numpy

    tensors = {} if model is None else _as_module(model).state_dict()
    if any(name.startswith(_OURS) for name in tensors):
        raise ValueError(f"names that start with {_OURS!r} are reserved: rename the parameter")
    state = {"random": stream.get().words.tolist(), "model": model is not None}
    for name, part in _given(optimizer=optimizer, schedule=schedule).items():
        state[name] = _packed(part.state_dict(), _OURS + name, tensors)
    metadata = {"minigrad.version": str(VERSION), "minigrad.state": json.dumps(state)}
    metadata[_CHECKSUM] = _checksum(tensors, metadata)
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def load(
    path: Path,
    model: Model | None = None,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    *,
    strict: bool = True,
    random: bool = True,
) -> Mismatch:
    """Restore what is given from a checkpoint, or a model from any safetensors file of weights.

    If anything does not fit, it raises ValueError and changes nothing. `strict=False` allows the
    model missing and extra keys, and returns them. `random=False` leaves the random state alone.

    >>> import tempfile
    >>> slope = Value(0.0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.save(f"{folder}/line.safetensors", model={"slope": Value(2.0)})
    ...     mg.load(f"{folder}/line.safetensors", model={"slope": slope})
    Mismatch(missing_keys=[], unexpected_keys=[])
    >>> slope.data
    2.0
    """
    module = None if model is None else _as_module(model)
    # A schedule sets the optimizer's rates as it loads, so the optimizer has the last word.
    parts = _given(schedule=schedule, optimizer=optimizer)
    before = {name: part.state_dict() for name, part in (parts | _given(model=module)).items()}
    groups = schedule.optimizer.param_groups if schedule else []
    rates, words = [group["lr"] for group in groups], stream.get().words

    def undo() -> None:
        for name, part in parts.items():
            part.load_state_dict(before[name])
        if module is not None:
            module.load_state_dict(before["model"], strict=False)
        for group, rate in zip(groups, rates):
            group["lr"] = rate
        stream.get().words = words

    try:
        tensors, metadata = _read_tensors(path)
        weights, saved = _parts(tensors, metadata)
        if lacking := [name for name in before if not saved.get(name)]:
            raise ValueError(f"it holds no {lacking[0]}: leave out `{lacking[0]}=`")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        mismatch = Mismatch([], [])
        if module is not None:
            mismatch = module.load_state_dict(weights, strict=strict)
            if weights and weights.keys().isdisjoint(before["model"]):
                raise ValueError(f"the model has none of its keys, {list(weights)}")
        # Last, since an error that names a key says more. Any error undoes the load.
        if _CHECKSUM in metadata and metadata[_CHECKSUM] != _checksum(tensors, metadata):
            raise ValueError(
                "it is damaged: its contents do not match its checksum. Use another copy, or if "
                f"you edited it on purpose, remove {_CHECKSUM!r} from its metadata"
            )
        if random and "random" in saved:
            stream.get().words = saved["random"]
        return mismatch
    except BaseException as error:
        completely(undo)
        if isinstance(error, (ValueError, TypeError, LookupError)):
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from error
        raise


def _given(**parts: Any) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part is not None}


def _as_module(model: Model) -> Module:
    if isinstance(model, Module):
        return model
    if not isinstance(model, (Mapping, list, tuple)):
        raise TypeError(
            f"a model is a Module, or a list or dict of Values, not {type(model).__name__}: "
            "give the path first, and then the model"
        )
    holder = Module()
    for name, item in model.items() if isinstance(model, Mapping) else enumerate(model):
        if not isinstance(item, (Value, Module)):
            raise TypeError(
                f"a model holds Values, but its item {name!r} is a {type(item).__name__}: "
                "pass the model itself, and not its state_dict()"
            )
        if isinstance(item, Value) and item.node is not None and item.node.op:
            raise TypeError(f"item {name!r} of the model is the result of an op, not a parameter")
        vars(holder)[str(name)] = item
        if isinstance(item, Value) and not item.is_declared:  # a constant, listed to be kept
            holder._buffers = {**holder._buffers, str(name): True}
    return holder


def _parts(tensors: Tensors, metadata: dict[str, str]) -> tuple[Tensors, dict[str, Any]]:
    """The model's weights, and whatever else the file holds."""
    import json

    version = metadata.get("minigrad.version")
    if version not in (None, str(VERSION)):
        raise ValueError(
            f"it is in format version {version}, and this minigrad reads only up to {VERSION}: "
            "upgrade minigrad"
        )
    weights = {name: array for name, array in tensors.items() if not name.startswith(_OURS)}
    weights = {name: x.astype("f4") if x.dtype == "f2" else x for name, x in weights.items()}
    if version is None:
        return weights, {"model": True}
    try:
        saved = json.loads(metadata["minigrad.state"])
        saved["random"] = np.array(saved["random"], np.uint64).reshape(2)
        for name in saved.keys() & {"optimizer", "schedule"}:
            saved[name] = _unpacked(saved[name], tensors)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RuntimeError) as error:
        raise ValueError(f"it is damaged ({type(error).__name__}: {error})") from error
    return weights, saved


def _read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    import safetensors

    with open(path, "rb") as file:  # for Python's own errors about a missing file or a folder
        is_zip = file.read(4) == b"PK\x03\x04"
    try:
        with safetensors.safe_open(path, framework="numpy") as opened:
            tensors = {name: _tensor(opened, name) for name in opened.keys()}  # noqa: SIM118
            return tensors, opened.metadata() or {}
    except safetensors.SafetensorError as error:
        if is_zip:
            raise ValueError(
                "it is a zip archive, as torch.save writes, and loading those can run code: "
                "save the weights with safetensors.torch.save_file"
            ) from error
        raise ValueError(f"it is cut short, or is not a safetensors file ({error})") from error


def _tensor(opened: Any, name: str) -> np.ndarray:
    dtype = opened.get_slice(name).get_dtype()
    if dtype not in ("F64", "F32", "F16", "BOOL") and dtype[0] not in "IU":
        raise ValueError(f"{name!r} has dtype {dtype}: convert it to float32 before saving")
    return opened.get_tensor(name)


def _checksum(tensors: Tensors, metadata: dict[str, str]) -> str:
    """A digest of all that `load` reads."""
    import hashlib

    digest = hashlib.sha256(metadata.get("minigrad.version", "").encode())
    digest.update(metadata.get("minigrad.state", "").encode())
    for name, array in sorted(tensors.items()):
        stored = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        digest.update(f"{name}{stored.dtype.str}{list(stored.shape)}".encode())
        digest.update(stored.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _packed(item: Any, name: str, tensors: Tensors) -> Any:
    """The JSON for some state. Its arrays go into `tensors`, and their names take their place."""
    if isinstance(item, (np.ndarray, np.generic)) and item.dtype.kind in "biuf":
        tensors[name] = np.array(item, order="C")
        return {"array" if isinstance(item, np.ndarray) else "scalar": name}
    if item is None or type(item) in (bool, int, float, str):
        return item
    if type(item) in (list, tuple):
        entries = [_packed(entry, f"{name}/{i}", tensors) for i, entry in enumerate(item)]
        return entries if type(item) is list else {"tuple": entries}
    if type(item) is dict and all(type(key) is str and "/" not in key for key in item):
        return {"dict": {key: _packed(item[key], f"{name}/{key}", tensors) for key in item}}
    raise TypeError(
        f"cannot save {name.removeprefix(_OURS)}, a {type(item).__name__}: state is made of "
        'numbers, text, arrays, lists, tuples, and dicts whose keys are text with no "/"'
    )


def _unpacked(item: Any, tensors: Tensors) -> Any:
    match item:
        case {"array": name}:
            return tensors[name]
        case {"scalar": name}:
            return tensors[name][()]
        case {"tuple": entries}:
            return tuple(_unpacked(entries, tensors))
        case {"dict": entries}:
            return {key: _unpacked(entry, tensors) for key, entry in entries.items()}
        case list():
            return [_unpacked(entry, tensors) for entry in item]
    return item
