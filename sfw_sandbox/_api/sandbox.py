"""One sandbox for many commands."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._code.artifacts import ArtifactRules
from .._code.snippets import CodeResult, Snippet
from .._daemon import client
from .._daemon.connection import Connection
from .._engine import cancellation, execute
from .._engine.sources import checked_config, prepare
from .._launch import job
from .._launch.handle import Handle
from .._model.config import Config
from .._model.errors import SandboxError
from .._model.limits import Limits
from .._model.result import Result, ended_by
from .background import Run, log_notices
from .files import Files
from .status import Status

if TYPE_CHECKING:
    from .._engine.execute import Observer
    from .._launch.job import Argv, JobSpec
    from .._model.config import StrPath, Variables
    from .._model.result import AnyResult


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
        launched = client.launch(*prepare(config, programs), [], id, tied=not detach)
        log_notices(launched.notices)
        self._attach(launched.record.id, launched.link)

    @classmethod
    def connect(cls, id: str) -> Sandbox:
        """Find a running sandbox again. Leaving a `with` block then does not destroy it."""
        box = cls.__new__(cls)
        box._attach(id, None)
        return box

    def _attach(self, sandbox_id: str, lifeline: Connection | None) -> None:
        self.id = sandbox_id
        self._lifeline = lifeline
        self._process = os.getpid()
        self._run = Run(sandbox_id)
        while self._run._state() == "starting":
            cancellation.sleep(0.01)
        if self._run._record.read()["kind"] != "sandbox":
            raise SandboxError(f"{self.id} is not a long-lived sandbox; make one with `create`")
        answer = client.ask(self._run._record, "attach") if self._run._is_live() else None
        if answer is None:
            raise self._ended()
        self._handle: Handle | None = Handle.unpack(*answer)

    @property
    def files(self) -> Files:
        return Files(self._live_handle)

    def _live_handle(self) -> Handle:
        if self._handle and self._process != os.getpid():
            self._attach(self.id, None)  # A forked child is a guest, as after `connect`.
        handle = self._handle
        if handle is None or not handle.is_alive():
            raise self._ended()
        return handle

    def _ended(self) -> SandboxError:
        why = ""
        with suppress(SandboxError):
            why = f" ({self._run.wait(5, output=False).status})"
        return SandboxError(f"the sandbox {self.id} has ended{why}; create a new one")

    def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str = 1200,
        check: bool = False,
        text: bool = False,
        on_stdout: Observer | None = None,
        on_stderr: Observer | None = None,
    ) -> Result:
        """Run a command, as `sfw_sandbox.run` does.

        A timeout ends all of this command's processes and no others. Processes that it leaves
        in the background otherwise live on. CPU time and memory are those of the whole sandbox
        while the command ran.
        """
        handle, began = self._live_handle(), time.monotonic()
        order = self._job(job.checked_argv(argv), env, workdir, Limits().replace(timeout=timeout))
        process = execute.start_captured(
            handle, order, execute.input_bytes(input), (on_stdout, on_stderr)
        )
        result = self._conclude(execute.finish_captured(process), began)
        return execute.deliver(result, check=check, text=text)

    def run_code(
        self,
        code: str | bytes,
        *,
        lang: str = "python",
        args: Any = None,
        input: str | bytes | None = None,
        env: Variables | None = None,
        timeout: float | str = 30,
        interpreter: StrPath | None = None,
        artifacts: ArtifactRules | None = None,
        check: bool = False,
        text: bool = False,
    ) -> CodeResult:
        """Run a snippet, as `sfw_sandbox.run_code` does, with this sandbox's mounts and memory."""
        snippet, data = (
            Snippet(code, lang, args, interpreter, artifacts),
            execute.input_bytes(input),
        )
        handle, began = self._live_handle(), time.monotonic()
        limits = handle.plan.limits
        # Stated outright, or the snippet's own default would stand in for the sandbox's.
        config = Config(limits=limits.replace(total_memory_mib=limits.total_memory_mib))
        order = snippet.job(handle, config, env, timeout).replace(alone=False)
        result = self._conclude(snippet.run(handle, order, data), began)
        return execute.deliver(result, check=check, text=text)

    def _job(self, argv: list[str], env: Any, workdir: Any, limits: Limits) -> JobSpec:
        plan = self._live_handle().plan
        order = job.from_plan(plan, argv, env, workdir)
        own = {name: value for name, value in vars(limits).items() if name == "max_output"}
        return order.replace(alone=False, limits=plan.limits.replace(timeout=limits.timeout, **own))

    def _conclude(self, result: AnyResult, began: float) -> AnyResult:
        """Add what only the supervisor knows: refused hosts, and why the whole sandbox ended."""
        handle = self._handle
        if result.ok and handle and not handle.plan.allow_net:
            return result.replace(id=self.id)
        answer = client.ask(self._run._record, "progress", began)
        progress = answer[0] if answer else {}
        result = execute.with_denials(result, progress.get("denied_hosts")).replace(id=self.id)
        ending = progress.get("ending")
        if (
            not ending
            and result.status in ("error", "signaled")
            and not (handle and handle.is_alive())
        ):
            ending = self._final_verdict()
        if not ending or result.ok:
            return result
        message = f"the sandbox {self.id} ended: {ending['message'] or 'it was killed'}"
        return result.replace(**ending | {"message": message})

    def _final_verdict(self) -> dict[str, Any]:
        try:
            final = self._run.wait(10, output=False)
        except SandboxError as error:
            return ended_by("error", str(error))._asdict()
        return {name: getattr(final, name) for name in ("status", "exit_code", "signal", "message")}

    def status(self) -> Status:
        return self._run.status()

    def close(self) -> None:
        """Destroy the sandbox. Safe to repeat. Copy-on-write changes are kept under its id."""
        if self._handle and not self._run._keeps_changes():
            self._run.remove(force=True)
        # Dropped, not closed: jobs on other threads may still be using it.
        self._handle = None
        if self._lifeline:
            self._lifeline.close()

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lifeline and self._process == os.getpid():
            self.close()
        self._handle = None
