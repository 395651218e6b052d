"""The tools' settings for a sandbox without a network. Their parsers are slow to import."""

from __future__ import annotations

import os

from .._fs import cache
from .._sys.host import identity
from .toolsettings import ToolSettings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._config.caller import Caller

_VARIABLE_STARTS = ("npm_config_", "uv_", "go", "cgo_", "git_", "xdg_config_")


def without_network(caller: Caller) -> ToolSettings:
    own = [name for name in caller.environ if name.lower().startswith(_VARIABLE_STARTS)]
    # A new release may pass other settings.
    stamp = [identity(__file__, by_content=True), _digest(caller, ["HOME", "PATH", *own])]
    if stored := cache.load("tools", "", stamp):
        settings = ToolSettings(**stored[0])
        if stored[1] == _sources(caller, settings):
            return settings
    from .toolfiles import gather

    settings = gather(caller, None, lambda _: None)
    cache.store("tools", "", stamp, (settings._given(), _sources(caller, settings)))
    return settings


def _sources(caller: Caller, settings: ToolSettings) -> list[object]:
    states = {path: identity(path, by_content=True) for path in settings.read}
    ignored = [
        path for path in states if states[path] and caller.in_project(os.path.realpath(path))
    ]
    return [states, ignored, _digest(caller, settings.referred)]


def _digest(caller: Caller, names: Iterable[str]) -> int:
    """The values may be secrets, which are never stored."""
    values = [(name, caller.environ.get(name)) for name in sorted(names)]
    return cache.checksum(ascii(values).encode())
