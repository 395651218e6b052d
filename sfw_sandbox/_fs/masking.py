"""Putting a mask on each thing that a sandbox is not to read."""

from __future__ import annotations

import os

from .._config.errors import SandboxError, printable
from .._sys import host, paths
from . import guards, remembered
from .hiding import Hiding, Judge, Selector, parse_selector
from .installed import MIXED
from .masks import EMPTY, REDACTED, Mask
from .search import MOST_NAMES, QuickSearch, Search
from .secretnames import possible_secrets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from .._config.caller import Caller
    from .._config.config import Config
    from .view import View

# Each is a mount, which adds to the time of a boot.
MOST_MASKS = 500
_MOST_NAMES_FOR_PATTERNS = 20 * MOST_NAMES


class Masking:
    """Making it masks the view. `top` is the project's directory that may be mounted unasked."""

    def __init__(self, view: View, config: Config, caller: Caller, top: str) -> None:
        self._view = view
        self._caller = caller
        self._top = top
        self._hide = list(map(str, config.hide))
        self.rules = Hiding(
            hidden=self._selector(self._hide, "--hide"),
            shown=self._selector(config.show, "--show"),
            has_root=bool(config.image),
        )
        self.notices: list[str] = []
        self.masks: dict[str, Mask] = {}

    def _selector(self, entries: Sequence[object], flag: str) -> Selector:
        return parse_selector(entries, flag, self._caller, self._top)

    def unshown(self, installed: dict[str, str]) -> dict[str, str]:
        """Those of the toolchains' secrets that `--show` does not name."""
        kept = {path: why for path, why in installed.items() if not self.rules.shown.selects(path)}
        forms = {path: REDACTED if why == MIXED else EMPTY for path, why in kept.items()}
        self.rules = self.rules.replace(installed=forms)
        return kept

    def apply(self, trees: Iterable[str], present: dict[str, str], absent: dict[str, str]) -> None:
        """`trees` are searched for project secrets. The rest are known places, with reasons."""
        stores = absent | present
        sources = tuple(bind.source.rstrip("/") + "/" for bind in self._view.binds())
        trees = set(trees)
        self.rules = self.rules.replace(
            trees=sorted(tree for tree in trees if not paths.within_any(tree, trees - {tree})),
            stores={path: why for path, why in stores.items() if f"{path}/".startswith(sources)},
        )
        # A store that holds a mount is no rule for later, but that mount goes.
        judge = Judge(self.rules.replace(stores=stores))
        known = stores if self.rules.has_root else present  # Root may find what we cannot.
        for path in (*known, *self.rules.hidden.paths, *self._suspects(judge)):
            if mask := judge.mask_for(path):
                self._add(mask)
        for path, known_as in remembered.within(self.rules.trees).items():
            if path not in self.masks and (mask := self._remembered(judge, path, known_as)):
                self._add(mask)
        self._notice_idle_patterns()

    def _remembered(self, judge: Judge, path: str, known_as: str) -> Mask | None:
        if host.status(path) or host.is_gone(path) or self.rules.shown.selects(path):
            return judge.mask_for(path, known_as)
        # Its directory is closed, and the command may be able to open it again.
        closed = next(filter(host.status, paths.ancestors(path)))
        return Mask.of(closed, "a closed directory that holds a secret").replace(is_found=True)

    def _suspects(self, judge: Judge) -> Iterator[str]:
        search = Search(_MOST_NAMES_FOR_PATTERNS, skips=False)
        for base in dict.fromkeys(base for base, _, _ in self.rules.hidden.patterns):
            if any(paths.overlap(base, bind.source) for bind in self._view.binds()):
                for listing in search.walk(base):
                    yield from judge.suspects(*listing)
        if search.stopped_at:
            raise SandboxError(
                f"{printable(search.stopped_at)} has too many files to match --hide against; "
                "give paths, or start the pattern with a directory"
            )
        search = QuickSearch(self.rules.trees, possible_secrets)
        for tree in self.rules.trees:
            for directory, files, _ in search.walk(tree):
                yield from [directory] if self.rules.is_closed(directory) else ()
                yield from judge.suspects(directory, files, [])
        search.keep()
        if search.stopped_at:
            self.notices.append(
                f"warning: there are too many files, so the search for secrets stopped at "
                f"{printable(search.stopped_at)}; name any secret there or deeper with --hide"
            )

    def _add(self, mask: Mask) -> None:
        if guards.hide(self._view, mask, unless_named=not self.rules.asks_for(mask)):
            self.masks[mask.hides] = mask
        if len(self.masks) > MOST_MASKS:
            raise SandboxError(
                f"over {MOST_MASKS} files would be hidden, such as {printable(mask.hides)}; "
                "give their directory to --hide, or to --show if they are no secret"
            )

    def _notice_idle_patterns(self) -> None:
        for text in self._hide:
            own = self._selector([text], "--hide")
            is_used = any(map(os.path.lexists, own.paths)) or any(
                own.selects(path, is_directory=mask.is_directory)
                for path, mask in self.masks.items()
            )
            if not is_used and not text.startswith("!"):
                self.notices.append(f"--hide {printable(text)} matches nothing; check its spelling")
