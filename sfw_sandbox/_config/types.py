"""Names for types that several layers use. On the way to boot, only annotations import this."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .limits import Limits

StrPath = str | os.PathLike[str]
Argv = Sequence[str | bytes | os.PathLike[str]]
Variables = Mapping[str, str] | Sequence[str]
# Content, or content and mode, by path.
Placed = Mapping[str, str | bytes | tuple[str | bytes, int]]
Observer = Callable[[bytes], object]
Notifier = Callable[[str], object]
# Told what is happening, and how many bytes are done of how many.
Progress = Callable[[str, int, int | None], None]
# Data that `marshal` takes.
Plain = dict[str, Any]
# A port inside, then a host and a port outside.
Link = tuple[int, str, int]
JobLimits = Limits | Mapping[str, Any]
