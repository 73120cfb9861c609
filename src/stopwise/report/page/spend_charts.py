"""The charts of where the spend goes: by stage, by step, and by what it came to."""

from collections.abc import Sequence

from stopwise.analysis.breakdown import STAGES, Point, Split
from stopwise.report.figures import share, spend
from stopwise.report.page import plot
from stopwise.report.page.plot import Chart, axis, bars, layout, line, step_axis

# Further on, a mean is that of a few odd runs.
LEAST_SHARE_OF_RUNS = 0.02
_STAGE_LOOKS = (
    ("Prefix", plot.GREY),
    ("Earlier history", plot.MAIN),
    ("New tool output", plot.WASTE),
    ("Model output", plot.GOOD),
)


def tokens_by_stage(profile: Sequence[Point], estimated: bool) -> Chart:
    points, rest = _common(profile)
    steps = [point.step for point in points]
    traces = [
        bars(name, steps, [getattr(point, stage) for point in points], colour, estimated)
        for stage, (name, colour) in zip(STAGES, _STAGE_LOOKS, strict=True)
    ]
    divided = "" if estimated else " The heights are logged, and their division is estimated."
    return Chart(
        "Tokens at each step",
        f"The mean call. The prefix is the instructions, tool schemas and task.{divided}{rest}",
        traces,
        layout(
            xaxis=step_axis("Step", steps[-1]),
            yaxis=axis("Tokens in the call", "tokens"),
            hovermode="x unified",
        ),
        estimated,
    )


def cost_by_step(profile: Sequence[Point], unit: str, estimated: bool) -> Chart:
    points, rest = _common(profile)
    steps = [point.step for point in points]
    if points[0].last_needed_share is None:
        name, shares = "Runs that get this far", [point.runs / (points[0].runs or 1) for point in points]
        below = (
            "how many runs get that far. Which step a task needed is unknown, as none is known to be resolved"
        )
    else:
        name, shares = "Last step needed", [point.last_needed_share or 0 for point in points]
        below = "the share of resolved runs for which it is the last one needed"
    cost = "Cost of the step" if unit == "usd" else "Tokens in the step"
    return Chart(
        "What each step costs, and what it finishes",
        f"Above, the mean cost of a step. Below, {below}.{rest}",
        [
            line(cost, steps, [point.spend for point in points], plot.MAIN, estimated),
            bars(name, steps, shares, plot.GOOD, False, yaxis="y2"),
        ],
        layout(
            xaxis=step_axis("Step", steps[-1], anchor="y2"),
            yaxis=axis(cost, unit, domain=[0.56, 1]),
            yaxis2=axis(name, "share", domain=[0, 0.44]),
            hovermode="x unified",
            hoversubplots="axis",
            showlegend=False,
        ),
        estimated,
    )


def where_it_went(split: Split, total: float, unit: str, estimated: bool) -> Chart:
    rows = [
        ("Needed steps", split.needed, plot.GOOD),
        ("Overrun", split.overrun, plot.WASTE),
        ("Never resolved", split.unresolved, plot.BAD),
    ]
    caption = "Overrun is what resolved runs spent after their work was done."
    if not split.needed and not split.unresolved and split.unlabelled:
        rows = [(name, None, colour) for name, _, colour in rows]
        caption = "No run has a known result, so the spend cannot be divided. Pass --labels to see it."
    elif split.overrun is None:
        caption += " These logs have no verdicts to show it, so it counts among the needed steps."
    rows += [
        row
        for row in (("Cut short", split.cut_short, plot.GREY), ("No label", split.unlabelled, plot.MIST))
        if row[1]
    ]
    traces = []
    for name, part, colour in rows:
        text = (
            share(None) if part is None else f"<b>{share(part)}</b><br>{spend(part * total, unit, estimated)}"
        )
        outside = {"text": [text], "textposition": "outside", "cliponaxis": False, "hoverinfo": "skip"}
        traces.append(bars(name, [part or 0], [name], colour, estimated, orientation="h", **outside))
    widest = max(part or 0 for _, part, _ in rows) or 1
    across = axis(
        "Share of the spend", "share", range=[0, widest * 1.45], showticklabels=False, showgrid=False
    )
    look = layout(xaxis=across, yaxis=plot.rows_axis(), bargap=0.45, showlegend=False)
    return Chart("Where the spend went", caption, traces, look, estimated)


def _common(profile: Sequence[Point]) -> tuple[Sequence[Point], str]:
    points = [point for point in profile if point.runs >= LEAST_SHARE_OF_RUNS * profile[0].runs]
    rest = f" Steps that under {LEAST_SHARE_OF_RUNS:.0%} of runs reach are left out."
    return points, rest * (len(points) < len(profile))
