"""The safetensors format: its types, and the headers and indexes that say where tensors lie.

Nothing in them is trusted, and nothing here touches a GPU.
"""

import contextlib
import json
import math
import os
import reprlib
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from ._convert import FilePath, file_path
from ._dtypes import BYTE, DType, as_dtype, as_shape
from ._errors import FileError, OutOfRange

DTYPES: dict[str, DType] = {
    code: as_dtype(name)
    for code, name in {
        "BOOL": "bool",
        "U8": "uint8",
        "I8": "int8",
        "U16": "uint16",
        "I16": "int16",
        "U32": "uint32",
        "I32": "int32",
        "U64": "uint64",
        "I64": "int64",
        "F16": "float16",
        "BF16": "bfloat16",
        "F32": "float32",
        "F64": "float64",
        "C64": "complex64",
        "F8_E4M3": "float8_e4m3fn",
        "F8_E4M3FNUZ": "float8_e4m3fnuz",
        "F8_E5M2": "float8_e5m2",
        "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F8_E8M0": "float8_e8m0fnu",
    }.items()
}
"""The format's types whose elements take whole bytes."""

_NEWEST = ("C64", "F8_E4M3FNUZ", "F8_E5M2FNUZ", "F8_E8M0")
WRITTEN_DTYPES = {code: dtype for code, dtype in DTYPES.items() if code not in _NEWEST}
"""Those of a saved state. A reader refuses a whole file for one type that it does not know."""

# The others have their bits, and the type of the bytes that they are packed into.
_PACKED = {"F4": (4, as_dtype("float4_e2m1fn_x2")), "F6_E2M3": (6, BYTE), "F6_E3M2": (6, BYTE)}

LARGEST_JSON = 100_000_000
MOST_TENSORS = 1_000_000
_MOST_BRACKETS = 4 * MOST_TENSORS
_MOST_AXES = 64
_LENGTH_SIZE = 8
_LFS_POINTER = b"version https://git-lfs"

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 200, 2
quoted = _brief.repr
"""A value from a file, as short and harmless text for a message."""


class _DamageError(Exception):
    """`_opened` adds the file's name."""


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]
    dtype: DType
    offset: int
    """From the start of the file."""
    nbytes: int


