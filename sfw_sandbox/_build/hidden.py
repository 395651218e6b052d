"""What `run` would hide in a context, so that a copy shows no more than a sandbox does."""

from __future__ import annotations

import os
from collections.abc import Callable

from .._config.caller import KERNEL_DIRECTORIES, Caller
from .._config.config import Config
from .._fs import remembered, search
from .._fs.hiding import Hiding, Judge, parse_selector
from .._fs.masks import Mask
from .._job.guarding import secret_places
from .._sys import host, paths


class Hidden:
    """`top` is the context. All paths here are the host's, and resolved."""

    def __init__(self, top: str, config: Config, caller: Caller) -> None:
        self._top = top
        stores = secret_places(caller)
        if caller.is_broad(top):
            stores |= dict.fromkeys(KERNEL_DIRECTORIES, "the kernel's files")
        self._rules = Hiding(
            trees=[top],
            stores={paths.trace(path)[0]: reason for path, reason in stores.items()},
            hidden=parse_selector(config.hide, "--hide", caller, top),
            shown=parse_selector(config.show, "--show", caller, top),
        )
        self._each_hidden = {
            text: parse_selector([text], "--hide", caller, top)
            for text in map(str, config.hide)
            if not text.startswith("!")
        }
        self._judge = Judge(self._rules)
        self._masks: dict[str, Mask] = {}
        self._judged: dict[str, object] = {}
        self._ask(*self._rules.stores, *self._rules.hidden.paths)
        for path, known_as in remembered.within([top]).items():
            if mask := self._judge.mask_for(path, known_as):
                self._masks.setdefault(mask.hides, mask)

    def _ask(self, *suspects: str) -> None:
        for path in suspects:
            stamp = (status := host.status(path)) and (status.st_ino, status.st_ctime_ns)
            if self._judged.get(path) != stamp and (mask := self._judge.mask_for(path)):
                if mask.is_found:
                    self._masks.setdefault(mask.hides, mask)
                else:  # It hides all, where one that was found may show a part.
                    self._masks[mask.hides] = mask
            self._judged[path] = stamp

    def look_ahead(self, is_left_out: Callable[[str], bool]) -> str | None:
        """Find the files that only a symlink's name makes secret, before any is copied.

        Returns the directory at which the search had to stop, if it did.
        """
        walker = search.Search()
        for directory, files, directories in walker.walk(self._top):
            self._ask(*self._judge.suspects(directory.replace("//", "/"), files, directories))
            below = {os.path.join(directory, name): name for name in directories}
            directories[:] = [
                name
                for path, name in below.items()
                if path not in self._masks and not is_left_out(path)
            ]
        return walker.stopped_at

    def idle_patterns(self) -> list[str]:
        """Those of --hide that have matched nothing. A path starts at the working directory."""
        met = [path for path, is_there in self._judged.items() if is_there]
        kinds = {path: os.path.isdir(path) for path in met if paths.within(path, self._top)}
        return [
            text
            for text, own in self._each_hidden.items()
            if not any(own.selects(path, is_directory=kind) for path, kind in kinds.items())
        ]

    def around_top(self) -> Mask | None:
        return next((m for m in self._masks.values() if paths.within(self._top, m.hides)), None)

    def mask_for(self, path: str, *, is_directory: bool) -> Mask | None:
        """It is judged now, since it may be newer than the search, or beyond its end."""
        parent, name = os.path.split(path)
        listing = ([], [name]) if is_directory else ([name], [])
        is_named = path in self._rules.stores or path in self._rules.hidden.paths
        if is_named or (
            self._judge.suspects(parent, *listing) and self._is_searched(path, is_directory)
        ):
            self._ask(path)
        return self._masks.get(path)

    def _is_searched(self, path: str, is_directory: bool) -> bool:
        above = [step for step in paths.ancestors(path) if len(step) > len(self._top)]
        is_skipped = any(search.is_skipped(*os.path.split(step)) for step in above)
        return not is_skipped or self._rules.hidden.selects(path, is_directory=is_directory)
