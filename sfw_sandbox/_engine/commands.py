"""A command as a caller asks for it, checked before a sandbox is spent on it."""

from __future__ import annotations

import os

from .._model.checks import checked_argv, path_text, variable_list
from .._model.config import checked_config
from .._model.limits import chosen_in, parse_limit
from .._model.options import TABLE
from .._plan import environment
from .._sys import host
from .execute import execute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._launch.io import Io
    from .._model.config import Config
    from .._model.result import Result
    from .._model.types import Argv, JobLimits, Placed, StrPath, Variables
    from .._plan.plan import JobSpec, Plan
    from .container import Container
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
    ) -> None:
        self._env = environment.chosen(variable_list(env or ()), os.environ)
        self.workdir = None if workdir is None else path_text(workdir, "working directory")
        self.limits = chosen_in(limits)
        if timeout is not None:
            self.limits["timeout"] = parse_limit("timeout", timeout, "timeout")
        self._on_max_output = on_max_output and TABLE["on_max_output"].checked(on_max_output)
        self.files: dict[str, tuple[bytes, int]] = {}
        self.fetch: list[str] = []
        if files:
            from .placing import checked_files

            self.files = checked_files(files)
        if fetch:
            from .fetching import checked_paths

            self.fetch = checked_paths(fetch)

    def for_own_sandbox(self, config: Config | None) -> Config:
        config = checked_config(config)
        return config.replace(limits=config.limits.replace(**self.limits))

    def spec(self, plan: Plan, argv: Sequence[str], workdir: str = ".") -> JobSpec:
        """`workdir` is where it starts unless one was given."""
        defaults = plan.job
        spec = defaults.replace(
            argv=argv,
            env={**defaults.env, **self._env},
            workdir=os.path.normpath(os.path.join(defaults.workdir, self.workdir or workdir)),
            on_max_output=self._on_max_output or defaults.on_max_output,
        )
        if not self.limits:
            return spec
        from . import joblimits

        return joblimits.applied(spec, self.limits, plan.boot)


class Command:
    def __init__(self, argv: Argv, options: JobOptions | None = None) -> None:
        self.argv = checked_argv(argv)
        self._options = options or JobOptions()
        self.private_directory = f"/tmp/job-{host.new_id()}"

    def run_on(self, source: Source, io: Io) -> Result:
        with source.acquire(self.argv) as container:
            return self.run_in(container, io)

    def run_in(self, container: Container, io: Io) -> Result:
        workdir = self.private_directory if self._options.files else "."
        spec = self._options.spec(container.plan, self.argv, workdir)
        return execute(container, self._prepared(container, spec), io)

    def _prepared(self, container: Container, spec: JobSpec) -> JobSpec:
        files, handle = self._options.files, container.handle
        if handle.standby and not spec.handover and not handle.boot.process.lasting:
            handle.standby.dismiss(container.plan, handle)
        if self._options.fetch:
            from .fetching import Fetcher

            container.attachments.append(Fetcher(container, self._options.fetch))
        if not files and not spec.directories:
            return spec
        from .placing import fill_private_directory

        return fill_private_directory(container, spec, self.private_directory, files)
