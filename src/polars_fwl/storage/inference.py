"""A fit's covariance, by group and by cluster, and the tests of its instruments."""

import numpy as np

from polars_fwl.inference.covariance import Covariance, ReducedBias, WildDraws
from polars_fwl.inference.covariances.wild_bootstrap import MAX_DRAWS, MAX_MULTIPLIERS
from polars_fwl.inference.instrument_tests import InstrumentTests, Statistic
from polars_fwl.spec.covariances import CovariancePlan
from polars_fwl.spec.plan import Plan
from polars_fwl.storage.archive import Members
from polars_fwl.storage.estimates import Arrays, most_observations
from polars_fwl.storage.records import require
from polars_fwl.storage.tables import MAX_COUNT, Table, table_bytes


def write_covariance(covariance: Covariance, folder: str, out: Members) -> None:
    by_group: Arrays = {
        "df": covariance.df,
        "n_clusters": covariance.n_clusters,
        "meat": None if covariance.meat is None else covariance.meat.swapaxes(0, 1),
        "unsupported": covariance.unsupported,
        "repaired": None if covariance.repaired is None else covariance.repaired.T,
    }
    out[f"{folder}/covariance.arrow"] = table_bytes(by_group)
    if bias := covariance.reduced_bias:
        out[f"{folder}/clusters.arrow"] = table_bytes(
            {"levers": bias.levers, "expected_meats": bias.expected_meats}
        )
    if wild := covariance.wild_draws:
        out[f"{folder}/clusters.arrow"] = table_bytes({"products": wild.products, "scores": wild.scores})


def read_covariance(
    plan: Plan, n_groups: int, p: int, n_outcomes: int, folder: str, members: Members
) -> Covariance:
    table = Table(members, f"{folder}/covariance.arrow", n_groups)
    method, most = plan.covariance.method, most_observations(plan)
    meat = reduced_bias = wild_draws = None
    if method != "iid":
        meat = np.ascontiguousarray(table.floats("meat", n_outcomes, p, p).swapaxes(0, 1))
    if method in ("bias_reduced", "wild_bootstrap"):
        counts = table.counts("n_clusters")
        require((counts == np.floor(counts)).all(), f"'n_clusters' in {table.name} is not a count")
        clusters = Table(members, f"{folder}/clusters.arrow", int(counts.sum()))
        if method == "bias_reduced":
            k = _n_columns(clusters, "levers", p)
            reduced_bias = ReducedBias(
                clusters.floats("levers", k, p), clusters.floats("expected_meats", p, p)
            )
        else:
            wild_draws = _read_draws(clusters, plan.covariance, p, n_outcomes)
    return Covariance(
        meat,
        table.counts("df", least=-MAX_COUNT, most=most),
        n_clusters=table.counts("n_clusters") if "n_clusters" in table else None,
        unsupported=table.flags("unsupported", p) if "unsupported" in table else None,
        repaired=table.flags("repaired", n_outcomes).T if "repaired" in table else None,
        reduced_bias=reduced_bias,
        wild_draws=wild_draws,
    )


def _read_draws(clusters: Table, plan: CovariancePlan, p: int, n_outcomes: int) -> WildDraws:
    draws, k = plan.options["draws"], _n_columns(clusters, "products", p)
    require(draws <= MAX_DRAWS and draws * clusters.n_rows <= MAX_MULTIPLIERS, "it has too many draws")
    return WildDraws(
        clusters.floats("products", k, p), clusters.floats("scores", k, n_outcomes), **plan.options
    )


def _n_columns(clusters: Table, column: str, p: int) -> int:
    """The p regressors, and then the absorbed columns that cross the clusters."""
    return max(clusters.width(column) // p, p)


def tests_bytes(tests: InstrumentTests) -> bytes:
    by_name = {
        "first_stage": tests.first_stage,
        "conditional_first_stage": tests.conditional_first_stage,
        "anderson_rubin": tests.anderson_rubin,
        "wu_hausman": tests.wu_hausman,
        "overidentification": tests.overidentification,
    }
    arrays: Arrays = {}
    for name, test in by_name.items():
        arrays |= {name: test.value, f"{name}_df": test.df, f"{name}_df_resid": test.df_resid}
    return table_bytes(arrays)


def read_tests(table: Table, n_endogenous: int, n_outcomes: int) -> InstrumentTests:
    def test(name: str, count: int) -> Statistic:
        return Statistic(
            table.floats(name, count), table.floats(f"{name}_df"), table.floats(f"{name}_df_resid")
        )

    return InstrumentTests(
        first_stage=test("first_stage", n_endogenous),
        conditional_first_stage=test("conditional_first_stage", n_endogenous if n_endogenous > 1 else 0),
        anderson_rubin=test("anderson_rubin", n_outcomes),
        wu_hausman=test("wu_hausman", n_outcomes),
        overidentification=test("overidentification", n_outcomes),
    )
