"""The options that describe a sandbox and its job, as typed values, and their `Config`."""

from __future__ import annotations

import os

from .._sys import system
from . import limits
from .config import Config, not_open, parse_mount
from .errors import SandboxError
from .value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_SAME_NAME = (
    *("workdir", "cwd", "repo", "hide", "tmpfs", "cow", "env", "network", "allow_net", "user"),
    *("stop_signal", "kill_after", "trace", "forward", "publish", "cache", "cache_key"),
    *("continue_", "from_id", "on_max_output", "show", "ignore_locks", "clipboard"),
)


class Options(Value):
    """click's answer. An option that the verb lacks, or that was not given, has its default."""

    # The sandbox.
    ro: tuple[str, ...] = ()
    rw: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    show: tuple[str, ...] = ()
    ignore_locks: bool = False
    tmpfs: tuple[str, ...] = ()
    cwd: bool | None = None
    repo: bool = False
    cow: bool | None = None
    continue_: bool = False
    from_id: str | None = None
    cache: bool | None = None
    cache_key: str | None = None
    no_toolchains: bool = False
    allow_net: tuple[str, ...] = ()
    forward: tuple[str, ...] = ()
    publish: tuple[str, ...] = ()
    network: str | None = None
    user: str | None = None
    trace: bool = False
    total_memory_mib: str | None = None
    memory_mib: str | None = None
    tmp_mib: str | None = None
    cpu_time: str | None = None
    max_processes: str | None = None
    max_open_files: str | None = None
    stack_mib: str | None = None
    # The job.
    workdir: str | None = None
    env: tuple[str, ...] = ()
    env_file: tuple[str, ...] = ()
    pass_fd: tuple[int, ...] = ()
    clipboard: bool = False
    timeout: str | None = None
    max_output: str | None = None
    on_max_output: str | None = None
    stop_signal: str | None = None
    kill_after: str | None = None
    max_artifacts: str | None = None
    max_artifact_size: str | None = None
    artifact_types: str | None = None
    compile_timeout: str | None = None
    preload: tuple[str, ...] = ()
    # How to run it, and what to say.
    profile: str | None = None
    detach: bool = False
    id: str | None = None
    warm: bool | None = None
    dry_run: bool = False
    report: str | None = None
    stats: bool = False
    quiet: bool = False
    as_json: bool = False

    def config(self, environ: Mapping[str, str] = os.environ) -> Config:
        mounts = [parse_mount(text, writable=False) for text in self.ro]
        mounts += [parse_mount(text, writable=True) for text in self.rw]
        for number in self.pass_fd:
            if number > 2 and not system.is_inherited(number):
                raise not_open(number)
        if self.cow is False and (self.continue_ or self.from_id):
            raise SandboxError("--continue and --from need --cow; drop --no-cow")
        if self.cache is False and self.cache_key:
            raise SandboxError("--cache-key needs --cache; drop --no-cache")
        given = {name: value for name, value in vars(self).items() if value is not None}
        return Config(
            mounts=mounts,
            env_files=self.env_file,
            pass_fds=self.pass_fd,
            toolchains=not self.no_toolchains,
            limits=limits.from_flags(given, environ),
            **{name: given[name] for name in _SAME_NAME if name in given},
        )

    def profile_name(self) -> str:
        """Empty for none, so `--profile ''` overrides the variable."""
        variable = os.environ.get("SFW_SANDBOX_PROFILE", "").strip()
        return variable if self.profile is None else self.profile

    def wants_warm(self) -> bool:
        if self.warm is not None:
            return self.warm
        text = os.environ.get("SFW_SANDBOX_WARM", "").strip()
        if text.lower() not in ("", "0", "false", "no", "1", "true", "yes"):
            raise SandboxError(f"invalid SFW_SANDBOX_WARM {text!r}: write 1 or 0")
        return text.lower() in ("1", "true", "yes")
