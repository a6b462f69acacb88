"""Large arrays that reuse memory.

NumPy hands a large array back to the system when it is freed, so the next one faults in every page anew.
That costs up to a tenth of a fit. Arrow's allocator keeps pages for a moment instead.
"""

import math
from typing import Any

import numpy as np

WORTH_POOLING = 100_000  # Numbers. The C library reuses the memory of fewer, and Arrow need not be loaded.


def empty(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """`np.empty`."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    if size < WORTH_POOLING:
        return np.empty(shape, dtype)
    import pyarrow as pa

    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def zeros(shape: int | tuple[int, ...]) -> np.ndarray:
    """Its pages are written at once: one that is read before it is written takes two faults."""
    array = empty(shape)
    array.fill(0.0)
    return array
