"""Remembering what click made of `run`'s options.

Importing click takes longer than all the rest of a warm run, and wrappers pass the same options
thousands of times. click stays the only parser: this only replays its answer for the same words.
"""

from __future__ import annotations

import os

from .._config import config  # noqa: F401 (It fills the table of options.)
from .._config.options import Options
from .._fs import cache
from .._sys.host import identity


def _option_words(words: list[str]) -> list[str] | None:
    """The words before the command, where that is plain without parsing them."""
    if words[1:] and not words[1].startswith("-"):
        return words[:1]
    return words[: words.index("--") + 1] if "--" in words else None


def _stamp() -> list[object]:
    directory = os.path.dirname(__file__)
    return [
        identity(f"{directory}/{name}.py", by_content=True)
        for name in ("verbs/run", "options", "../_config/options", "../_config/config")
    ]


def recall(words: list[str]) -> tuple[Options, list[str]] | None:
    """The options and the command, if these option words have been parsed before."""
    leading = _option_words(words) if words[:1] == ["run"] else None
    options = cache.load("options", "\0".join(leading), _stamp()) if leading else None
    return None if options is None else (Options(**options), words[len(leading or ()) :])


def remember(words: list[str], options: Options, argv: list[str]) -> None:
    leading = _option_words(words)
    # A value may have been typed in place of a secret's name.
    holds_a_value = options.secrets or any("=" in entry for entry in options.env)
    if leading and words[len(leading) :] == argv and not holds_a_value:
        cache.store("options", "\0".join(leading), _stamp(), vars(options))
