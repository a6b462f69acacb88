"""Find the row that lies some periods before each row of a series.

The rows come in time order, with the series interleaved in any way. Each series is a chain of
rows, and a second pointer trails along it. Neither ever goes back, so the work is linear.
"""

from polars_fwl.kernels.jit import Codes, OutCodeMatrix, OutCodes, at, kernel
from polars_fwl.kernels.tiles import level_of

NO_ROW = -1
NEWEST, TRAILING = range(2)  # The two rows that are kept for each series.


@kernel
def link_rows(
    series: Codes, periods: Codes, n: int, ends: OutCodeMatrix, later: OutCodes, out: OutCodes
) -> int:
    """Give each row the one that is `n` periods earlier, or later if `n` is negative, where there is one.

    `ends` and `out` start as NO_ROW, and `later` is room for the chains. Returns NO_ROW, or else the first
    row that is no later than the one before it in its series.
    """
    distance = at(abs(n))
    for row, period in enumerate(periods):
        end = ends[at(level_of(series, row))]
        newest, trailing = end[NEWEST], end[TRAILING]
        if newest == NO_ROW:
            trailing = row
        elif periods[at(newest)] >= period:
            return row
        else:
            later[at(newest)] = row
        # As unsigned numbers, differences are right however far apart the periods are.
        while at(period) - at(periods[at(trailing)]) > distance:
            trailing = later[at(trailing)]
        end[NEWEST], end[TRAILING] = row, trailing
        if at(period) - at(periods[at(trailing)]) == distance:
            if n >= 0:
                out[at(row)] = trailing
            else:
                out[at(trailing)] = row
    return NO_ROW


@kernel
def restore_rows(links: Codes, order: Codes, first: int, stop: int, out: OutCodes) -> None:
    """Turn some links between positions in an order into links between the rows at those positions."""
    for position in range(first, stop):
        link = links[at(position)]
        out[at(order[at(position)])] = NO_ROW if link == NO_ROW else order[at(link)]
