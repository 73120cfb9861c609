"""What the rules that watch tool calls share: which tools they watch, and their patience."""

from collections.abc import Sequence

from msgspec import structs

from stopwise.core.errors import InputError
from stopwise.core.rule import Rule
from stopwise.core.signals import CallSignals, Signals


def tool_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def refuse_senseless(rule: Rule) -> None:
    if not rule.limit >= 1 or rule.grace < 0:
        raise InputError(f"{rule.name} needs a limit from 1 up and a patience from 0 up")


class ToolRule(Rule, frozen=True, kw_only=True):
    patience: int = 2
    """How often it may fire after its nudge before the run stops; 0 stops with no nudge."""
    tools: Sequence[str] = ()
    """Watch only these tools."""
    ignore: Sequence[str] = ()

    def __post_init__(self) -> None:
        refuse_senseless(self)
        structs.force_setattr(self, "tools", tool_names(self.tools))
        structs.force_setattr(self, "ignore", tool_names(self.ignore))

    def watched(self, signals: Signals) -> Sequence[CallSignals]:
        if not self.tools and not self.ignore:
            return signals.calls
        return [
            call
            for call in signals.calls
            if call.tool not in self.ignore and (not self.tools or call.tool in self.tools)
        ]

    def named(self, signals: Signals) -> str:
        return ", ".join(dict.fromkeys(f"{call.tool}()" for call in self.watched(signals))) or "the agent"
