"""Numbers for people to read."""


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


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"
