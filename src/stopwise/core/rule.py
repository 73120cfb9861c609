"""A rule turns signals into a score, and fires when the score reaches its limit."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Struct, structs

from stopwise.core.errors import InputError
from stopwise.core.signals import Signals

Memory = dict[str, Any]
"""What a rule keeps between the steps of one run. Keep it plain data: it may be stored."""

KINDS: dict[str, type["Rule"]] = {}
"""Every rule class by its class name, so that policy files can name users' rules too."""


def tag_of(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()


class Rule(Struct, frozen=True, tag_field="rule", tag=tag_of, forbid_unknown_fields=True):
    """Subclass it and write `score`. Fields of the subclass are its settings in a policy file."""

    limit: float = 1

    hard: ClassVar[bool] = False
    """A hard limit is enforced in shadow mode too, and a fault in it ends the run."""
    forgets: ClassVar[bool] = True
    """The memory is cleared when a person gives a new instruction."""
    advice: ClassVar[str] = "Try a different approach, or finish with what you have."

    def __init_subclass__(cls) -> None:
        if KINDS.get(cls.__name__, cls).__module__.startswith("stopwise.") and cls.__name__ in KINDS:
            raise TypeError(f"{cls.__name__} is the name of a built-in rule, by which policy files know it")
        KINDS[cls.__name__] = cls

    def score(self, signals: Signals, memory: Memory) -> float:
        """How far the run has gone towards this rule's limit. It must not depend on `limit`."""
        raise NotImplementedError

    def explain(self, signals: Signals, memory: Memory, score: float) -> str:
        """Why the rule fired. This is recorded, so it must hold no text from the run."""
        return f"{self.name} is at {score:g}, and its limit is {self.limit:g}"

    def lacks(self, signals: Signals) -> str | None:
        """The input that this rule needs and these signals do not have, if any."""
        return "the steps' text" if self.needs_text and signals.content is None else None

    @property
    def needs_text(self) -> bool:
        """Whether `score` reads `signals.content`."""
        return False

    @property
    def grace(self) -> int:
        """How often the rule may fire after its nudge before the run stops; 0 stops with no nudge."""
        return int(getattr(self, "patience", 2))

    @property
    def name(self) -> str:
        return tag_of(type(self).__name__)

    def read(self, signals: Signals, memory: Memory) -> float:
        if signals.after_human and self.forgets:
            memory.clear()
        return self.score(signals, memory)

    def scores(self, steps: Iterable[Signals]) -> list[float]:
        """The score after each step of one run, to be compared with many limits."""
        memory: Memory = {}
        score = self.score
        return [self.read(each, memory) if each.after_human else score(each, memory) for each in steps]

    def with_members(self, change: Any) -> "Rule":
        """This rule, with `change` applied to each plain rule in it."""
        changed: Rule = change(self)
        return changed

    def __bool__(self) -> bool:
        raise TypeError("combine rules with | and &; `or` and `and` would drop one of them")

    def __or__(self, other: "Rule") -> "AnyOf":
        return AnyOf.of(self, other)

    def __and__(self, other: "Rule") -> "AllOf":
        return AllOf.of(self, other)


class _Combination(Rule, frozen=True, kw_only=True):
    """Its score is the members' distance from their own limits, so that it fires at 0."""

    limit: float = 0
    rules: tuple[Rule, ...]

    forgets = False

    def __post_init__(self) -> None:
        if not self.rules or not all(isinstance(rule, Rule) for rule in self.rules):
            raise InputError(f"{self.name} takes one or more rules, such as MaxSteps(40)")

    def margins(self, signals: Signals, memory: Memory) -> list[float]:
        memories = memory.setdefault("members", [{} for _ in self.rules])
        memory["scores"] = [rule.read(signals, own) for rule, own in zip(self.rules, memories, strict=True)]
        return [score - rule.limit for rule, score in zip(self.rules, memory["scores"], strict=True)]

    def explain(self, signals: Signals, memory: Memory, score: float) -> str:
        members = zip(self.rules, memory["members"], memory["scores"], strict=True)
        return " and ".join(rule.explain(signals, own, at) for rule, own, at in members if at >= rule.limit)

    def lacks(self, signals: Signals) -> str | None:
        return next(filter(None, (rule.lacks(signals) for rule in self.rules)), None)

    @property
    def needs_text(self) -> bool:
        return any(rule.needs_text for rule in self.rules)

    @property
    def grace(self) -> int:
        return max(rule.grace for rule in self.rules)

    def with_members(self, change: Any) -> Rule:
        return structs.replace(self, rules=tuple(rule.with_members(change) for rule in self.rules))

    @classmethod
    def flatten(cls, rules: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(each for rule in rules for each in (rule.rules if isinstance(rule, cls) else (rule,)))


class AnyOf(_Combination, frozen=True):
    """`a | b`: fires when any member does."""

    @classmethod
    def of(cls, *rules: Rule) -> "AnyOf":
        return cls(rules=cls.flatten(rules))

    def score(self, signals: Signals, memory: Memory) -> float:
        return max(self.margins(signals, memory))


class AllOf(_Combination, frozen=True):
    """`a & b`: fires when every member does at the same step."""

    @classmethod
    def of(cls, *rules: Rule) -> "AllOf":
        return cls(rules=cls.flatten(rules))

    def score(self, signals: Signals, memory: Memory) -> float:
        return min(self.margins(signals, memory))

    @property
    def name(self) -> str:
        return " & ".join(rule.name for rule in self.rules)
