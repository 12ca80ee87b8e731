"""Growing trees from a table whose partitions are on Dask workers. Dask is imported on first use."""

from xptree.distributed.collections import compute_on_client, map_rows
from xptree.distributed.grower import ClusterGrower, UnsupportedDistributedFitError
from xptree.distributed.matrix import DistributedMatrix
from xptree.distributed.reading import read_distributed
from xptree.distributed.session import open_session
from xptree.table.adapters import is_dask

__all__ = [
    "ClusterGrower",
    "DistributedMatrix",
    "UnsupportedDistributedFitError",
    "compute_on_client",
    "is_dask",
    "map_rows",
    "open_session",
    "read_distributed",
]
