"""Quick copies of objects whose containers hold many values that never change."""

import copy
from typing import Any, Self


class ShallowContainers:
    """A deep copy of it has its own lists, sets and dicts, which share their items with the original's."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = copy.copy(self)
        for name, value in vars(self).items():
            setattr(other, name, value.copy() if isinstance(value, list | set | dict) else copy.deepcopy(value, memo))
        return other
