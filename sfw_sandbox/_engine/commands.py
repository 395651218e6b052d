"""A command as a caller asks for it, checked before a sandbox is spent on it."""

from __future__ import annotations

import os

from .._model.config import checked_argv, path_text, variable_list
from .._model.limits import parse_limit
from .._plan import environment
from .._sys import host
from .execute import execute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._launch.io import Io
    from .._model.result import Result
    from .._model.types import Argv, Placed, StrPath, Variables
    from .._plan.plan import JobSpec
    from .container import Container
    from .sources import Source


class Command:
    """What is left as None is the sandbox's default."""

    def __init__(
        self,
        argv: Argv,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str | None = None,
        files: Placed | None = None,
    ) -> None:
        self.argv = checked_argv(argv)
        self._env = environment.chosen(variable_list(env or ()), os.environ)
        self._workdir = None if workdir is None else path_text(workdir, "working directory")
        self._limits = (
            {} if timeout is None else {"timeout": parse_limit("timeout", timeout, "timeout")}
        )
        self._files: dict[str, tuple[bytes, int]] = {}
        if files:
            from .placing import checked_files

            self._files = checked_files(files)
        self.private_directory = f"/tmp/job-{host.new_id()}"

    def run_on(self, source: Source, io: Io) -> Result:
        with source.acquire(self.argv) as container:
            return self.run_in(container, io)

    def run_in(self, container: Container, io: Io) -> Result:
        spec = self._spec(container)
        if self._files or spec.directories:
            from .placing import fill_private_directory

            spec = fill_private_directory(container, spec, self.private_directory, self._files)
        return execute(container, spec, io)

    def _spec(self, container: Container) -> JobSpec:
        defaults = container.plan.job
        workdir = self._workdir or (self.private_directory if self._files else ".")
        return defaults.replace(
            argv=self.argv,
            env={**defaults.env, **self._env},
            workdir=os.path.normpath(os.path.join(defaults.workdir, workdir)),
            limits=defaults.limits.replace(**self._limits) if self._limits else defaults.limits,
        )
