"""A `Plan` is a `Config` worked out against this host: a boot, a job's defaults, and advice."""

from __future__ import annotations

import os

from .._config.errors import SandboxError
from .._config.limits import Limits
from .._config.value import Value
from .._fs import guards
from .._fs.hiding import Hiding
from .._fs.home import Home
from .._fs.hostpath import Untrusted
from .._fs.masks import Mask
from .._fs.mounts import Bind, MountSpec
from .._fs.view import View
from .._sys import paths
from .._sys.host import identity
from .._wire import layout
from .roots import ImageRoot, Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from .._config.types import Link

# The dates of the releases of runsc that the test suite has passed on.
TESTED_RELEASES = (20240729, 20260817)
# Anything shorter would turn up in other text by chance.
SHORTEST_SECRET = 6
_BEFORE_A_CREDENTIAL = ("Bearer ", "token ", ": ", ":", "=")
SUPPORTED_FROM, NEWEST_TESTED = min(TESTED_RELEASES), max(TESTED_RELEASES)


class Runsc(Value):
    path: str = ""
    version: str = ""
    flags: Sequence[str] = ()
    # Changes with the binary, and with the worker that it will run.
    stamp: Sequence[object] = ()

    @property
    def date(self) -> int | None:
        """The date in `0.0~20240729.0` or `release-20260817.0`. Other builds have none."""
        for word in self.version.replace("~", ".").replace("-", ".").split("."):
            if len(word) == 8 and word.isdigit() and word.startswith("20"):
                return int(word)
        return None

    def is_no_later_than(self, date: int) -> bool:
        """False for a build that has no date."""
        return 0 < (self.date or 0) <= date

    @property
    def is_supported(self) -> bool:
        """Any other build must pass the worker's probe at each boot."""
        return (self.date or 0) >= SUPPORTED_FROM

    @property
    def is_tested(self) -> bool:
        return self.date in TESTED_RELEASES


class Workspace(Value):
    """A directory that is copy-on-write, and with it a worktree's git directory."""

    directory: str
    git_directory: str | None = None

    def tops(self) -> dict[str, str]:
        """By their names in a change set."""
        return {"": self.directory} | ({".git": self.git_directory} if self.git_directory else {})

    def path_of(self, name: str) -> str:
        top, _, below = name.partition("/")
        if self.git_directory and top == ".git":
            return f"{self.git_directory}/{below}".rstrip("/")
        return f"{self.directory}/{name}".rstrip("/")

    def name_of(self, path: str) -> str | None:
        """Its name in a change set, if it lies in the workspace."""
        for name, top in reversed(self.tops().items()):
            if paths.within(path, top):
                return paths.rebase(path, top, "/" + name).strip("/")
        return None


class NetworkSpec(Value):
    mode: str = "none"
    has_proxy: bool = False
    # The patterns of names that resolve inside, the ports that lead out, and whether any lead in.
    names: Sequence[str] = ()
    forwards: Sequence[int] = ()
    publishes: bool = False
    # The addresses and ports of the loopback that lead to the host's, unless a job listens there.
    loopback: Sequence[tuple[str, int]] = ()
    # Whether its allow-list can change while it runs.
    is_adjustable: bool = False


class Swap(Value):
    """Where the proxy puts a secret or a login into requests. `places` are as for `--allow-net`.

    A secret replaces its placeholder. A login is added to each read of a path below `path`.
    """

    name: str
    placeholder: str
    places: Sequence[str]
    is_login: bool = False
    path: str = "/"
    is_for_any_port: bool = False

    def port_for(self, port: int) -> int:
        return 443 if self.is_for_any_port else port


class Vault(Value):
    """The values of secrets, and the authority's key. It has no field, so it packs as empty."""

    __slots__ = ("_contents",)

    @classmethod
    def holding(cls, contents: Mapping[str, Any]) -> Vault:
        object.__setattr__(vault := cls(), "_contents", contents)
        return vault

    def opened(self) -> Mapping[str, Any]:
        return getattr(self, "_contents", {})


class ProcessSpec(Value):
    """The worker, and what every job inherits from it."""

    python: str
    # The ids that the caller's files show. Jobs have them too, unless they name an image's user.
    user: tuple[int, int]
    # Only those that gVisor enforces, and the total memory, which it shows as the machine's.
    limits: Limits
    has_chosen_memory: bool = False
    # Whether it will serve more than one job.
    is_long_lived: bool = False
    is_traced: bool = False


