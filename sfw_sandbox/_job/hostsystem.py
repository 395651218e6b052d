"""The part of a plan that follows from taking the host's own system and toolchains as the root."""

from __future__ import annotations

import os

from .._config.checks import parse_user
from .._config.errors import SandboxError
from .._fs import environment, home, places, system, terminfo
from .._fs.companions import Companions
from .._fs.mounts import SYSTEM, Scratch
from .._fs.toolchains import Toolchains
from .._runsc.roots import HostRoot
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Protocol

    from .._config.caller import Caller
    from .._config.config import Config
    from .._fs.home import Home
    from .._fs.view import View
    from .._runsc.plan import BootSpec, JobSpec
    from .._runsc.roots import Root

    class System(Protocol):
        """What the planner asks of either kind of root, in this order. See imagesystem.py too.

        python: the worker's. secrets: its own, each with the reason.
        read: the host's files that went into it.
        """

        python: str
        secrets: dict[str, str]
        companions: Companions
        read: list[str]

        def place_home(self, *, is_named: bool) -> tuple[Home, str]: ...
        def add_scratch(self, home: Home) -> Sequence[str]:
            """Returns the places that need no `--tmpfs`."""

        def check_mounts(self) -> None: ...
        def start_without_project(self, home: Home) -> str: ...
        def terminal_description(self) -> tuple[str, bytes] | None: ...
        def environment(self, for_tools: dict[str, str], home: str) -> dict[str, str]: ...
        def certificate_lists(self) -> Mapping[str, str] | None: ...
        def root(
            self, parts: Root, home: str, workdir: str, authority: str, *, makes: bool
        ) -> Root:
            """`parts` has the files that either kind of root gets."""

        def user(self) -> tuple[int, int]:
            """The ids that the caller's files show."""

        def cache_installations(self, *, must_see_toolchains: bool) -> None: ...
        def finished_home(self, boot: BootSpec, planned: Home) -> Home: ...
        def with_defaults(self, job: JobSpec) -> JobSpec: ...


class HostSystem:
    """Making it mounts the system, the toolchains of `projects`, and `programs`."""

    def __init__(
        self,
        view: View,
        config: Config,
        caller: Caller,
        projects: Sequence[str],
        programs: Sequence[str],
        kept_home: str | None,
        *,
        may_go_online: bool,
    ) -> None:
        if config.entrypoint is not None:
            raise SandboxError("--entrypoint replaces that of an image; add --image, or drop it")
        self._view, self._config, self._caller = view, config, caller
        self._env = environment.base(caller.environ)
        self.read: list[str] = []
        system.expose(view)
        toolchains = Toolchains(view, caller)
        self.python = toolchains.expose_worker_python()
        self.companions = Companions(caller, projects, kept_home, toolchains.expose_store)
        if config.toolchains:
            online = config.network == "host" or bool(config.allow_net or config.secrets)
            self._env |= toolchains.expose_all(
                self.companions, offline=not online, may_go_online=may_go_online
            )
        for program in programs:
            toolchains.follow(os.path.dirname(program))
            toolchains.follow(program)
        self.secrets = toolchains.secrets
        self._installed = view.binds()

    def place_home(self, *, is_named: bool) -> tuple[Home, str]:
        return home.place_home(self._view, self._caller, is_named=is_named)

    def add_scratch(self, home: Home) -> Sequence[str]:
        if not self._view.covering(layout.VAR_TMP):
            self._view.add(Scratch(layout.VAR_TMP, "scratch", SYSTEM))
        return "/tmp", "/dev/shm", home.path

    def check_mounts(self) -> None:
        for path in (self.python, self._view.trace(os.__file__)[0]):
            if not self._view.shows(path):
                raise SandboxError(
                    f"a mount or --hide would replace the worker's {path}; choose another path"
                )

    def start_without_project(self, home: Home) -> str:
        return home.path

    def terminal_description(self) -> tuple[str, bytes] | None:
        return terminfo.description(self._caller, searches_system=False)

    def environment(self, for_tools: dict[str, str], home: str) -> dict[str, str]:
        return self._env | for_tools | {"HOME": home}

    def certificate_lists(self) -> None:
        """The host's are in the view."""

    def user(self) -> tuple[int, int]:
        chosen = self._config.user
        return system.default_user() if chosen is None else parse_user(chosen)

    def root(self, parts: Root, home: str, workdir: str, authority: str, *, makes: bool) -> Root:
        view = self._view
        copied = [path for path in system.copied_files(self._config.network) if view.is_free(path)]
        self.read += copied
        generated = system.generated_files(self._caller, home, *self.user()) | parts.generated
        generated = {p: t for p, t in generated.items() if p not in copied and view.is_free(p)}
        links = places.needed_links(view, [*view.mounts, *copied, *generated])
        return HostRoot(links, generated, parts.scratch_copies, parts.home_files, copied)

    def cache_installations(self, *, must_see_toolchains: bool) -> None:
        cached = [b for b in self._installed if b.source == "/usr" or not must_see_toolchains]
        places.cache_installations(self._view, cached)

    def finished_home(self, boot: BootSpec, planned: Home) -> Home:
        removable = boot.removable_trees()
        return home.with_mounts(planned, self._view, removable, self.companions.written)

    def with_defaults(self, job: JobSpec) -> JobSpec:
        return job