@dataclass(frozen=True)
class Shard:
    """A file whose header has been checked. It is not held open, as there may be thousands."""

    path: Path
    tensors: dict[str, StoredTensor]
    version: tuple[int, ...]
    notes: dict[str, str]
    """Its "__metadata__"."""

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Makes sure, before and after, that it is still the file that the header came from."""
        with _opened(self.path) as file:
            self._require_unchanged(file)
            yield file
            self._require_unchanged(file)

    def _require_unchanged(self, file: BinaryIO) -> None:
        if _version_of(file) != self.version:
            raise _DamageError("it changed while it was being loaded")


def read_checkpoint(given: FilePath) -> list[Shard]:
    """Checks all the headers of a file, of an index's shards, or of a folder's checkpoint."""
    path = Path(os.fsdecode(file_path(given)))
    if os.path.isdir(path):
        path = _checkpoint_in(path)
    if path.suffix != ".json":
        return [read_header(path)]
    shards = []
    # The index's own path is not resolved: in Hugging Face's cache it is a link into another
    # folder, where the shards do not have their names.
    for shard_name, names in _read_index(path).items():
        shard = read_header(path.parent / shard_name)
        if missing := [name for name in names if name not in shard.tensors]:
            raise FileError(f"cannot load {path}: {quoted(missing[0])} is not in {shard.path}")
        shards.append(replace(shard, tensors={name: shard.tensors[name] for name in names}))
    return shards


def _checkpoint_in(folder: Path) -> Path:
    for suffix in (".safetensors.index.json", ".safetensors"):
        found = sorted(folder.glob(f"*{suffix}"))
        if (usual := folder / f"model{suffix}") in found:
            return usual
        if len(found) == 1:
            return found[0]
        if found:
            names = quoted([each.name for each in found])
            raise FileError(f"cannot load {folder}: name one of {names}")
    raise FileError(f"cannot load {folder}: it has no safetensors file or index")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Turns whatever goes wrong with the file into a FileError that names it."""
    try:
        # Without O_NONBLOCK, a named pipe would wait for a writer before it could be refused.
        with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _DamageError("it is not a regular file")
            yield file
    except (_DamageError, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot load {path}: {reason}") from None


def _version_of(file: BinaryIO) -> tuple[int, ...]:
    facts = os.fstat(file.fileno())
    return facts.st_size, facts.st_mtime_ns, facts.st_ino


def _read_object(file: BinaryIO, size: int, what: str) -> dict[str, Any]:
    if size > LARGEST_JSON:
        raise _DamageError(f"its {what} would have {size} bytes, and the limit is {LARGEST_JSON}")
    text = file.read(size)
    # Counting is far quicker than parsing, and bounds the memory that parsing takes.
    _require_few(text.count(b'"data_offsets"'))
    if (brackets := text.count(b"[") + text.count(b"{")) > _MOST_BRACKETS:
        raise _DamageError(
            f"its {what} opens {brackets} brackets, and the limit is {_MOST_BRACKETS}"
        )
    try:
        found = json.loads(text.decode(), object_pairs_hook=_as_object, parse_int=_as_integer)
    except RecursionError:
        raise _DamageError(f"its {what} is nested too deeply") from None
    except ValueError as error:
        raise _DamageError(f"its {what} is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise _DamageError(f"its {what} is not a JSON object")
    return found


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _DamageError(f"the key {quoted(key)} comes twice")
        found[key] = value
    return found


def _as_integer(digits: str) -> int:
    if len(digits) > len(str(2**64)):  # A long one takes quadratic time.
        raise _DamageError(f"the number {quoted(digits)} is too large")
    return int(digits)


def _require_few(tensors: int) -> None:
    if tensors > MOST_TENSORS:
        raise _DamageError(f"it has {tensors} tensors, and the limit is {MOST_TENSORS}")


def _read_index(path: Path) -> dict[PurePosixPath, list[str]]:
    """The names of the tensors in each shard."""
    with _opened(path) as file:
        places = _read_object(file, _version_of(file)[0], "index").get("weight_map")
        if not isinstance(places, dict):
            raise _DamageError('it has no "weight_map" object')
        _require_few(len(places))
        shards: dict[PurePosixPath, list[str]] = {}
        for name, place in places.items():
            shards.setdefault(_shard_name(name, place), []).append(name)
        return shards


def _shard_name(tensor: str, place: object) -> PurePosixPath:
    """Only the name is judged. A link in the folder may lead anywhere."""
    if isinstance(place, str) and place.isprintable():
        name = PurePosixPath(place)
        if name.parts and not name.is_absolute() and ".." not in name.parts:
            return name
    raise _DamageError(
        f"{quoted(tensor)} is in {quoted(place)}, which is not a file's name inside its folder"
    )


def read_header(path: Path) -> Shard:
    with _opened(path) as file:
        version = _version_of(file)
        size, opening = version[0], file.read(len(_LFS_POINTER))
        if opening == _LFS_POINTER:
            raise _DamageError("it is only a Git LFS pointer: fetch it with `git lfs pull`")
        start = _LENGTH_SIZE + int.from_bytes(opening[:_LENGTH_SIZE], "little")
        if start > size:
            raise _DamageError(
                f"it is cut short, or is not a safetensors file: it has {size} bytes, and its "
                f"header would end at {start}"
            )
        file.seek(_LENGTH_SIZE)
        entries = _read_object(file, start - _LENGTH_SIZE, "header")
        notes = entries.pop("__metadata__", None)
        if notes is not None and not (isinstance(notes, dict) and _is_all(str, notes.values())):
            raise _DamageError('its "__metadata__" is not an object of strings')
        _require_few(len(entries))
        tensors = {name: _as_tensor(name, entry, start) for name, entry in entries.items()}
        _require_tiling(list(tensors.values()), start, size)
        return Shard(path, tensors, version, notes or {})


def _is_all(kind: type, values: Iterable[object]) -> bool:
    """By exact type, since Python counts `true` as an integer."""
    return all(type(each) is kind for each in values)


def _as_tensor(name: str, entry: Any, start: int) -> StoredTensor:
    def damage(reason: str) -> _DamageError:
        return _DamageError(f"the tensor {quoted(name)} {reason}")

    if not isinstance(entry, dict):
        raise damage("is not a JSON object")
    code, shape, offsets = (entry.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not isinstance(code, str) or not (code in DTYPES or code in _PACKED):
        raise damage(f"has the unknown dtype {quoted(code)}")
    if not isinstance(shape, list) or not _is_all(int, shape) or min(shape, default=0) < 0:
        raise damage(f"has the invalid shape {quoted(shape)}")
    if len(shape) > _MOST_AXES:
        raise damage(f"has {len(shape)} dimensions, and the limit is {_MOST_AXES}")
    if not isinstance(offsets, list) or len(offsets) != 2 or not _is_all(int, offsets):
        raise damage(f"has the invalid data_offsets {quoted(offsets)}")

    if code in _PACKED:
        bits, dtype = _PACKED[code]
        if math.prod(shape) * bits % 8:
            raise damage(f"of {code} has the shape {shape}, which is no whole number of bytes")
        *outer, last = shape if shape[-1] * bits % 8 == 0 else [math.prod(shape)]
        shape = [*outer, last * bits // 8]
    else:
        dtype = DTYPES[code]
    try:
        checked, nbytes = as_shape(shape, dtype)
    except OutOfRange:
        raise damage(f"has the shape {quoted(entry['shape'])}, which is too large") from None
    if offsets[0] < 0 or offsets[1] - offsets[0] != nbytes:
        raise damage(f"needs {nbytes} bytes, and has the data_offsets {offsets}")
    return StoredTensor(name, checked, dtype, start + offsets[0], nbytes)


def _require_tiling(tensors: list[StoredTensor], start: int, size: int) -> None:
    """The format gives each byte to one tensor. So a small file cannot ask for much memory."""
    end = start
    for tensor in sorted(tensors, key=lambda each: (each.offset, each.nbytes)):
        if tensor.offset != end:
            fault = "overlaps another" if tensor.offset < end else "comes after a gap"
            raise _DamageError(f"the tensor {quoted(tensor.name)} {fault}")
        end += tensor.nbytes
    if end != size:
        fault = "it is cut short" if end > size else "it has bytes after its last tensor"
        raise _DamageError(f"{fault}: it has {size} bytes, and its header describes {end}")
