"""Time every feature on every variant of the data: python benchmarks/breadth.py --rows 100_000.

Prints milliseconds for the clean case and multiples of that for the others. With --peers it
prints how many times faster than the fastest peer each case is; a peer that fails is named.
"""

import argparse
import sys
import time
import warnings

import polars as pl
from data import VARIANTS
from features import FEATURES, PEERS, WIDE, done


def best_time(call, *arguments, runs=2, budget=0.1):
    """The best of several runs, since the first may load compiled code; fewer if it is very slow."""
    times = []
    while (len(times) < runs and sum(times) < 20) or sum(times[1:]) + times[-1] < budget:
        start = time.perf_counter()
        done(call(*arguments))
        times.append(time.perf_counter() - start)
    return min(times)


def peer_time(peers, frame, keys, runs=2, strict=False):
    """The name and time of the fastest. Copies for pandas are made off the clock."""
    times = {}
    for name, call in peers.items():
        try:
            times[name] = best_time(
                call, frame.to_pandas() if hasattr(call, "wants_pandas") else frame, keys, runs=runs
            )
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
    for variant in options.variants:
        frame, keys = VARIANTS[variant](options.rows)
        for feature in options.features:
            if feature in WIDE and variant not in ("clean", "string"):
                continue
            prepare, call = WIDE.get(feature) or (lambda frame: frame, FEATURES[feature])
            data = prepare(frame)
            seconds = best_time(
                call, data.lazy() if options.lazy else data, keys, runs=3, budget=options.seconds
            )
            yield (
                feature,
                variant,
                seconds,
                peer_time(PEERS.get(feature, {}) if options.peers else {}, data, keys)[1],
            )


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

    results = pl.DataFrame(
        measure(options), ["feature", "variant", "seconds", "peer"], orient="row", infer_schema_length=None
    )
    seconds, first = pl.col("seconds"), pl.col("seconds").first().over("feature")
    tables = [pl.when(variant=options.variants[0]).then(seconds * 1e3).otherwise(seconds / first)]
    tables += [pl.col("peer") / seconds] * options.peers
    for value in tables:
        filled = results.with_columns(value=value).drop_nulls("value")
        print_table(filled.pivot("variant", index="feature", values="value"))


if __name__ == "__main__":
    main()
