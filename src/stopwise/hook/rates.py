"""Models' rates, kept on disk, since loading the price table takes twice the hook's time to answer."""

import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct

from stopwise.core.errors import InputError
from stopwise.hook.setup import FOLDER
from stopwise.wire.files import replacing
from stopwise.wire.prices import LOOKED_UP, RATE_SECONDS, Tiers

DAY = 86_400
KEPT_SECONDS = 30 * DAY


class _Kept(Struct):
    table: float
    """When the price table was installed."""
    rates: dict[str, tuple[float, Tiers]] = {}
    """By model, with the time until which they hold."""


def prime(project: Path, models: Iterable[str]) -> None:
    """Make these models' prices known to this process."""
    now, path = time.time(), project / FOLDER / "rates.json"
    kept = _load(path)
    if missing := [model for model in models if kept.rates.get(model, (0, ()))[0] <= now]:
        kept.rates |= {model: _look_up(model, now) for model in missing}
        with suppress(InputError), replacing(path) as scratch:
            scratch.write_bytes(msgspec.json.encode(kept))
    for model, (until, tiers) in kept.rates.items():
        if until > now:
            LOOKED_UP[model, int(now) // RATE_SECONDS] = tiers


def prime_claude(project: Path) -> None:
    from genai_prices.data_snapshot import get_snapshot

    prime(project, [model.id for model in get_snapshot().find_provider(None, "anthropic", None).models])


def _load(path: Path) -> _Kept:
    spec = find_spec("genai_prices")
    table = Path(spec.origin).stat().st_ctime if spec and spec.origin else 0.0
    with suppress(OSError, ValueError):
        if (kept := msgspec.json.decode(path.read_bytes(), type=_Kept)).table == table:
            return kept
    return _Kept(table)


def _look_up(model: str, now: float) -> tuple[float, Tiers]:
    """The table is fixed, so it tells beforehand whether a price will change with the hour or the date."""
    from stopwise.wire.price_table import tiers_of

    start = int(now) // RATE_SECONDS * RATE_SECONDS
    tiers = tiers_of(model, start)
    later = [*range(start, start + DAY, RATE_SECONDS), *range(start + DAY, start + KEPT_SECONDS + 1, DAY)]
    return next((when for when in later if tiers_of(model, when) != tiers), later[-1]), tiers
