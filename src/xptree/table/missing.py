"""Finding the columns of a training matrix that have missing values."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from xptree.table.arrays import to_host
from xptree.table.sparse import is_sparse
from xptree.table.threads import ThreadCounter, get_serial_thread_count, map_columns

HOST_BATCH_ELEMENTS = 1 << 20
DEVICE_BATCH_ELEMENTS = 1 << 26


def find_missing_columns(
    matrix: Any, count_threads: ThreadCounter = get_serial_thread_count
) -> tuple[int, ...]:
    """Return the ascending indices of the columns with NaN, in a CSR matrix or an array of any library."""
    if is_sparse(matrix):
        return tuple(np.unique(matrix.indices[np.isnan(matrix.data)]).tolist())
    row_count, column_count = matrix.shape
    if isinstance(matrix, np.ndarray):
        step = -(-HOST_BATCH_ELEMENTS // column_count)
        masks = map_columns(
            lambda batch: _scan_host_batch(matrix[batch * step : (batch + 1) * step]),
            (row_count, -(-row_count // step)),
            count_threads,
        )
        masks = [mask for mask in masks if mask is not None]
        return tuple(np.any(masks, axis=0).nonzero()[0].tolist()) if masks else ()
    xp, step = array_namespace(matrix), -(-DEVICE_BATCH_ELEMENTS // column_count)
    batches = (matrix[start : min(start + step, row_count), :] for start in range(0, row_count, step))
    mask = xp.any(xp.stack([xp.any(xp.isnan(batch), axis=0) for batch in batches]), axis=0)
    return tuple(np.flatnonzero(to_host(mask)).tolist())


def _scan_host_batch(batch: Any) -> Any:
    """Return the mask of the columns with NaN, or None if there is none."""
    # NaN propagates to the minimum, which is several times faster than a reduction by column.
    if not np.isnan(batch.min()):
        return None
    mask = np.isnan(batch)
    # ``any(axis=0)`` would loop over the rows of a row-major mask.
    while len(mask) > 1:
        half = (len(mask) + 1) // 2
        mask = mask[:half] | mask[-half:]
    return mask[0]
