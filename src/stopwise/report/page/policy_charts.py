"""The charts of what policies do: the sweep of step caps, how runs end, and saved against lost."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median

from msgspec import Struct

from stopwise.analysis.breakdown import Tried
from stopwise.analysis.headline import Headline
from stopwise.report.figures import share
from stopwise.report.page import plot
from stopwise.report.page.plot import Chart, Spec, axis, bars, label, layout, line, mark, step_axis

# Hardly anyone would give up more, and the choices that matter would be squeezed into a corner.
MOST_LOSS_SHOWN = 0.25
_ENDINGS = {
    "resolved": ("Resolved", plot.GOOD),
    "lost": ("Lost: would have resolved", plot.BAD),
    "cut_off": ("Cut off by the cap", plot.BAD),
    "wrongly_stopped": ("Wrongly stopped", plot.WASTE),
    "unresolved_stopped": ("Unresolved, stopped early", plot.MAIN),
    "unresolved": ("Unresolved", plot.GREY),
    "unresolvable": ("Unresolvable", plot.GREY),
    "unknown_stopped": ("Result unknown, stopped", plot.PALE),
    "unknown": ("Result unknown", plot.MIST),
}


class Trade(Struct, frozen=True):
    name: str
    saved: float | None
    lost: float | None


def cap_sweep(caps: Sequence[Tried], others: Mapping[str, Headline], unit: str, estimated: bool) -> Chart:
    steps = [cap.max_steps or 0 for cap in caps]
    if not caps[-1].resolved_tasks:
        return _blind_sweep(caps, steps, estimated)
    each, p99 = (
        ("cost_per_resolved_usd", "p99_cost_usd") if unit == "usd" else ("tokens_per_resolved", "p99_tokens")
    )
    curves = (
        ("Resolution rate", "resolution_rate", plot.GOOD, "y"),
        ("Cost per resolved task", each, plot.MAIN, "y2"),
        ("P99 cost", p99, plot.WASTE, "y2"),
    )
    traces = []
    for name, field, colour, panel in curves:
        traces.append(
            line(name, steps, [getattr(cap, field) for cap in caps], colour, estimated, yaxis=panel)
        )
        for index, (other, headline) in enumerate(others.items()):
            point = mark(
                f"{name}",
                [index],
                [getattr(headline, field)],
                index,
                xaxis="x2",
                yaxis=panel,
                showlegend=False,
            )
            point["marker"]["color"] = colour
            traces.append(point | {"text": [label(other)], "hovertemplate": "%{text}: %{y}"})
    for index, other in enumerate(others):
        key = mark(other, [None], [None], index, xaxis="x2")
        key["marker"]["color"] = plot.INK
        traces.append(key)
    # A cap that resolves almost nothing has a cost per resolved task far off the scale of the rest.
    usual = median(getattr(cap, each) for cap in caps if cap.resolved_tasks) * 2
    top = max(
        usual, *(getattr(one, field) or 0 for one in (caps[-1], *others.values()) for field in (each, p99))
    )
    beside = {"domain": [0.86, 1], "anchor": "y2", "range": [-0.7, len(others) - 0.3], "tickvals": []}
    return Chart(
        "A sweep of step caps",
        "A lower cap costs less and resolves less, so read the two panels together. "
        "The marks on the right are other policies.",
        traces,
        layout(
            xaxis=step_axis("Step cap", steps[-1], anchor="y2", domain=[0, 0.82]),
            xaxis2=axis(
                "Others",
                showgrid=False,
                zeroline=False,
            )
            | beside,
            yaxis=axis("Resolved", "share", domain=plot.UPPER, range=[0, 1.05]),
            yaxis2=axis("Cost" if unit == "usd" else "Tokens", unit, domain=plot.LOWER, range=[0, top * 1.1]),
        ),
        estimated,
    )


def _blind_sweep(caps: Sequence[Tried], steps: list[int], estimated: bool) -> Chart:
    return Chart(
        "A sweep of step caps",
        "No run is known to be resolved, so the loss is unknown: any run that a cap stops may be a good one.",
        [
            line("Spend saved", steps, [cap.saved_share for cap in caps], plot.MAIN, estimated),
            line("Runs stopped", steps, [cap.stopped_share for cap in caps], plot.BAD, False),
        ],
        layout(xaxis=step_axis("Step cap", steps[-1]), yaxis=axis("Share", "share"), hovermode="x unified"),
        estimated,
    )


def endings(policies: Sequence[Tried], simulated: bool, note: str = "") -> Chart:
    names = [label(policy.name) for policy in policies]
    traces = []
    for ending, (name, colour) in _ENDINGS.items():
        runs = [policy.endings.get(ending, 0) for policy in policies]
        if any(runs):
            shares = [
                count / sum(policy.endings.values()) for count, policy in zip(runs, policies, strict=True)
            ]
            traces.append(
                bars(
                    name,
                    shares,
                    list(range(len(names))),
                    colour,
                    simulated,
                    orientation="h",
                    customdata=runs,
                    text=[f"{part:.0%}" * (part >= 0.08) for part in shares],
                    textposition="inside",
                    insidetextanchor="middle",
                    textangle=0,
                    hovertemplate="%{customdata:,} runs (%{x:.1%})",
                )
            )
    rows = plot.rows_axis() | {"tickvals": list(range(len(names))), "ticktext": names}
    return Chart(
        "How runs end under each policy",
        f"Each bar holds all the runs. A good policy stops only those that would not have resolved. {note}",
        traces,
        layout(xaxis=axis("Share of runs", "share", range=[0, 1]), yaxis=rows, bargap=0.35, showlegend=True),
        simulated,
    )


def frontier(
    curves: Mapping[str, Sequence[Trade]], marks: Sequence[Trade], estimated: bool, note: str = ""
) -> Chart | None:
    """`None` where the loss is unknown."""
    marks = [each for each in marks if each.lost is not None]
    curves = {name: [each for each in curve if each.lost is not None] for name, curve in curves.items()}
    if not marks and not any(curves.values()):
        return None
    widest = max([MOST_LOSS_SHOWN, *((each.lost or 0) * 1.1 for each in marks)])
    seen = [
        each.saved or 0 for curve in (*curves.values(), marks) for each in curve if (each.lost or 0) <= widest
    ]
    highest = max([widest, *seen]) * 1.1

    def drawn(draw: Callable[..., Spec], name: str, trades: Sequence[Trade], *look: object) -> Spec:
        texts = [
            f"{label(each.name)}: saves {share(each.saved)}, loses {share(each.lost)}" for each in trades
        ]
        losses, savings = [each.lost for each in trades], [each.saved for each in trades]
        return draw(name, losses, savings, *look, hovertext=texts, hoverinfo="text")

    even = line("Break-even", [0, 1], [0, 1], plot.MIST, False, mode="lines", hoverinfo="skip")
    colours = plot.MAIN, plot.WASTE, plot.GOOD, plot.PALE
    traces = [
        drawn(
            line,
            name,
            sorted(curve, key=lambda each: (each.lost, each.saved)),
            colours[index % len(colours)],
            estimated,
        )
        for index, (name, curve) in enumerate(curves.items())
        if curve
    ]
    return Chart(
        "Saved against lost",
        f"Up and to the left is better. Below break-even, a policy loses more than it saves. {note}",
        [*traces, *(drawn(mark, each.name, [each], index) for index, each in enumerate(marks)), even],
        layout(
            xaxis=axis("Resolved runs lost", "share", range=[-widest / 50, widest]),
            yaxis=axis("Spend saved", "share", range=[min([0, *seen]) - highest / 50, highest]),
        ),
        estimated,
    )
