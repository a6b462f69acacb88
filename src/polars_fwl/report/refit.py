"""What the plots that fit a second model need of the first."""

from polars_fwl.spec.binding import without_selectors
from polars_fwl.spec.model import Model
from polars_fwl.spec.plan import Plan


def written_out(plan: Plan) -> Model:
    """Its model with no selector, which beside other terms would pick other columns."""
    keys = [column.identity for key in plan.covariance.keys for column in key]
    return without_selectors(plan.model, plan.inputs.schema, keys)
