"""Numbers as people read and write them."""

import re
from decimal import Decimal

from streamprof.model.errors import SettingsError

_TIME_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_SIZE_UNITS = {"b": 1} | {
    f"{prefix}{i}b": base**power for power, prefix in enumerate("kmgt", 1) for i, base in (("", 1000), ("i", 1024))
}


def _quantity(option: str, text: str, units: dict[str, int], example: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,18})?) ?(\w+)", text.strip().lower())
    if not found or found[2] not in units:
        raise SettingsError(f"{option} needs a number and a unit, such as {example}, not {text!r}")
    return round(Decimal(found[1]) * units[found[2]])


def parse_duration(what: str, text: str) -> int:
    return _quantity(what, text, _TIME_UNITS, "50us, 20ms or 1.5s")


def parse_size(what: str, text: str) -> int:
    return _quantity(what, text, _SIZE_UNITS, "500MB or 2GiB")


def parse_percentage(what: str, text: str) -> float:
    """As a fraction."""
    if not re.fullmatch(r"\d{1,9}(\.\d+)? ?%", text):
        raise SettingsError(f"{what} needs a percentage, such as 5%, not {text!r}")
    return float(text[:-1]) / 100


def _scaled(value: float, units: tuple[str, ...]) -> str:
    """Three significant digits, in the first unit that needs no more. Each unit is a thousand of the last."""
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.0f} {unit}" if unit == units[0] else f"{value:#.3g}".rstrip(".") + f" {unit}"
        value /= 1000
    return f"{value:,.0f} {units[-1]}" if abs(value) >= 99.95 else f"{value:#.3g} {units[-1]}"


def duration(ns: float) -> str:
    return _scaled(ns, ("ns", "µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def quantity(value: float, unit: str) -> str:
    """Shows a sampled value."""
    if unit in ("bytes", "bytes/s"):
        return size(value) + unit.removeprefix("bytes")
    return f"{value:,.4g} {unit}".strip()


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def describe_coverage(coverage: float) -> str:
    shown = f"{min(coverage, 0.999):.{1 if coverage >= 0.01 else 2}%}"
    return f"Only {shown} of the time was traced. Counts and totals are of that part alone; the rest is not idle time."
