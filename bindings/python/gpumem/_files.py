"""Copies between buffers and files, and the loading of checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from . import _native
from ._collection import collecting
from ._convert import FilePath, file_path, int32, size_in_bytes
from ._native import check, library
from ._resource import handle_of
from ._safetensors import Shard, read_checkpoint

if TYPE_CHECKING:
    from ._buffers import Buffer
    from ._context import Context

# Ctrl-C is seen between two batches.
_BATCH_BYTES = 1 << 30


class OpenFile(Protocol):
    def fileno(self) -> int: ...


@collecting
def write_from_file(buffer: Buffer, path: FilePath, offset: int | str) -> None:
    name, start = file_path(path), size_in_bytes(offset, "the offset")
    check(library().gpumem_buffer_write_from_file(buffer._settled(), 0, name, start, buffer.nbytes))


@collecting
def read_to_file(buffer: Buffer, path: FilePath) -> None:
    name = file_path(path)
    check(library().gpumem_buffer_read_to_file(buffer._settled(), 0, name, buffer.nbytes))


def copy_batch_from_file(copies: Iterable[tuple[Buffer, int | str]], file: OpenFile | int) -> None:
    """Fills many buffers from an open file or a descriptor, with no pause between them. Waits.

    A copy is a buffer, and the offset in the file at which its bytes start.
    """
    from ._buffers import Buffer

    if not isinstance(file, int) and not hasattr(file, "fileno"):
        raise TypeError(f"expected an open file or a descriptor, not {type(file).__name__}")
    descriptor = int32(file if isinstance(file, int) else file.fileno(), "the descriptor")
    pairs = list(copies)
    batch = (_native.gpumem_file_copy_t * len(pairs))()
    for copy, (buffer, offset) in zip(batch, pairs, strict=True):
        handle_of(buffer, Buffer)
        copy.buffer, copy.size = buffer._settled(), buffer.nbytes
        copy.file_offset = size_in_bytes(offset, "the offset")
    read = library().gpumem_copy_batch_from_file
    collecting(lambda: check(read(batch, len(batch), descriptor)))()


def load_safetensors(context: Context, path: FilePath, **options: Any) -> dict[str, Buffer]:
    """`options` are those of `Context.empty`."""
    _ = context.handle
    shards = read_checkpoint(path)
    buffers: dict[str, Buffer] = {}
    try:
        for shard in shards:
            for name, tensor in shard.tensors.items():
                buffers[name] = context.empty(tensor.shape, tensor.dtype, **options)
        fill_from_shards(buffers, shards)
    except BaseException:
        for buffer in buffers.values():  # or else the traceback would keep them
            buffer._owner.drop()
        raise
    return buffers


def fill_from_shards(buffers: Mapping[str, Buffer], shards: list[Shard]) -> None:
    """There is a buffer of the right size for each tensor's name."""
    for shard in shards:
        batches: dict[int, list[tuple[Buffer, int]]] = {}
        for tensor in sorted(shard.tensors.values(), key=lambda each: each.offset):
            batch = batches.setdefault(tensor.offset // _BATCH_BYTES, [])
            batch.append((buffers[tensor.name], tensor.offset))
        with shard.opened() as file:
            for batch in batches.values():
                copy_batch_from_file(batch, file)
