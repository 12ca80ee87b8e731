"""The file container: a prefix, a JSON header, aligned arrays, and a CRC-32 of all three."""

import errno
import json
import math
import os
import secrets
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

FORMAT = 4
MAGIC = b"\x89xptree\n"
PREFIX = struct.Struct("<8sQQQ")
"""Magic bytes, format version, header size and file size."""
CHECKSUM = struct.Struct("<I")
ALIGNMENT = 8
ARRAY_KINDS = "biufMmSU"
"""The dtype kinds that hold no pointers."""


def check_format(version: int, source: str) -> None:
    if version > FORMAT:
        raise ValueError(
            f"{source} has format {version}, which is newer than this xptree reads ({FORMAT}). "
            "Upgrade xptree."
        )


def write_archive(path: str | os.PathLike[str], state: Any, arrays: Sequence[NDArray[Any]]) -> None:
    """Atomically write the JSON-serializable `state` and `arrays` to `path`."""
    entries, chunks, data_size = [], list[Any](), 0
    for array in arrays:
        dtype, padding = array.dtype.newbyteorder("<"), bytes(-array.nbytes % ALIGNMENT)
        entries.append((dtype.str, array.shape, data_size))
        if array.size:
            chunks += [np.ascontiguousarray(array, dtype).ravel().view(np.uint8), padding]
        data_size += array.nbytes + len(padding)
    text = json.dumps({"state": state, "arrays": entries}, separators=(",", ":"), allow_nan=False)
    header = text.encode() + b" " * (-len(text) % ALIGNMENT)
    prefix = PREFIX.pack(MAGIC, FORMAT, len(header), PREFIX.size + len(header) + data_size + CHECKSUM.size)
    with _open_atomically(Path(path)) as file:
        checksum = 0
        for chunk in prefix, header, *chunks:
            checksum = zlib.crc32(chunk, checksum)
            file.write(chunk)
        file.write(CHECKSUM.pack(checksum))


def read_archive[Result](
    path: str | os.PathLike[str], build: Callable[[Any, list[NDArray[Any]]], Result]
) -> Result:
    """Return ``build(state, arrays)``, and report its errors as a damaged file."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        header_size, file_size = _read_prefix(file, name)
        file.seek(0)
        content = np.empty(file_size, np.uint8)
        file.readinto(content.data)
    body, data_offset = content[: -CHECKSUM.size], PREFIX.size + header_size
    if CHECKSUM.pack(zlib.crc32(body.data)) != content[-CHECKSUM.size :].tobytes():
        raise ValueError(f"{name} is damaged: its checksum does not match.")
    try:
        header, data = json.loads(body[PREFIX.size : data_offset].tobytes()), body[data_offset:]
        return build(header["state"], [_view_array(data, *entry) for entry in header["arrays"]])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{name} is damaged or holds an unsupported model: {error}") from error


def _read_prefix(file: BinaryIO, name: str) -> tuple[int, int]:
    """Validate the prefix, and return the header size and the file size."""
    prefix, actual_size = file.read(PREFIX.size), os.fstat(file.fileno()).st_size
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise ValueError(f"{name} was not written by xptree's save, or its magic bytes are damaged.")
    if len(prefix) < PREFIX.size:
        raise ValueError(f"{name} is truncated: it has only {actual_size} bytes.")
    _, version, header_size, file_size = PREFIX.unpack(prefix)
    check_format(version, name)
    if actual_size != file_size:
        state = "truncated" if actual_size < file_size else "damaged"
        raise ValueError(f"{name} is {state}: it has {actual_size:,} bytes; expected {file_size:,}.")
    return header_size, file_size


def _view_array(data: NDArray[np.uint8], typestr: str, shape: list[int], offset: int) -> NDArray[Any]:
    dtype = np.dtype(str(typestr))
    if dtype.kind not in ARRAY_KINDS or offset % ALIGNMENT or min(shape, default=0) < 0:
        raise ValueError(f"Invalid array: dtype {typestr!r}, shape {shape}, offset {offset}.")
    array = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
    return array.astype(dtype.newbyteorder("="), copy=False)


@contextmanager
def _open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on success."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The output directory does not exist", str(path.parent))
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {str(path)!r}: it exists and is not a regular file.")
    temporary_path = path.with_name(f".{path.name[:64]}.{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            yield file
        if path.exists():
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
