"""Draw prepared frames with Altair.

Fields have fixed names, and users' names appear only as values and titles: in a field's name,
Vega-Lite would read dots, brackets and quotes as a path.
"""

import json
import math
from typing import Any

import altair as alt
import polars as pl

from polars_fwl.report.binned import Binned
from polars_fwl.report.cloud import Cloud
from polars_fwl.report.event_study import EventStudy
from polars_fwl.report.markup import MINUS

BLUE, ORANGE, GREY = "#3b6ea8", "#d9541e", "#777777"
WIDTH = 440
HEIGHT = 290
# The first two are the usual blue and orange. After ten, Vega's scheme of twenty takes over.
PALETTE = [
    BLUE,
    ORANGE,
    "#2f8f5b",
    "#8a5fb0",
    "#b8930f",
    "#2aa3b5",
    "#c2478f",
    "#7a5230",
    "#444444",
    "#8fae2b",
]
MOST_TICKS = 16
HIGH_VIF = 10  # The usual rule of thumb.


def intervals(rows: pl.DataFrame) -> alt.LayerChart | alt.FacetChart:
    """Rows have model, term, estimate, conf_low and conf_high. Several models get a panel for each term."""
    has_panels = rows["model"].n_unique() > 1
    base = alt.Chart().encode(y=_names("model" if has_panels else "term"), tooltip=_tooltip(rows))
    estimate = alt.X("estimate:Q", title=None if has_panels else "Estimate and confidence interval")
    estimate = estimate.scale(padding=10, nice=False).axis(tickCount=5)
    layers: alt.LayerChart = alt.LayerChart(
        data=rows,
        layer=[
            alt.Chart().mark_rule(color=GREY, strokeDash=[3, 3]).encode(x=alt.datum(0)),
            base.mark_rule(color=BLUE, strokeWidth=2).encode(x="conf_low:Q", x2="conf_high:Q"),
            base.mark_circle(color=BLUE, size=60, opacity=1).encode(x=estimate),
        ],
    ).properties(width=WIDTH // 2 if has_panels else WIDTH, height=alt.Step(22))
    if not has_panels:
        return layers
    header = alt.Header(labelFontSize=12, labelFontWeight="bold", labelLimit=WIDTH // 2)
    terms = rows["term"].unique(maintain_order=True).to_list()
    facet = alt.Facet("term:N", sort=terms, title=None, header=header)
    panels: alt.FacetChart = layers.facet(facet, columns=3).resolve_scale(x="independent")
    return panels


def inflation(rows: pl.DataFrame) -> alt.LayerChart:
    """Rows have term, vif and text. One without a VIF shows only its text."""
    rows = rows.with_columns(end=pl.col("vif").fill_null(1.0), start=pl.lit(1.0))
    scale = alt.Scale(type="log", domain=[1, max(HIGH_VIF, *rows["end"]) ** 1.15], nice=False)
    axis = alt.Axis(title="Variance inflation factor (log scale)", grid=False)
    base = alt.Chart().encode(y=_names("term"), x=alt.X("end:Q", scale=scale, axis=axis))
    color = alt.condition(f"datum.end > {HIGH_VIF}", alt.value(ORANGE), alt.value(BLUE))
    return alt.LayerChart(
        data=rows,
        layer=[
            alt.Chart().mark_rule(color=GREY, strokeDash=[3, 3]).encode(x=alt.datum(HIGH_VIF)),
            base.mark_bar(size=14).encode(x2="start:Q", color=color),
            base.mark_text(align="left", dx=4).encode(text="text:N"),
        ],
    ).properties(width=WIDTH, height=alt.Step(22))


def scatter(cloud: Cloud, slope: float, x_title: str, y_title: str, title: str, note: str) -> alt.LayerChart:
    """The points or their density, their binned means, and a line through the origin."""
    scale = alt.Scale(zero=False, nice=False, padding=8)
    x = alt.X("x:Q", title=x_title, scale=scale, axis=alt.Axis(grid=False, tickCount=7))
    y = alt.Y("y:Q", title=y_title, scale=scale, axis=alt.Axis(grid=False, tickCount=6))
    if cloud.points is None:
        shade = alt.Color("rows:Q", title="Rows", scale=alt.Scale(type="log", range=["#e3ecf6", BLUE]))
        rows = alt.Chart(cloud.cells).mark_rect().encode(x, y, shade, x2="x2:Q", y2="y2:Q")
    else:
        opacity = min(0.7, max(0.15, 12 / cloud.points.height**0.5))
        rows = alt.Chart(cloud.points).mark_circle(color=BLUE, size=16, opacity=opacity).encode(x, y)
    ends = cloud.cells.select(x=pl.concat([pl.col("x").min(), pl.col("x2").max()]))
    line = alt.Chart(ends.with_columns(y=slope * pl.col("x"))).mark_line(color="#222222", strokeWidth=1.5)
    size = alt.Size("rows:Q", legend=None, scale=alt.Scale(type="sqrt", range=[4, 80]))
    means = alt.Chart(cloud.means).mark_circle(color=ORANGE, opacity=1)
    return alt.LayerChart(
        layer=[rows, line.encode(x, y), means.encode(x, y, size, tooltip=_tooltip(cloud.means))]
    ).properties(width=WIDTH, height=HEIGHT, title=_title(title, note))


def binned(fit: Binned, note: str) -> alt.LayerChart:
    """Each bin's height and interval, and the linear fit."""
    scale = alt.Scale(zero=False, nice=False, padding=12)
    term, outcome = fit.slope["term"], fit.slope["outcome"]
    x = alt.X("x:Q", title=term, scale=scale, axis=alt.Axis(grid=False, tickCount=7))
    y = alt.Y("estimate:Q", title=outcome, scale=scale, axis=alt.Axis(grid=False, tickCount=6))
    base = alt.Chart().encode(x, tooltip=_tooltip(fit.points))
    return alt.LayerChart(
        data=fit.points,
        layer=[
            alt.Chart(fit.line).mark_line(color=GREY, strokeWidth=1.5).encode(x, y),
            base.mark_rule(color=BLUE, strokeWidth=1.5).encode(y="conf_low:Q", y2="conf_high:Q"),
            base.mark_circle(color=BLUE, size=50, opacity=1).encode(y),
        ],
    ).properties(width=WIDTH, height=HEIGHT, title=_title(f"{outcome} by bins of {term}", note))


def event_study(study: EventStudy) -> alt.LayerChart:
    """Paths stand side by side within each period. A reference is hollow, and a pooled end is a triangle."""
    names = study.points["model"].unique(maintain_order=True).to_list()
    periods = study.points["period"].unique().sort()
    step = min(periods.diff().drop_nulls(), default=1.0)
    place = pl.col("model").replace_strict(names, list(range(len(names)))) - (len(names) - 1) / 2
    points = study.points.with_columns(x=pl.col("period") + place * step * min(0.2, 0.7 / len(names)))

    ends = [periods[0] - step / 2, periods[-1] + step / 2]
    scale = alt.Scale(domain=ends, nice=False, zero=False)
    x = alt.X("x:Q", title=study.x_title, scale=scale, axis=_period_axis(points, step))
    y = alt.Y("estimate:Q", title=study.y_title, axis=alt.Axis(grid=False, tickCount=6))
    y = y.scale(nice=False, padding=10)
    size = alt.condition("datum.relation == '='", alt.value(60), alt.value(130))  # Triangles look smaller.
    colors = alt.Scale(domain=names, range=PALETTE)
    if len(names) > len(PALETTE):
        colors = alt.Scale(domain=names, scheme="tableau20")
    legend = alt.Legend(title=None, labelLimit=320, symbolType="circle") if len(names) > 1 else None
    color = alt.Color("model:N", scale=colors, legend=legend)
    shapes = alt.Scale(domain=["=", "≤", "≥"], range=["circle", "triangle-left", "triangle-right"])
    shape = alt.Shape("relation:N", scale=shapes, legend=None)

    base = alt.Chart().encode(x, color, tooltip=_tooltip(study.points[:, :-2]))
    guide = alt.Chart(pl.DataFrame({"x": [-step / 2], "estimate": [0.0]}))
    references = base.transform_filter("datum.reference")
    estimates = base.transform_filter("!datum.reference")
    layers = [
        guide.mark_rule(color=GREY).encode(y),
        estimates.mark_rule(strokeWidth=1.5).encode(y="conf_low:Q", y2="conf_high:Q"),
        estimates.mark_point(filled=True, opacity=1).encode(y, shape, size=size),
        references.mark_point(fill="white", size=45, opacity=1, strokeWidth=1.5).encode(y, shape),
    ]
    if study.starts_at_zero and ends[0] < -step / 2 < ends[1]:
        layers.insert(0, guide.mark_rule(color=GREY, strokeDash=[3, 3]).encode(x))
    return alt.LayerChart(data=points, layer=layers).properties(width=WIDTH, height=HEIGHT)


def _period_axis(points: pl.DataFrame, step: float) -> alt.Axis:
    """A tick at each period, or at every few. An end that all paths there pool is written as such."""
    relations = points.group_by("period").agg(pl.col("relation").unique())
    pooled = {period: signs[0] for period, signs in relations.rows() if signs in (["≤"], ["≥"])}
    periods = relations["period"].sort().to_list()
    spacing = step * math.ceil((periods[-1] - periods[0] + step) / step / MOST_TICKS)
    origin = 0.0 if 0.0 in periods else periods[0]
    ticks = [
        period
        for period in periods
        if round((period - origin) / spacing, 6).is_integer()
        and all(abs(period - end) >= spacing for end in pooled)
    ]
    ticks = sorted([*ticks, *pooled])
    texts = [f"{pooled.get(tick, '')} {tick:.12g}".strip().replace("-", MINUS) for tick in ticks]
    text_of_tick = f"{json.dumps(texts, ensure_ascii=False)}[indexof({ticks}, datum.value)]"
    return alt.Axis(values=ticks, labelExpr=text_of_tick, grid=False, labelOverlap=False)


def _title(title: str, note: str) -> alt.Title:
    return alt.Title(title, subtitle=note, anchor="start", frame="group")


def _names(field: str) -> alt.Y:
    return alt.Y(f"{field}:N", sort=None, title=None, axis=alt.Axis(labelLimit=320))


def _tooltip(rows: pl.DataFrame) -> list[Any]:
    return [
        alt.Tooltip(f"{name}:Q", format=".4~g") if dtype.is_float() else alt.Tooltip(f"{name}:N")
        for name, dtype in rows.schema.items()
    ]