class Guards(Value):
    """What protects the host, besides the mounts themselves."""

    hiding: Hiding = Hiding()
    # Symlinks that the worker covers with a read-only file, each with that file's text.
    covers: Mapping[str, str] = {}
    # Git directories that the command can write, each with the hidden names that it tracks.
    writable_indexes: Mapping[str, list[str]] = {}
    # Whether the project, or a mount that was named, is a setgid directory.
    has_setgid: bool = False
    # For a trace: the paths that it is worst to try.
    credential_stores: Sequence[str] = ()


class Stamp(Value):
    """The host as it was, which says whether a booted sandbox is still good."""

    # Of each path whose replacement, arrival or removal matters.
    identities: Mapping[str, tuple[int, ...]] = {}
    # Each `.git` near a writable mount.
    git_entries: Mapping[str, list[str]] = {}
    # What a sandbox inherits from whoever starts it.
    inherited: Sequence[object] = ()


class BootSpec(Value):
    """All that is fixed at boot, so equal specs boot equal sandboxes.

    It holds nothing of a job's, and no secret.
    """

    runsc: Runsc
    root: Root
    mounts: list[MountSpec]
    process: ProcessSpec
    workspace: Workspace | None = None
    network: NetworkSpec = NetworkSpec()
    guards: Guards = Guards()
    stamp: Stamp = Stamp()
    home: Home = Home()

    @property
    def image(self) -> ImageRoot | None:
        return self.root if isinstance(self.root, ImageRoot) else None

    @property
    def stage(self) -> str:
        """What comes before each mount's destination in runsc's own view."""
        return layout.STAGE if self.image else ""

    @property
    def allows_suid(self) -> bool:
        """Whether an image's `sudo` and `su` can make another user root."""
        return bool(self.image) and "allow-suid" in self.runsc.flags

    @property
    def has_layer(self) -> bool:
        """Whether jobs write to a layer on disk."""
        return bool(self.workspace or self.image)

    def binds(self) -> list[Bind]:
        return [mount for mount in self.mounts if isinstance(mount, Bind)]

    def masks(self) -> list[Mask]:
        return [mount for mount in self.mounts if isinstance(mount, Mask) and mount.hides]

    def view(self) -> View:
        view = View(self.mounts)
        view.links = self.root.links
        return view

    @property
    def own_tasks(self) -> int:
        """Ours that count as processes: the worker, and the job that keeps a sandbox open."""
        return 1 + self.process.is_long_lived

    def removable_mounts(self) -> dict[str, str]:
        """The directories in which a command can delete the host's files, with their sources."""
        binds = [bind for bind in self.view().writable_mounts() if bind.is_directory]
        copied = {self.workspace.directory: self.workspace.directory} if self.workspace else {}
        return {bind.destination: bind.source for bind in binds} | copied

    def removable_trees(self) -> list[str]:
        """Those of them that are at their own paths."""
        return [top for top, source in self.removable_mounts().items() if top == source]

    def scratch_above(self, tree: str) -> list[str]:
        """The directories above a tree that can be written, but are not the host's."""
        above, view = paths.ancestors(tree), self.view()
        if self.image:
            return ["/"]  # All of it can be written.
        found = [path for path in above[:1] if path in layout.SHARED_SCRATCH]
        return [p for p in (*found, *filter(self.home.is_open, above)) if not view.bind_over(p)]

    def is_in_workspace(self, path: str) -> bool:
        return self.workspace is not None and self.workspace.name_of(path) is not None

    def is_current(self) -> bool:
        """Whether planning again would give an equal spec. This is far quicker than trying."""
        stamp = self.stamp
        return all(
            identity(path, by_content=any(was[2:])) == was for path, was in stamp.identities.items()
        ) and stamp.git_entries == guards.git_entries(self.view().writable_trees())


