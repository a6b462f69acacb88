"""Time every feature on every variant of the data: python benchmarks/breadth.py --rows 100_000.

Prints milliseconds for the clean case and multiples of that for the others. With --peers it
prints how many times faster than the fastest peer each case is; a peer that fails is named.
"""

import argparse
import sys
import time
import warnings
from functools import partial

import polars as pl
from data import VARIANTS
from features import FEATURES, PEERS, WIDE, done


def _seconds(call):
    start = time.perf_counter()
    done(call())
    return time.perf_counter() - start


def best_times(calls, runs=2, budget=0.1):
    """Each call's best of several rounds, since the first may load compiled code; fewer if very slow."""
    rounds, totals = [], []
    while (len(rounds) < runs and sum(totals) < 20) or sum(totals[1:]) + totals[-1] < budget:
        rounds.append([_seconds(call) for call in calls])
        totals.append(sum(rounds[-1]))
    return [min(times) for times in zip(*rounds, strict=True)]


def peer_time(peers, frame, keys, runs=2, strict=False):
    """The name and time of the fastest. Copies for pandas are made off the clock."""
    times = {}
    for name, call in peers.items():
        try:
            data = frame.to_pandas() if hasattr(call, "wants_pandas") else frame
            (times[name],) = best_times([partial(call, data, keys)], runs)
        except (Exception, pl.exceptions.PanicException) as error:
            if strict:
                raise
            print(f"{name} failed: {str(error)[:100]!r}", file=sys.stderr)
    return min(times.items(), key=lambda item: item[1], default=(None, None))


def print_table(table):
    hidden = {"tbl_hide_column_data_types": True, "tbl_hide_dataframe_shape": True}
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=250,
        fmt_str_lengths=60,
        float_precision=1,
        **hidden,
    ):
        print(table, end="\n\n")


def measure(options):
    """Each variant takes turns with the first, since a shared machine's speed drifts."""
    first, *others = options.variants
    baseline = VARIANTS[first](options.rows)
    for feature in options.features:
        yield feature, first, *compare(feature, [baseline], options)
    for variant in others:
        case = VARIANTS[variant](options.rows)
        for feature in options.features:
            if feature not in WIDE or variant in ("string", "tenfold"):
                yield feature, variant, *compare(feature, [baseline, case], options)


def compare(feature, cases, options):
    """One case's milliseconds, or the second's multiple of the first. Then the peer's multiple of that."""
    prepare, call = WIDE.get(feature) or (lambda frame: frame, FEATURES[feature])
    cases = [(prepare(frame), keys) for frame, keys in cases]
    ours = [partial(call, frame.lazy() if options.lazy else frame, keys) for frame, keys in cases]
    *before, seconds = best_times(ours, runs=3, budget=options.seconds)
    peer = peer_time(PEERS.get(feature, {}) if options.peers else {}, *cases[-1])[1]
    return seconds / (before[0] if before else 1e-3), peer and peer / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--features", nargs="+", default=[*FEATURES, *WIDE], choices=[*FEATURES, *WIDE])
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=list(VARIANTS))
    parser.add_argument("--seconds", type=float, default=0.1, help="to spend repeating each call")
    parser.add_argument("--lazy", action="store_true")
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    schema = {"feature": pl.String, "variant": pl.String, "ours": pl.Float64, "peer": pl.Float64}
    results = pl.DataFrame(measure(options), schema, orient="row")
    for column in ["ours", "peer"] if options.peers else ["ours"]:
        print_table(results.drop_nulls(column).pivot("variant", index="feature", values=column))


if __name__ == "__main__":
    main()
