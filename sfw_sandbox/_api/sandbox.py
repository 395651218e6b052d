"""One sandbox for many commands."""

from __future__ import annotations

import os
import sys
from typing import Any

from .._code.artifacts import ArtifactRules
from .._code.snippets import CodeResult, Snippet
from .._daemon import client
from .._daemon.attached import Attached
from .._daemon.connection import Connection
from .._engine.commands import Command
from .._engine.sources import prepare
from .._launch.io import Captured
from .._model.config import Config, checked_config
from .._model.result import Result
from .._model.types import Argv, Observer, Placed, StrPath, Variables
from .._store.registry import Registry
from .background import Run
from .files import Files
from .status import Status


class Sandbox:
    """A sandbox that keeps its `/tmp` and its background processes from one command to the next.

    The config's timeout is its lifetime. It also ends with `close()`, at the end of a `with`
    block, and, unless `detach` is true, when this object or this process goes. Any number of
    threads and processes can use it at once; their jobs are not isolated from each other.

    With the `id` of a running sandbox that has the same reach, this acts like `connect`.
    """

    def __init__(
        self, config: Config | None = None, *, id: str | None = None, detach: bool = False
    ) -> None:
        programs = [sys.executable] if checked_config(config).toolchains else []
        plan = prepare(config, programs, lasting=True)
        record, lifeline = client.launch(plan, [], id, tied=not detach)
        self._attach(record.id, lifeline)

    @classmethod
    def connect(cls, id: str) -> Sandbox:
        """Find a running sandbox again. Leaving a `with` block then does not destroy it."""
        box = cls.__new__(cls)
        box._attach(id, None)
        return box

    def _attach(self, sandbox_id: str, lifeline: Connection | None) -> None:
        self.id = sandbox_id
        self._lifeline = lifeline
        self._creator = os.getpid() if lifeline else None
        self._run = Run(sandbox_id)
        self._record = Registry().record(sandbox_id)
        self._source = Attached(self._record)

    @property
    def files(self) -> Files:
        return Files(self._source)

    @property
    def ports(self) -> list[dict[str, Any]]:
        """The `port`, `host_address` and `host_port` of each that is published."""
        return list(self._record.read().get("ports", ()))

    def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str | None = 1200,
        files: Placed | None = None,
        check: bool = False,
        text: bool = False,
        on_stdout: Observer | None = None,
        on_stderr: Observer | None = None,
    ) -> Result:
        """Run a command, as `sfw_sandbox.run` does. Here a `timeout` of None means no limit.

        A timeout ends all of this command's processes and no others. Processes that it leaves
        in the background otherwise live on. CPU time and memory are those of the whole sandbox
        while the command ran.
        """
        command = Command(argv, env, workdir, "none" if timeout is None else timeout, files)
        io = Captured(input, on_stdout, on_stderr)
        return command.run_on(self._source, io)._delivered(check, text)

    def run_code(
        self,
        code: str | bytes,
        *,
        lang: str = "python",
        args: Any = None,
        input: str | bytes | None = None,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str | None = 30,
        files: Placed | None = None,
        interpreter: StrPath | None = None,
        artifacts: ArtifactRules | None = None,
        check: bool = False,
        text: bool = False,
        on_stdout: Observer | None = None,
        on_stderr: Observer | None = None,
    ) -> CodeResult:
        """Run a snippet, as `sfw_sandbox.run_code` does, with this sandbox's mounts and memory."""
        timeout = self._source.chosen_lifetime if timeout is None else timeout
        snippet = Snippet(code, lang, args, interpreter, artifacts, env, workdir, timeout, files)
        io = Captured(input, on_stdout, on_stderr)
        return snippet.run_on(self._source, io)._delivered(check, text)

    def status(self) -> Status:
        return self._run.status()

    def close(self) -> None:
        """Destroy the sandbox. Safe to repeat. Copy-on-write changes are kept under its id."""
        if self._source.handle and not self._record.holds_final_changes():
            self._run.remove(force=True)
        # Dropped, not closed: jobs on other threads may still be using it.
        self._source.handle = None
        if self._lifeline:
            self._lifeline.close()

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._creator == os.getpid():
            self.close()
        self._source.handle = None
