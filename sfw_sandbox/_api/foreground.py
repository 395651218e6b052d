"""Standing in for a job: this process's stdio, terminal and signals become the job's."""

from __future__ import annotations

import os

from .._config.checks import checked_argv
from .._config.config import checked_config
from .._config.errors import SandboxError
from .._config.result import Result, failed
from .._job.commands import Command
from .._job.passthrough import ForegroundIo, Interrupted
from .._job.sources import Cold, prepare
from .._runsc import cancellation
from .._sys import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .._code.artifacts import ArtifactRules
    from .._code.results import CodeResult
    from .._config.config import Config
    from .._config.types import Argv, JobLimits, Notifier, StrPath
    from .._job.report import ReportFile
    from .._job.sources import Source
    from .._runsc.plan import Plan


class Foreground:
    """Runs one job as the command line does. It takes over signals, so it needs the main thread.

    Use it in a `with` block. However that ends, by a `SandboxError` or a signal too, `result` is
    the one verdict, and is written to the file `report`. With `capture`, the output goes into the
    result. `on_notice` is given each of the launcher's remarks before the job starts.
    """

    def __init__(
        self,
        *,
        capture: bool = False,
        report: StrPath | None = None,
        on_notice: Notifier = lambda notice: None,
    ) -> None:
        system.occupy_closed_descriptors()
        self._report: ReportFile | None = None
        if report is not None:
            from .._job import report as reports

            self._report = reports.ReportFile.open(os.fspath(report))
        self._io = ForegroundIo(capture)
        self._on_notice = on_notice
        self.result = failed("no job was run")
        self.left_out: list[str] = []

    def run(
        self,
        argv: Argv,
        config: Config | None = None,
        *,
        warm: bool = False,
        interpreters: Sequence[str] = (),
    ) -> Result:
        """With `warm`, take the sandbox that the last such run left booted, and leave one.

        `interpreters` are paths of programs to make runnable, besides those on PATH.
        """
        system.accept_signals()
        config = checked_config(config)
        command, source = Command(argv, image=config.image), Cold
        config = self._with_named_descriptors(config, command.argv)
        if warm:
            from .._daemon.warm import Warm

            source = Warm
        return self._run(command, source(self._guarding_report(prepare(config, interpreters))))

    def exec(self, id: str, argv: Argv, config: Config | None = None) -> Result:
        """Run a command in a long-lived sandbox. Of `config`, only what a job has counts."""
        from .._daemon.attached import Attached
        from .._store.registry import Registry

        system.accept_signals()
        config = self._with_named_descriptors(checked_config(config), checked_argv(argv))
        source = Attached(Registry().record(id))
        command = Command(argv, source.options_from(config))
        if self._report:
            self._report.watch(source.plan)
        return self._run(command, source)

    def shell(self, argv: Argv = (), config: Config | None = None) -> Result:
        """Run a command, by default the user's shell, in this project's long-lived sandbox.

        That is started if need be. The result's `changes` are those that wait to be applied.
        """
        from .._daemon import client
        from .._daemon.attached import EndedError
        from . import shell

        system.accept_signals()
        words = checked_argv(argv) if argv else []
        config = self._with_named_descriptors(checked_config(config), words)
        for is_last_try in (False, True):  # It may be just ending for want of work.
            record, source = shell.join(config, self._on_notice)
            options = shell.job_options(source, config)
            if self._report:
                self._report.watch(source.plan)
            try:
                self._run(Command(words or [source.plan.job.env["SHELL"]], options), source)
                break
            except EndedError:
                if is_last_try:
                    raise
        self.result = self.result.replace(changes=client.waiting(record))
        return self.result

    def run_file(
        self,
        path: str,
        config: Config | None = None,
        *,
        lang: str | None = None,
        args: Any = None,
        interpreter: StrPath | None = None,
        artifacts: ArtifactRules | None = None,
        artifact_directory: str | None = None,
        mode: str = "auto",
        compile_limits: JobLimits | None = None,
    ) -> CodeResult:
        """Run the snippet in a file, or with "-" on stdin, on the interpreter that PATH has.

        `left_out` then has a line for each artifact that `artifact_directory` could not take.
        """
        from .._code import snippets
        from .._code.artifacts import ArtifactDirectory
        from .._code.results import CodeResult

        system.accept_signals()
        config = checked_config(config)
        code, lang = snippets.read_file(path, config, lang)
        # The caller's Python is the one on PATH, not the one that this tool was installed with.
        interpreter = interpreter or ("python3" if lang == "python" else None)
        name = "the code on stdin" if path == "-" else path
        snippet = snippets.Snippet(
            code,
            lang=lang,
            args=args,
            mode=mode,
            interpreter=interpreter,
            artifacts=artifacts,
            compile_limits=compile_limits,
            name=name,
        )
        plan = prepare(snippets.for_snippets(config), snippet.programs())
        directory = ArtifactDirectory(artifact_directory, plan) if artifact_directory else None
        result = self._run(snippet, Cold(self._guarding_report(plan)))
        assert isinstance(result, CodeResult)
        if directory:
            self.left_out = directory.save(result.artifacts)
        return result

    def _with_named_descriptors(self, config: Config, argv: list[str]) -> Config:
        if not any("/fd/" in word for word in argv):
            return config
        from .._job.descriptors import named_in

        report = self._report
        named = [fd for fd in named_in(argv) if not report or not report.is_written_through(fd)]
        return config.replace(pass_fds=[*config.pass_fds, *named])

    def _guarding_report(self, plan: Plan) -> Plan:
        return self._report.protect(plan) if self._report else plan

    def _run(self, command: Command, source: Source) -> Result:
        self._io.hold_signals()
        try:
            with cancellation.Scope(self._io.interrupted):
                lease = source.acquire(command.argv)
        except SandboxError:
            self._io.raise_if_interrupted()
            raise
        with lease:
            if lease.plan.publish:
                system.allow_many_descriptors()
            # A long-lived sandbox's own notices were said when it was created.
            said = lease.plan.advice.notices if lease.is_shared else ()
            notices = [notice for notice in lease.notices if notice not in said]
            for notice in notices + (lease.asides() if os.isatty(2) else []):
                self._on_notice(notice)
            self.result = command.run_in(lease, self._io)
        return self.result

    def __enter__(self) -> Foreground:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._io.hold_signals()
        if isinstance(error, Interrupted):
            self.result = Result(**error.verdict._asdict())
        elif isinstance(error, SandboxError):
            self.result = failed(str(error))
        elif error:
            return False
        if self._report:
            self._report.write(self.result)
        return True
