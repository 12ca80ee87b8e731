"""A limit on the memory that this process may reserve. Linux only."""

import re
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def limit_reserved_memory(extra_bytes):
    """Within the block, writable private mappings may grow by at most `extra_bytes`."""
    import resource

    reserved_bytes = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    previous = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (reserved_bytes + extra_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, previous)
