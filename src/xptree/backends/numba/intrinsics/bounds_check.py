"""The bounds-checked mode, enabled by ``XPTREE_BOUNDS_CHECK=1`` in the environment at import.

Bits 48 and up of every address hold a *tag*, the index of its buffer's bounds in a table. The tag survives
arithmetic, casts and storage in memory. Every load and store is checked against those bounds; a violation is
not performed, and aborts the kernel with an `IndexError`.

A buffer is the byte range of an array or ctypes object passed to `get_address` or `get_array_handle`, a stack
allocation, or a `StructBuffer` allocation, which is rounded up to 64 bytes. Null and untagged addresses
always fail, and so do those of freed arrays until the tag is reused.

Not detected: an access that stays inside its buffer (another row, field or subrange, or a gap in a strided
view), uninitialized reads, misalignment and data races. Prefetches are exempt.
"""

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core.cgutils import get_or_insert_function

CHECKS_BOUNDS = os.environ.get("XPTREE_BOUNDS_CHECK") == "1"
ADDRESS_BITS = 48
ADDRESS_MASK = (1 << ADDRESS_BITS) - 1
TAG_COUNT = 1 << 16
INT64 = ir.IntType(64)
BINARY_FUNCTION = ir.FunctionType(INT64, [INT64, INT64])

_bounds = np.zeros((TAG_COUNT + 1, 2), np.int64)
"""The (start, stop) of each tag. The last row receives the (tagged address, size) of a violation."""
_free_tags = deque(range(1, TAG_COUNT // 2) if CHECKS_BOUNDS else ())  # Tagged addresses stay positive.
_tags: dict[tuple[int, int, int], int] = {}


def tag_address(address: int, start: int, stop: int, owner: object) -> int:
    """Return `address` with a tag that permits the bytes from `start` to `stop` while `owner` is alive."""
    key = id(owner), start, stop
    if (tag := _tags.get(key)) is None:
        if not _free_tags:
            raise RuntimeError(f"XPTREE_BOUNDS_CHECK supports at most {TAG_COUNT // 2 - 1} live buffers.")
        tag = _tags[key] = _free_tags.popleft()
        _bounds[tag] = start, stop
        weakref.finalize(owner, _release_tag, key, tag)
    return tag << ADDRESS_BITS | address


def _release_tag(key: tuple[int, int, int], tag: int) -> None:
    _tags.pop(key, None)
    _bounds[tag] = 0
    _free_tags.append(tag)


def _tag_stack(address: int, n_bytes: int) -> int:
    return tag_address(address, address, address + n_bytes, threading.current_thread())


_stack_callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(_tag_stack)
# Cached machine code finds these by name.
binding.add_symbol("xptree_bounds", _bounds.ctypes.data)
binding.add_symbol("xptree_tag_stack", ctypes.cast(_stack_callback, ctypes.c_void_p).value)


def emit_stack_tag(builder: Any, pointer: Any, n_bytes: int) -> Any:
    function = get_or_insert_function(builder.module, BINARY_FUNCTION, "xptree_tag_stack")
    tagged = builder.call(function, [builder.ptrtoint(pointer, INT64), INT64(n_bytes)])
    return builder.inttoptr(tagged, pointer.type)


def _define_check(function: Any) -> None:
    """Emit the body of ``check(tagged, n_bytes)``, which returns the untagged address, or 0 on violation."""
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder, (tagged, n_bytes) = ir.IRBuilder(function.append_basic_block()), function.args
    table = ir.GlobalVariable(function.module, ir.ArrayType(INT64, 2), "xptree_bounds")
    tag, address = builder.lshr(tagged, INT64(ADDRESS_BITS)), builder.and_(tagged, INT64(ADDRESS_MASK))
    start, stop = (builder.load(builder.gep(table, [tag, INT64(column)])) for column in (0, 1))
    is_above = builder.icmp_signed(">", builder.add(address, n_bytes), stop)
    with builder.if_then(builder.or_(builder.icmp_signed("<", address, start), is_above), likely=False):
        for column, value in enumerate(function.args):
            builder.store(value, builder.gep(table, [INT64(TAG_COUNT), INT64(column)]))
        builder.ret(INT64(0))
    builder.ret(address)


def emit_check(context: Any, builder: Any, pointer: Any, n_bytes: int) -> Any:
    """Return `pointer` untagged, after a branch that raises `IndexError` unless `n_bytes` are in bounds."""
    check = get_or_insert_function(builder.module, BINARY_FUNCTION, "xptree_check")
    if check.is_declaration:
        _define_check(check)
    function = builder.function
    if not hasattr(function, "violation_block"):  # One block per function keeps the compile time down.
        function.violation_block = builder.append_basic_block()
        with builder.goto_block(function.violation_block):
            context.call_conv.return_user_exc(builder, IndexError, (context.fndesc.qualname.split(".")[0],))
    address = builder.call(check, [builder.ptrtoint(pointer, INT64), INT64(n_bytes)])
    next_block = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("==", address, INT64(0)), function.violation_block, next_block)
    builder.position_at_end(next_block)
    return builder.inttoptr(address, pointer.type)


def report_violations(kernel: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Wrap `kernel` so that its `IndexError` describes the access."""

    def call(*arguments: int) -> Any:
        try:
            return kernel(*arguments)
        except IndexError as error:
            tagged, n_bytes = _bounds[TAG_COUNT].tolist()
            start, stop = _bounds[tagged >> ADDRESS_BITS & TAG_COUNT - 1].tolist()
            raise IndexError(
                f"Out-of-bounds access in kernel {name}, function {error}: {n_bytes} bytes at offset "
                f"{(tagged & ADDRESS_MASK) - start} of a buffer of {stop - start} bytes."
            ) from None

    return call
