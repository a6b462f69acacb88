"""Accumulate the table of `moments` in double-double, about anchors that are already chosen.

The table is (2, levels, row): the high halves, and then the low ones. A value less its anchor is exact
as such a pair, so the products carry about 32 digits of the data as given.
"""

from polars_fwl.kernels.doubledouble import add_product, exact_sum, product
from polars_fwl.kernels.jit import Codes, OutStack, Specs, at, kernel
from polars_fwl.kernels.layouts import line_length, moments_row
from polars_fwl.kernels.machine import new_zeros
from polars_fwl.kernels.tiles import PITCH, TILE, WEIGHTS, level_of, load_tile

HIGH, LOW = range(2)


@kernel
def add_precisely(
    specs: Specs, weights: Specs, length: int, codes: Codes, slots: Codes, leading: int, table: OutStack
) -> None:
    """`slots` gives each level's place in the table, or -1 to pass its rows over."""
    k = len(specs)
    fields = moments_row(k)
    tile, halves = new_zeros(k + 2, PITCH), new_zeros(2, k + 1)
    z, z_low = halves[HIGH], halves[LOW]
    z[0] = 1.0
    for start in range(0, length, TILE):
        n = min(TILE, length - start)
        load_tile(specs, weights, start, n, tile)
        for i in range(n):
            slot = slots[level_of(codes, start + i)]
            if slot < 0 or not tile[WEIGHTS, i] > 0:
                continue
            high, low = table[HIGH, slot], table[LOW, slot]
            for j in range(k):
                z[1 + j], z_low[1 + j] = exact_sum(tile[1 + j, i], -high[fields.anchors + j])
            position = fields.weight
            for a in range(k + 1):
                count = min(line_length(a, k, leading), len(high) - position)
                if z[a] != 0:  # Most dummies are zero.
                    scaled, scaled_low = product(tile[WEIGHTS, i], 0.0, z[a], z_low[a])
                    for b in range(count):
                        to, other = at(position + b), at(a + b)
                        high[to], low[to] = add_product(
                            high[to], low[to], scaled, scaled_low, z[other], z_low[other]
                        )
                position += count


@kernel
def merge_precisely(table: OutStack, other: OutStack, k: int) -> None:
    """Add the products of another table, which has the same anchors."""
    for slot in range(table.shape[1]):
        high, low = table[HIGH, slot], table[LOW, slot]
        for j in range(moments_row(k).weight, len(high)):
            high[j], low[j] = add_product(
                high[j], low[j], other[HIGH, slot, j], other[LOW, slot, j], 1.0, 0.0
            )
