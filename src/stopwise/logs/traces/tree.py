"""Which spans of a trace are model calls, and which agent made each."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct

from stopwise.core.step import Usage
from stopwise.logs.sharing import shared_cost, shared_usage
from stopwise.logs.traces.span import Kind, Span

_BOUNDARIES = (Kind.TOOL, Kind.AGENT, Kind.ASIDE)
_OF_A_CALL = ("model", "usage", "cost_usd", "finish", "call_id", "input", "output")


class Agent(Struct):
    """The top agent of a trace, or a sub-agent."""

    span: Span | None
    parent: "Agent | None" = None
    calls: list[Span] = []
    tools: list[Span] = []


def top_down(spans: Collection[Span]) -> list[Span]:
    """Parents before children. Afterwards no parent link leads out of the trace or round in a circle."""
    by_id = {span.id: span for span in spans}
    children: defaultdict[str | None, list[Span]] = defaultdict(list)
    checked: set[str] = set()
    for span in spans:
        if span.parent_id not in by_id:
            span.parent_id = None
    for start in spans:
        span, path = start, set()
        while span.id not in checked and span.parent_id is not None:
            path.add(span.id)
            if span.parent_id in path:
                span.parent_id = None
            else:
                span = by_id[span.parent_id]
        checked |= path
    for span in spans:
        children[span.parent_id].append(span)
    ordered = children[None]
    for span in ordered:
        ordered += children.get(span.id, ())
    return ordered


class _Below(Struct):
    tokens: int = 0
    """Of all the calls below a span."""
    calls: list[Span] = []
    """Those that it may stand for. A tool or a sub-agent can run inside a model's span, and is apart."""
    have_usage: bool = False

    def take_calls(self, other: "_Below") -> None:
        # The shorter list joins the longer, so that a deep tree takes no quadratic time.
        shorter, self.calls = sorted((self.calls, other.calls), key=len)
        self.calls += shorter
        self.have_usage |= other.have_usage


def model_calls(ordered: list[Span]) -> list[Span]:
    """The innermost spans that stand for a call, as the spans around them repeat or add up their usage."""
    found: defaultdict[str | None, _Below] = defaultdict(_Below)
    calls = []
    for span in reversed(ordered):
        below = found.pop(span.id, None) or _Below()
        usage = _own_usage(span, below)
        if not below.calls and (usage or (span.kind is Kind.MODEL and not span.error and not below.tokens)):
            below.calls.append(span)
            calls.append(span)
        elif len(below.calls) == 1 and span.kind is Kind.MODEL:
            below.calls[0].fill_from(span, _OF_A_CALL)
        elif usage:
            _share(span, usage, below.calls)
        if usage:
            below.tokens, below.have_usage = below.tokens + usage.tokens, True
        found[span.parent_id].tokens += below.tokens
        if span.kind not in _BOUNDARIES or (span.kind is Kind.AGENT and not below.tokens):
            found[span.parent_id].take_calls(below)
    return calls


def _own_usage(span: Span, below: _Below) -> Usage | None:
    if span.usage is None or span.no_call or below.have_usage:
        return None
    repeats = below.tokens and (span.kind is not Kind.MODEL or span.usage.tokens == below.tokens)
    return None if repeats else span.usage


def _share(span: Span, usage: Usage, calls: list[Span]) -> None:
    """Only the span around these calls has usage. Traces seldom have the text to size them by."""
    even = [1] * len(calls)
    parts = zip(shared_usage(usage, even, even), shared_cost(span.cost_usd or 0, even), strict=True)
    for call, (part, cost) in zip(calls, parts, strict=True):
        call.usage, call.cost_usd, call.model = part, call.cost_usd or cost or None, call.model or span.model


def agents_of(ordered: list[Span], calls: list[Span]) -> list[Agent]:
    """Those that made calls, the top agent first.

    Calls under a tool are a sub-agent's. So are those of an agent with tools of its own inside another that
    calls a model. Agents that merely follow each other, as after a handoff, are one.
    """
    called = {call.id for call in calls}
    holders: dict[str | None, Span | None] = {None: None}
    """For each span, the nearest tool or agent at or above it."""
    with_calls, with_tools = set(), set()
    for span in ordered:
        outer = holders[span.parent_id]
        holder = holders[span.id] = span if span.kind in _BOUNDARIES else outer
        if holder and span.id in called:
            with_calls.add(holder.id)
        if outer and span.kind is Kind.TOOL:
            with_tools.add(outer.id)

    agents = [Agent(None)]
    owners: dict[str | None, Agent] = {None: agents[0]}
    for span in ordered:
        owner, outer = owners[span.parent_id], holders[span.parent_id]
        if span.kind is Kind.TOOL:
            owner.tools.append(span)
        nested = outer is not None and outer.kind is Kind.AGENT and outer.id in with_calls
        if span.kind in (Kind.TOOL, Kind.ASIDE) or (
            nested and span.id in with_calls and span.id in with_tools
        ):
            owner = Agent(span, owner)
            agents.append(owner)
        if span.id in called:
            owner.calls.append(span)
        owners[span.id] = owner

    active = [agent for agent in agents if agent.calls]
    top = min(active, key=lambda agent: agent.span.times if agent.span else (-1, -1), default=agents[0])
    for agent in agents:
        if agent.parent and not agent.parent.calls:
            agent.parent = agent.parent.parent
    while top.parent:
        top = top.parent
    return [top, *(agent for agent in active if agent is not top)]
