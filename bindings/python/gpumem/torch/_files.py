"""States in the safetensors files that docs/keeping.md describes."""

from __future__ import annotations

import contextlib
import ctypes
import json
import math
import mmap
import os
import pickle
import secrets
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from .._convert import FilePath, file_path, integer
from .._errors import FileError, VersionMismatch
from .._safetensors import LARGEST_JSON, WRITTEN_DTYPES, quoted, read_header
from . import _cuda, _rescue, _tensors
from ._snapshot import Recovered, Snapshot, restore

if TYPE_CHECKING:
    import torch

_BATCH_BYTES = 256 << 20
# What a damaged pickle can raise.
_DAMAGE = (
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
)
_TYPES = {f"torch.{dtype.name}": code for code, dtype in WRITTEN_DTYPES.items()}


def rescue_to_file(state: object, path: FilePath, *, step: int = 0) -> None:
    """Writes a state such as `keep` takes to a file for `load_state`. Works after a fault.

    It passes through a little host memory at a time. The file appears whole or not at all.
    """
    snapshot = Snapshot(state)
    labelled = snapshot.labelled()
    # The format allows no gaps, so the widest elements go first to keep all aligned.
    order = sorted(range(len(labelled)), key=lambda index: -labelled[index][1].itemsize)
    header = _header(labelled, order, integer(step, "the step"), snapshot.host_values)
    for device in {_cuda.device_of(tensor) for tensor in snapshot.tensors}:
        _cuda.finish_work(device)
    with _whole_file(path) as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for piece in _rescued_pieces([labelled[index] for index in order]):
            file.write((ctypes.c_char * piece.nbytes).from_address(piece.data_ptr()))


def _header(
    labelled: list[tuple[str, torch.Tensor]], order: list[int], step: int, host_values: bytes
) -> bytes:
    starts, end = {}, 0
    for index in order:
        starts[index], end = end, end + labelled[index][1].nbytes
    facts = {"version": "1", "name": "", "step": str(step), "host_values": host_values.hex()}
    entries: dict[str, Any] = {"__metadata__": {f"gpumem.{key}": facts[key] for key in facts}}
    for index, (label, tensor) in enumerate(labelled):
        key, known = label, _TYPES.get(str(tensor.dtype))
        while not key or key in entries:
            key += f"#{index}"
        entries[key] = {
            "dtype": known or "U8",
            "shape": [*tensor.shape] if known else [*tensor.shape, tensor.itemsize],
            "data_offsets": [starts[index], starts[index] + tensor.nbytes],
        }
    encoded = json.dumps(entries, separators=(",", ":")).encode()
    if len(encoded) > LARGEST_JSON - 64:
        raise ValueError(f"the host values and keys take more than {LARGEST_JSON} bytes")
    return encoded + b" " * (-(8 + len(encoded)) % 64)


@contextlib.contextmanager
def _whole_file(path: FilePath) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise FileError(f"cannot write {os.fspath(path)}: it is not a regular file")
    partial = os.path.join(os.path.dirname(target), f"gpumem-{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if os.path.exists(target):
                os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def _rescued_pieces(labelled: list[tuple[str, torch.Tensor]]) -> Iterator[torch.Tensor]:
    """Host tensors whose bytes, end to end, are the rows of those on the device."""
    import torch

    batch: list[tuple[str, int, torch.Tensor]] = []
    size = 0

    def flush() -> Iterator[torch.Tensor]:
        _rescue.read([(label, start, piece.untyped_storage()) for label, start, piece in batch])
        yield from (piece.contiguous() for _, _, piece in batch)
        batch.clear()

    for label, tensor in labelled:
        span = _tensors.span_of(tensor)
        stretch = _BATCH_BYTES if tensor.is_contiguous() else max(span, 1)
        for offset in range(0, span, stretch):
            length = min(stretch, span - offset)
            if size + length > _BATCH_BYTES:
                yield from flush()
                size = 0
            piece = torch.empty(length, dtype=torch.uint8, device="cpu")
            if not tensor.is_contiguous():  # as bytes, since not every type can be copied
                strides = [stride * tensor.itemsize for stride in tensor.stride()]
                piece = piece.as_strided((*tensor.shape, tensor.itemsize), (*strides, 1))
            batch.append((label, tensor.data_ptr() + offset, piece))
            size += length
    yield from flush()


def load_state(path: FilePath) -> Recovered:
    """Reads a file of `rescue_to_file` or `gpumem run --save`, as `recover` would give it.

    The tensors are on the CPU, mapped from the file. Of the classes that host values can name, it
    takes plain ones and those in `torch.serialization.get_safe_globals()`.
    """
    import torch

    shard = read_header(Path(os.fsdecode(file_path(path))))
    if (version := shard.notes.get("gpumem.version")) is None:
        raise FileError(f"cannot load {shard.path}: it is not a state that gpumem has saved")
    if version != "1":
        raise VersionMismatch(f"{shard.path} has version {quoted(version)}, and this reads 1")
    with shard.opened() as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    places = list(shard.tensors.values())

    def tensor_at(index: int, dtype: torch.dtype) -> torch.Tensor:
        stored = places[index]
        shape = stored.shape if str(dtype) in _TYPES else stored.shape[:-1]
        if math.prod(shape) * dtype.itemsize != stored.nbytes:
            raise ValueError(f"the tensor {quoted(stored.name)} is not of {dtype}")
        if stored.nbytes == 0:
            return torch.empty(shape, dtype=dtype, device="cpu")
        raw = torch.frombuffer(data[stored.offset :][: stored.nbytes], dtype=torch.uint8)
        return _tensors.viewed(raw, dtype, shape)

    try:
        values, step = shard.notes["gpumem.host_values"], int(shard.notes["gpumem.step"])
        return restore(bytes.fromhex(values), step, tensor_at, is_trusted=False)
    except _DAMAGE as error:
        raise FileError(f"cannot load {shard.path}: {error}") from error