class JobSpec(Value):
    """What belongs to one job, as opposed to the sandbox that it runs in."""

    argv: Sequence[str] = ()
    env: Mapping[str, str] = {}
    workdir: str = "/"
    umask: int = 0o022
    limits: Limits = Limits()
    stop_signal: int = 15
    kill_after: float = 2.0
    # Whether no other job shares the sandbox. If so, nothing that it starts outlives it.
    is_only_job: bool = True
    # One of the worker's own file tasks, to run in place of `argv`.
    task: Sequence[Any] = ()
    # Made before the job starts; and a directory whose being empty is reported at its end.
    directories: Sequence[str] = ()
    files: Mapping[str, bytes] = {}
    watch: str | None = None
    # Descriptors of the caller's, besides its streams.
    pass_fds: Sequence[int] = ()
    on_max_output: str = "stop"
    # Whether output to a terminal may reach its clipboard.
    clipboard: bool = False
    # Its own limits: those that gVisor enforces, and whether it has any that are polled.
    rlimits: Mapping[int, int] = {}
    is_metered: bool = False
    # Whether nothing that it starts outlives it, though it is not alone.
    kills_leftovers: bool = False
    # An interpreter that stays for a later job, and what such a job tells it. See standby.py.
    is_standby: bool = False
    handover: bytes = b""
    # In an image: `USER[:GROUP]`, by names or numbers. Empty is root.
    user: str = ""
    # The names of the limits and of the fields above that the user chose.
    chosen: Sequence[str] = ()

    def with_choices(self, choices: Mapping[str, Any]) -> JobSpec:
        """Each is a limit or one of our own fields."""
        return self._with(choices).replace(chosen=sorted({*self.chosen, *choices}))

    def with_defaults(self, **defaults: Any) -> JobSpec:
        """The defaults of one kind of job, which give way to what the user chose."""
        return self._with({k: value for k, value in defaults.items() if k not in self.chosen})

    def _with(self, settings: Mapping[str, Any]) -> JobSpec:
        own = {name: value for name, value in settings.items() if name not in Limits._fields}
        limits = {name: value for name, value in settings.items() if name not in own}
        return self.replace(limits=self.limits.replace(**limits), **own)


class Advice(Value):
    """For the user: what to say before the run, and what the hints after it must know."""

    notices: Sequence[str] = ()
    secrets: Sequence[str] = ()
    repository: str | None = None
    cwd: str | None = None
    # Hints for the end of every run.
    remarks: Sequence[str] = ()
    # For each tool, the names of the user's settings that do not apply inside.
    left_out: Mapping[str, list[str]] = {}
    # The allowed places for which the user has a login that is not used.
    unused_logins: Sequence[str] = ()
    # Whether the user could add `--trace`.
    may_trace: bool = True


class Plan(Value):
    boot: BootSpec
    job: JobSpec = JobSpec()
    advice: Advice = Advice()
    # The mounts, masks and network as they were asked for, which no write changes.
    asked: Mapping[str, list[str]] = {}
    # For the host's side: the paths that the user names, and the proxy.
    untrusted: Untrusted = Untrusted()
    allow_net: Sequence[str] = ()
    upstream: Mapping[str, str] = {}
    forward: Sequence[Link] = ()
    publish: Sequence[Link] = ()
    swaps: list[Swap] = []
    vault: Vault = Vault()
    # The host directory that is mounted as the home, if this run gets to hold it.
    kept_home: str | None = None
    # The id of the change set to start from.
    base: str | None = None
    # Whether the databases and locked files in its writable mounts are guarded.
    guards_locks: bool = False
    # A long-lived sandbox ends when nothing has run in it for this many seconds.
    idle_timeout: float | None = None

    def main_command(self, argv: Sequence[str]) -> list[str]:
        """That of a sandbox's one job, which an image's entry point and command have a say in."""
        if image := self.boot.image:
            argv = [*image.entrypoint, *(argv or image.command)]
            if not argv:
                raise SandboxError(f"the image {image.name} has no command; name one after --")
        return list(argv)

    @property
    def placeholders(self) -> dict[str, str]:
        """By the names of their variables."""
        return {swap.name: swap.placeholder for swap in self.swaps if not swap.is_login}

    def variables_without_values(self, env: Mapping[str, str]) -> dict[str, str]:
        """A job's own variables may hold a secret's value under another name."""
        for placeholder, value in self._values().items():
            env = {name: text.replace(value, placeholder) for name, text in env.items()}
        return {**env, **self.placeholders}

    def _values(self) -> dict[str, str]:
        """By their placeholders, as far as this process knows them."""
        held = self.vault.opened().get("values", {})
        values = {
            placeholder: held.get(placeholder, [os.environ.get(name, "").strip()])[0]
            for name, placeholder in self.placeholders.items()
        }
        return {key: value for key, value in values.items() if len(value) >= SHORTEST_SECRET}

    def without_values(self, argv: Sequence[str]) -> list[str]:
        """The user's shell may have expanded a secret's variable in a header or a login.

        Anywhere else, such as in a search for it, the command stays as it was typed.
        """
        words = list(argv)
        for placeholder, value in self._values().items():
            for start in _BEFORE_A_CREDENTIAL:
                words = [word.replace(start + value, start + placeholder) for word in words]
        return words
