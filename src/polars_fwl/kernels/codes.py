"""Turn 64-bit words into dense codes, and order rows by code."""

from polars_fwl.kernels.jit import Codes, Matrix, OutCodes, OutMatrix, at, kernel
from polars_fwl.kernels.machine import prefetch_row
from polars_fwl.kernels.tiles import AHEAD


@kernel
def bounds(words: Codes) -> tuple[int, int]:
    low = high = words[0]
    for i in range(len(words)):
        low, high = min(low, words[i]), max(high, words[i])
    return low, high


@kernel
def find_in_range(words: Codes, low: int, high: int, out: OutCodes) -> None:
    """Each word's distance from `low`, or -1 if it lies outside the range."""
    for i in range(len(words)):
        out[i] = words[i] - low if low <= words[i] <= high else -1


@kernel
def pair_up(major: Codes, minor: Codes, size: int, out: OutCodes) -> None:
    """One word for two codes, in their order. It is -1 if either is."""
    for i in range(len(out)):
        out[i] = major[i] * size + minor[i] if (major[i] | minor[i]) >= 0 else -1


@kernel
def note_rows(codes: Codes, first_row: int, rows: OutCodes) -> None:
    """Give each code that has no row yet one of its rows. Threads may race: any row will do."""
    for i in range(len(codes)):
        if codes[i] >= 0 and rows[at(codes[i])] < 0:
            rows[at(codes[i])] = first_row + i


@kernel
def count_sorted(codes: Codes, low: int, shift: int, starts: OutCodes) -> bool:
    """Where each bin `(code - low) >> shift` starts once sorted, and whether the rows already are."""
    ordered = True
    previous = 0
    run = 0  # Rows of one bin are counted in a register, since a count in memory would wait for itself.
    for i in range(len(codes)):
        current = (codes[i] - low) >> shift
        if current != previous:
            starts[at(previous + 1)] += run
            ordered &= current > previous
            previous = current
            run = 0
        run += 1
    starts[previous + 1] += run
    for i in range(1, len(starts)):
        starts[i] += starts[i - 1]
    return ordered


@kernel
def sort_rows(codes: Codes, low: int, shift: int, cursors: OutCodes, order: OutCodes) -> None:
    """The stable order of rows by bin, given where each bin starts."""
    for i in range(len(codes)):
        current = at((codes[i] - low) >> shift)
        order[at(cursors[current])] = i
        cursors[current] += 1


@kernel
def gather(words: Codes, order: Codes, out: OutCodes) -> None:
    """Bring the 64 bits of the row at each position."""
    for position in range(len(out)):
        out[position] = words[at(order[position])]


@kernel
def number_rows(codes: Codes, counts: OutCodes, out: OutCodes) -> None:
    """Each row's position among the rows of its code."""
    for i in range(len(codes)):
        out[i] = counts[at(codes[i])]
        counts[at(codes[i])] += 1


@kernel
def sum_runs(rows: Matrix, order: Codes, starts: Codes, sums: OutMatrix) -> None:
    """Add up the rows that `order` lists from each start to the next."""
    for run in range(len(sums)):
        total = sums[run]
        for i in range(starts[run], starts[run + 1]):
            if i + AHEAD < len(order):
                prefetch_row(rows, order[at(i + AHEAD)], 2)
            row = rows[at(order[at(i)])]
            is_later = i > starts[run]
            for j in range(len(total)):
                total[j] = total[j] + row[j] if is_later else row[j]
