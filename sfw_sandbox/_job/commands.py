"""A command as a caller asks for it, checked before a sandbox is spent on it."""

from __future__ import annotations

import os
import resource

from .._config.checks import checked_argv, path_text, user_text, variable_list
from .._config.config import checked_config
from .._config.errors import SandboxError
from .._config.limits import chosen_in, parse_limit, stack_within
from .._config.options import TABLE
from .._config.units import MIB
from .._fs import environment
from .._sys import host
from .execute import execute
from .orders import is_interactive_shell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .._config.config import Config
    from .._config.result import Result
    from .._config.types import Argv, JobLimits, Placed, StrPath, Variables
    from .._runsc.lease import Lease
    from .._runsc.plan import BootSpec, JobSpec, Plan
    from .io import Io
    from .sources import Source


class JobOptions:
    """What a caller can give any job. What is left as None is the sandbox's default."""

    def __init__(
        self,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str | None = None,
        files: Placed | None = None,
        limits: JobLimits | None = None,
        fetch: Sequence[StrPath] = (),
        on_max_output: str | None = None,
        user: str | int | None = None,
    ) -> None:
        self.user = None if user is None else str(user_text(user, "user"))
        self._env = environment.chosen(variable_list(env or ()), os.environ)
        self.workdir = None if workdir is None else path_text(workdir, "working directory")
        self.limits = chosen_in(limits)
        if timeout is not None:
            self.limits["timeout"] = parse_limit("timeout", timeout, "timeout")
        self._on_max_output = on_max_output and TABLE["on_max_output"].checked(on_max_output)
        self.files: dict[str, tuple[bytes, int]] = {}
        self.fetch: list[str] = []
        if files:
            from .files import checked_files

            self.files = checked_files(files)
        if fetch:
            from .files import checked_paths

            self.fetch = checked_paths(fetch)

    def for_own_sandbox(self, config: Config | None) -> Config:
        config = checked_config(config)
        if self.user is not None:
            config, self.user = config.replace(user=self.user), None
        return config.replace(limits=config.limits.replace(**self.limits))

    def user_in(self, plan: Plan) -> str | None:
        if self.user is not None and not plan.boot.image:
            raise SandboxError("a job can choose its user only in an image; set the config's user")
        return self.user

    def spec(self, plan: Plan, argv: Sequence[str], workdir: str = ".") -> JobSpec:
        """`workdir` is where it starts unless one was given."""
        defaults, start = plan.job, plan.boot.home.expanded(self.workdir or workdir)
        spec = defaults.replace(
            argv=plan.without_values(argv),
            env={**defaults.env, **plan.variables_without_values(self._env)},
            workdir=os.path.normpath(os.path.join(defaults.workdir, start)),
            on_max_output=self._on_max_output or defaults.on_max_output,
            user=self.user_in(plan) or defaults.user,
        )
        return with_limits(spec, self.limits, plan.boot) if self.limits else spec


class Command:
    """With an `image`, the command may be empty, since that has one of its own."""

    def __init__(
        self, argv: Argv, options: JobOptions | None = None, image: str | None = None
    ) -> None:
        self.argv = checked_argv(argv, may_be_empty=bool(image))
        self._options = options or JobOptions()
        self.private_directory = f"/tmp/job-{host.new_id()}"

    def run_on(self, source: Source, io: Io) -> Result:
        with source.acquire(self.argv) as lease:
            return self.run_in(lease, io)

    def run_in(self, lease: Lease, io: Io) -> Result:
        workdir = self.private_directory if self._options.files else "."
        argv = self.argv if lease.is_shared else lease.plan.main_command(self.argv)
        spec = self._options.spec(lease.plan, argv, workdir)
        if io.has_terminal and is_interactive_shell(self.argv or argv):
            spec = spec.with_defaults(timeout=None)
        return execute(lease, self._prepared(lease, spec), io)

    def _prepared(self, lease: Lease, spec: JobSpec) -> JobSpec:
        files, handle = self._options.files, lease.handle
        if handle.standby and not spec.handover and not handle.boot.process.is_long_lived:
            handle.standby.dismiss(lease.plan, handle)
        if self._options.fetch:
            from .files import Fetcher

            lease.attachments.append(Fetcher(lease, self._options.fetch))
        if not files and not spec.directories:
            return spec
        from .files import fill_private_directory

        return fill_private_directory(lease, spec, self.private_directory, files)


# The resource, and its value for a limit. Some of the processes are ours.
_RLIMITS = {
    "memory_mib": (resource.RLIMIT_AS, MIB, 0),
    "max_open_files": (resource.RLIMIT_NOFILE, 1, 0),
    "max_processes": (resource.RLIMIT_NPROC, 1, 1),
}


def with_limits(spec: JobSpec, own: dict[str, Any], boot: BootSpec) -> JobSpec:
    for name in ("tmp_mib", "disk"):
        if name in own and own[name] != getattr(spec.limits, name):
            raise SandboxError(f"{name} is fixed when a sandbox boots; set it in the config")
    rlimits = dict(spec.rlimits)
    for name, (number, unit, extra) in _RLIMITS.items():
        ceiling = getattr(boot.process.limits, name)
        if (value := own.get(name, ceiling)) != ceiling:
            if ceiling and (value is None or value > ceiling):
                raise SandboxError(
                    f"a job can only lower {name}, from {ceiling}; raise the config's"
                )
            rlimits[number] = value * unit + extra * boot.own_tasks
    if own.get("memory_mib") and not own.get("stack_mib"):
        own = own | {"stack_mib": stack_within(own["memory_mib"], spec.limits.stack_mib or 8)}
    is_metered = spec.is_metered or bool(own.get("cpu_time") or own.get("total_memory_mib"))
    return spec.with_choices(own).replace(rlimits=rlimits, is_metered=is_metered)
