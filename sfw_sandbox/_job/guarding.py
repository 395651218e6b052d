"""The part of a plan that protects the host: secrets, git's files, and what later runs trust."""

from __future__ import annotations

import os
import sys

from .._fs import git, guards, ownfiles, state
from .._fs.gitconfig import GitSettings
from .._fs.hostpath import Untrusted
from .._fs.masking import Masking
from .._fs.mounts import USER
from .._fs.stores import credential_stores
from .._runsc.program import PACKAGE
from .._sys import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._config.caller import Caller
    from .._config.config import Config
    from .._fs.view import View
    from .._runsc.plan import Workspace


def secret_places(caller: Caller) -> dict[str, str]:
    """What is hidden wherever it would show, each with the reason. Some may not exist."""
    places = dict.fromkeys(credential_stores(caller), "credentials")
    return places | {state.directory(): "the launcher's state"} | ownfiles.directories()


class Guarding:
    """`top` is the project's directory. `env_files` are those that hold the value of a secret.

    secrets: the resolved paths to hide, each with the reason. guarded: those and the absent ones.
    watched: the host's paths whose change would change the plan.
    """

    def __init__(
        self,
        view: View,
        config: Config,
        caller: Caller,
        top: str,
        untrusted: Untrusted,
        env_files: Sequence[str],
    ) -> None:
        self._view, self._config, self._caller, self._top = view, config, caller, top
        self._untrusted = untrusted
        self.masking = Masking(view, config, caller, top)
        self.notices: list[str] = []
        self.watched: list[str] = []
        self.guarded: list[str] = []
        self.secrets: dict[str, str] = {}
        self._absent_secrets: dict[str, str] = {}
        self.git_entries: dict[str, list[str]] = {}
        self.covers: dict[str, str] = {}
        self._find_secrets(env_files)

    def _find_secrets(self, env_files: Sequence[str]) -> None:
        stores = secret_places(self._caller) | dict.fromkeys(env_files, "the value of a --secret")
        for path, reason in stores.items():
            self.watched.append(path)
            if os.access(path, os.F_OK):
                path = self._view.trace(path)[0]
                self.secrets[path] = reason
            else:
                self._absent_secrets[path] = reason
            self.guarded.append(path)

    def apply(self, python: str, runsc: str, *, makes: bool) -> None:
        """Once the view has all of its other mounts."""
        view = self._view
        self.secrets |= ownfiles.protect(view, makes=makes)
        guards.hide_kernel_directories(view)
        self.masking.apply(self._searched_trees(), self.secrets, self._absent_secrets)
        self.notices += self.masking.notices
        self.watched += [self._caller.absolute(str(path)) for path in self._config.hide]
        self.guarded += self.masking.rules.hidden.paths
        self.git_entries = guards.git_entries(view.writable_trees())
        self.covers, replaceable = guards.protect_git(view, self.git_entries)
        for link in replaceable:
            self.notices.append(f"warning: git relies on {link}, which the command can replace")
        self.notices += ownfiles.check_links(view)
        self.notices += ownfiles.protect_programs(view, (sys.prefix, PACKAGE, python, runsc))
        guards.pin_ancestors(view, self.covers)

    def _searched_trees(self) -> list[str]:
        """As much of the project, and of what is as untrusted, as the user's own mounts show."""
        own = list(filter(None, (self._top, git.outside_directory(self._top))))
        return [
            max(tree, bind.source, key=len)
            for tree in (*self._untrusted.trees_of(self._caller), *own[1:])
            for bind in self._view.binds()
            if bind.is_directory and (bind.origin == USER or bind.source in own)
            if paths.overlap(tree, bind.source)
        ]

    def git_settings(self) -> GitSettings:
        """The user's name is nobody's business where none of the user's directories is shown."""

        def may_copy(path: str) -> bool:
            real, links = self._view.trace(path)
            untrusted = self._untrusted.trees_of(self._caller)
            is_steered = any(paths.within_any(step, untrusted) for step in (real, *links))
            return not is_steered and not paths.within_any(real, self.guarded)

        is_wanted = self._config.cwd is not False or self._config.mounts
        settings = GitSettings(self._caller, may_copy if is_wanted else None)
        if settings.unread and self._caller.repository:
            self.notices.append(
                f"git cannot read {settings.unread[0]}, so its settings do not apply inside; "
                "see `git config --list`"
            )
        return settings

    def hide_from_git(
        self, files: dict[str, str], workspace: Workspace | None
    ) -> dict[str, list[str]]:
        """Adds to git's generated `files`, and returns the indexes that the command can write."""
        if not self.masking.masks:
            return {}
        from .._fs.hiddengit import HiddenFromGit

        hidden = HiddenFromGit(self._view, files, workspace.tops().values() if workspace else ())
        hidden.add(self.masking.masks.values())
        return hidden.writable_indexes

    def untrusted(self) -> Untrusted:
        found = [path for path in self.masking.masks if path not in self.guarded]
        return Untrusted(self._untrusted.trees_of(self._caller), [*self.guarded, *found])
