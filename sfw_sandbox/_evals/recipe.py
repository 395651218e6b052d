"""What a task asks of its sandbox, whichever framework it is written for, and what it then gets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import Config, Limits, Mount, SandboxError
from .health import Health

PUBLIC = ("*",)
MIRRORS_VARIABLE = "SFW_SANDBOX_EVAL_MIRRORS"
# Our limit counts gVisor's kernel and the worker, and a container's counts only its programs.
OWN_MEMORY_MIB = 128
# Docker sets none of these. Only processes keep a bound, since each is a thread of the host.
_LIMITS = Limits(timeout=None, max_output=None, max_open_files=None, max_processes=4096)
_PARTS_OF_SYSTEM = {"bin", "include", "lib", "lib64", "libexec", "local", "sbin", "share"}
# The proxy takes any other name to public addresses only.
_PUBLIC_NAME = re.compile(r"(?ai)(\*|(?!localhost\.?(:|$))([\w*-]+\.)*[a-z][\w-]*\.?)(:\d+)?")


@dataclass(frozen=True)
class Build:
    """`show` names the secrets in the context that the image may have."""

    context: str
    dockerfile: str | None = None
    args: tuple[tuple[str, str], ...] = ()
    target: str | None = None
    no_cache: bool = False
    pull: str = "missing"
    hosts: tuple[str, ...] = PUBLIC
    show: tuple[str, ...] = ()

    def config(self) -> Config:
        hosts = with_mirrors(self.hosts)
        return Config(
            limits=_LIMITS,
            allow_net=hosts,
            toolchains=_uses_mirrors(hosts),
            show=self.show,
            pull=self.pull,
        )


@dataclass(frozen=True)
class Recipe:
    """With neither `image` nor `build`, it has the host's system.

    entrypoint, command, health: None is the image's own.
    hosts: the allow-list. directories: made at the start. limits: fields of `Limits`.
    """

    image: str | None = None
    build: Build | None = None
    pull: str = "missing"
    entrypoint: Sequence[str] | None = None
    command: Sequence[str] | None = None
    keeps_stdin: bool = False
    health: Health | None = None
    workdir: str | None = None
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    hosts: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    tmpfs: Sequence[str] = ()
    directories: Sequence[str] = ()
    show: Sequence[str] = ()
    toolchains: bool = False
    memory_mib: int | None = None
    limits: Mapping[str, int | None] = field(default_factory=dict)

    def config(self, image: str | None) -> Config:
        limits, hosts = _LIMITS.replace(**self.limits), with_mirrors(self.hosts)
        if self.memory_mib:
            limits = limits.replace(total_memory_mib=self.memory_mib + OWN_MEMORY_MIB)
        if not image:
            # All that it writes is held in memory, which has its own limit.
            limits = limits.replace(tmp_mib=limits.total_memory_mib)
        return Config(
            image=image,
            pull="never" if self.build else self.pull,
            cwd=False,
            toolchains=_uses_mirrors(hosts) if image else self.toolchains,
            limits=limits,
            workdir=self.workdir or (None if image else "~"),
            hide=() if image else _project_in_system(),
            user=self.user,
            env=self.env,
            allow_net=hosts,
            mounts=self.mounts,
            tmpfs=self.tmpfs,
            show=self.show,
        )


def _project_in_system() -> list[str]:
    """The host's system would show a project in /usr/src/app, and so its answers."""
    top, *below = Path.cwd().parts[1:] or [""]
    return [os.getcwd()] if top == "usr" and not _PARTS_OF_SYSTEM.issuperset(below) else []


def with_mirrors(hosts: Sequence[str]) -> list[str]:
    """The operator's own mirrors stand in for the internet, so only that gets them."""
    return [*hosts, *(_mirrors() if PUBLIC[0] in hosts else ())]


def only_public(hosts: Sequence[str]) -> list[str]:
    """For a stranger's allow-list, in which an address could be one of the operator's own."""
    for host in hosts:
        if not (_PUBLIC_NAME.fullmatch(host) or host in _mirrors()):
            raise SandboxError(
                f"it asks for {host[:300]!r}, which is no public name; if it may reach that, "
                f"list it in {MIRRORS_VARIABLE}"
            )
    return list(hosts)


def _mirrors() -> list[str]:
    return os.environ.get(MIRRORS_VARIABLE, "").replace(",", " ").split()


def _uses_mirrors(hosts: Sequence[str]) -> bool:
    """If so, the host's settings for package managers pass in, to lead there."""
    return PUBLIC[0] in hosts and bool(_mirrors())
