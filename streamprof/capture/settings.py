"""How to capture."""

from dataclasses import dataclass
from typing import TypedDict


class Options(TypedDict, total=False):
    """The keyword arguments of `profile()` and `launch()`: the fields of `Settings`."""

    queue_bytes: int
    flush_interval: float


@dataclass(frozen=True)
class Settings:
    queue_bytes: int = 64 << 20
    """The most memory that unsent records may take in each traced process."""
    flush_interval: float = 0.01
    """Seconds between sends."""

    def __post_init__(self) -> None:
        if not 1 << 12 <= self.queue_bytes <= 1 << 40:
            raise ValueError(f"queue_bytes must be from 4096 (4 KiB) to 2**40, not {self.queue_bytes}")
        if not 0.001 <= self.flush_interval <= 1:
            raise ValueError(f"flush_interval must be from 0.001 to 1 second, not {self.flush_interval}")

    def lines(self) -> list[str]:
        """As the collector reads them."""
        return [f"queue_bytes {int(self.queue_bytes)}", f"flush_interval_ms {round(self.flush_interval * 1000)}"]
