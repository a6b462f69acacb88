"""Process-wide settings. None of them changes a result."""

from dataclasses import dataclass
from typing import Self

from polars_fwl.spec import arguments


@dataclass
class Settings:
    progress: bool = True
    memory_budget: int = 250_000_000
    batch_rows: int = 250_000


settings = Settings()


class Config:
    """Change settings for lazy and partitioned input, for good or within a `with` block.

    Args:
        progress: Whether work that takes over two seconds shows a bar in a terminal or notebook.
        memory_budget: The bytes of a query's rows to keep in memory, and again of the state that grows
            with them; the rest goes to a temporary file. 250 MB at first. Set above 2 GB, it also raises
            the limit on the peak memory of a fit, in memory too.
        batch_rows: The rows to read at a time. 250,000 at first.

    Examples:
        >>> with fwl.Config(progress=False):
        ...     fit = pl.LazyFrame({"y": [1.0, 2.0, 4.0]}).fwl.ols("y").collect()
    """

    def __init__(
        self, *, progress: bool | None = None, memory_budget: int | None = None, batch_rows: int | None = None
    ) -> None:
        self._before = dict(vars(settings))
        changed = dict(self._before)
        if progress is not None:
            changed["progress"] = arguments.flag(progress, "progress")
        if memory_budget is not None:
            changed["memory_budget"] = arguments.whole_number(memory_budget, "memory_budget", 0)
        if batch_rows is not None:
            changed["batch_rows"] = arguments.whole_number(batch_rows, "batch_rows", 1)
        vars(settings).update(changed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        vars(settings).update(self._before)
