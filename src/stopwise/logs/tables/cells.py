"""Numbers and times in a table's cells, as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from stopwise.core.errors import InputError
from stopwise.logs.draft import unix_time
from stopwise.logs.traces.values import amount

_NOTHING = ("-", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "none", "null", "\\n")
_SPACING = re.compile(r"[\s'\u2019_]")
_GROUPED = re.compile(r"([1-9]\d{0,2}(?:([.,])\d{2,3})*?(?(2)\2|([.,]))\d{3})(?:[.,]0{1,2})?")
_CURRENCY = re.compile(r"US\$|USD|\$", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4})([./-])(\d{1,2})\2(\d{1,4})\b\.?")
_WORDED_DATES = ("%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y")
_CLOCK = re.compile(
    r"[ T,]+(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(?:Z|UTC|GMT)? ?([+-][\d:]+)?$", re.I
)
# A spreadsheet counts days from 1899-12-30. These are the years 1970 to 2100.
_SERIAL_DAYS = (25569, 73051)


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and (not cell or cell.lower() in _NOTHING))


def whole_number(cell: Any) -> int:
    """A count has no fraction, so `1.234` and `1,234` both have a thousands separator."""
    if isinstance(cell, int | None) or (isinstance(cell, str) and cell.isdecimal()):
        return round(amount(cell))
    given = _SPACING.sub("", cell) if isinstance(cell, str) else cell
    if isinstance(given, str):
        grouped = _GROUPED.fullmatch(given)
        given = re.sub("[.,]", "", grouped[1]) if grouped else given.replace(",", ".")
    if not (number := amount(given)).is_integer():
        raise InputError(f"{cell!r} is not a whole number")
    return int(number)


def dollars(cell: Any) -> float:
    """No call costs thousands of dollars, so the last point or comma is the decimal one."""
    if isinstance(cell, str):
        whole, point, fraction = _SPACING.sub("", _CURRENCY.sub("", cell)).replace(",", ".").rpartition(".")
        cell = whole.replace(".", "") + point + fraction
    return amount(cell)


def day_comes_first(cells: Iterable[Any]) -> bool | None:
    """Whether a column's dates are such as 31/01/2025, or `None` if none of them shows it."""
    for cell in cells:
        date = _DATE.match(cell) if isinstance(cell, str) else None
        if date and len(date[1]) <= 2 and (date[2] == "." or max(int(date[1]), int(date[3])) > 12):
            return int(date[3]) <= 12
    return None


def time_in(cell: Any, day_first: bool | None) -> float:
    """Unix time. A time without a zone is in UTC."""
    if isinstance(cell, str) and (clock := _CLOCK.search(cell)) and cell[4:5] != "-":
        hour = int(clock[1]) % 12 + 12 * (clock[3].upper() == "PM") if clock[3] else int(clock[1])
        seconds = unix_time(f"{_date(cell[: clock.start()], day_first)}T{hour:02}{clock[2]}{clock[4] or ''}")
    elif isinstance(cell, str):
        spelled = cell.removesuffix(" UTC")
        seconds = (
            unix_time(spelled) or unix_time(spelled.replace(",", ".")) or unix_time(_date(cell, day_first))
        )
    else:
        seconds = unix_time(cell if isinstance(cell, datetime) else str(cell))
    if seconds and _SERIAL_DAYS[0] < seconds < _SERIAL_DAYS[1]:
        return round((seconds - _SERIAL_DAYS[0]) * 86400, 3)
    if seconds is None:
        raise InputError(f"{cell!r} is not a time; write times such as 2025-01-31 14:05")
    return seconds


def _date(cell: str, day_first: bool | None) -> str:
    """In ISO 8601, or empty."""
    if date := _DATE.fullmatch(cell):
        one, two, three = int(date[1]), int(date[3]), int(date[4])
        if len(date[1]) > 2:
            return f"{one:04}-{two:02}-{three:02}"
        if day_first is None and one != two:
            raise InputError(f"{cell!r} may have the day or the month first; write dates such as 2025-01-31")
        month, day = (two, one) if day_first else (one, two)
        return f"{three + 2000 * (three < 100)}-{month:02}-{day:02}"
    for spelling in _WORDED_DATES:
        try:
            return datetime.strptime(cell.replace(",", ""), spelling).date().isoformat()
        except ValueError:
            continue
    return ""
