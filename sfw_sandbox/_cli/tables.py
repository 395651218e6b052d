"""Tables and progress bars: drawn with rich on a terminal, and plain or absent elsewhere."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .._config.errors import printable
from .._config.types import Progress

if TYPE_CHECKING:
    from rich.console import Console

# rich takes about half a millisecond a row.
_MOST_DRAWN_ROWS = 100


class Styled(str):
    """A cell with a rich style."""

    style: str

    def __new__(cls, text: str, style: str) -> Styled:
        cell = super().__new__(cls, text)
        cell.style = style
        return cell


@functools.cache
def _console() -> Console:
    from rich.console import Console

    return Console()


def paint(text: str, style: str) -> str:
    """The text in a rich style, where stdout takes one. Far quicker than printing through rich."""
    if not (os.isatty(1) or "FORCE_COLOR" in os.environ):
        return text
    console = _console()
    if console.no_color or not console.color_system:
        return text
    return console.get_style(style or "none").render(text)


def age(moment: float | None) -> str:
    if moment is None:
        return "-"
    seconds = max(0, int(time.time() - moment))
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{seconds // n}{unit}" for n, unit in units if seconds >= n), f"{seconds}s")


def size(count: int) -> str:
    units = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))
    return next((f"{count / n:.1f} {unit}" for n, unit in units if count >= n), f"{count} B")


def show(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if os.isatty(1) and len(rows) <= _MOST_DRAWN_ROWS:
        _draw(headings, rows)
        return
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _draw(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell), getattr(cell, "style", "")) for cell in row))
    _console().print(table)


@contextmanager
def progress(*, in_bytes: bool, enabled: bool = True) -> Iterator[Progress]:
    """A function to tell what is happening, how much is done, and of how much."""
    if not enabled or not os.isatty(2):
        yield lambda what, done, total: None
        return
    from rich import progress as bars
    from rich.console import Console

    amount = bars.DownloadColumn(binary_units=True) if in_bytes else bars.MofNCompleteColumn()
    columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), amount]
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda what, done, total: bar.update(
            task, description=printable(what), completed=done, total=total
        )
