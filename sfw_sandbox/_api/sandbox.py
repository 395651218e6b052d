"""One sandbox for many commands."""

from __future__ import annotations

import os
import sys
import weakref
from typing import TYPE_CHECKING, Any

from .._code.results import CodeResult
from .._config.checks import check_id
from .._config.config import Config, checked_config
from .._config.errors import SandboxError
from .._config.result import Result
from .._config.types import Argv, JobLimits, Notifier, StrPath, Variables
from .._daemon import client, ending, holds
from .._daemon.attached import Attached
from .._job.commands import JobOptions
from .._job.sources import prepare
from .._store import shells
from .._store.connection import Connection
from .._store.registry import Registry
from .._sys.forking import FileLock
from .background import Run, start_job
from .calls import CodeCall, CodeKeywords, CommandCall, JobKeywords, RunKeywords
from .files import Files
from .session import Session
from .status import Status

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .resuming import Resumed


def _own_python(config: Config | None) -> list[str]:
    return [sys.executable] if checked_config(config).toolchains else []


class Sandbox:
    """A sandbox that keeps its `/tmp` and its background processes from one command to the next.

    The config's timeout is its lifetime. It also ends with `close()`, at the end of a `with`
    block, and, unless `detach` is true, when this object or this process goes. Any number of
    threads and processes can use it at once; their jobs are not isolated from each other.

    Given the `id` of a running sandbox with the same mounts and network, this acts like `connect`.
    `on_notice` is given the launcher's remarks, which otherwise go to the logger `sfw_sandbox`.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        id: str | None = None,
        detach: bool = False,
        on_notice: Notifier | None = None,
    ) -> None:
        plan = prepare(config, _own_python(config), is_long_lived=True, is_supervised=True)
        record, lifeline = client.launch(plan, [], id, tied=not detach, on_notice=on_notice)
        self._attach(record.id, lifeline)

    @classmethod
    def connect(cls, id: str) -> Sandbox:
        """Find a running sandbox again. Leaving a `with` block then does not destroy it."""
        box = cls.__new__(cls)
        box._attach(id, None)
        return box

    @classmethod
    def resume(
        cls,
        name: str,
        config: Config | None = None,
        *,
        id: str | None = None,
        on_notice: Notifier | None = None,
    ) -> Sandbox:
        """A `cow` sandbox that goes on from the last one that had this `name` in the project.

        If that still runs with the same config, it is shared, and ends when its last user closes
        it. Otherwise a new one starts on its unapplied work. `resumed` says which happened.
        `continue_=False` starts afresh and shares nothing. An `id` that is used up gets a number.
        """
        from .succession import Succession

        role, notify = check_id(name, "name"), on_notice or client.log
        if role == shells.ROLE:
            raise SandboxError("that name is the shell's; use start_shell, or another name")
        place = Succession(role, checked_config(config), _own_python(config), notify).enter(id)
        box = cls.__new__(cls)
        box._attach(place.record.id, place.lifeline, place.hold)
        box.resumed = place.resumed
        return box

    def _attach(
        self, sandbox_id: str, lifeline: Connection | None, hold: FileLock | None = None
    ) -> None:
        self.id = sandbox_id
        self.resumed: Resumed | None = None
        self._lifeline, self._hold = lifeline, hold
        self._creator = os.getpid() if lifeline or hold else None
        if hold:
            weakref.finalize(self, hold.close)
        self._run = Run(sandbox_id)
        self._record = Registry().record(sandbox_id)
        self._source = Attached(self._record)
        self._sessions: set[weakref.ref[Session]] = set()

    @property
    def files(self) -> Files:
        return Files(self._source)

    @property
    def ports(self) -> list[dict[str, Any]]:
        """The `port`, `host_address` and `host_port` of each that is published."""
        return list(self._record.read().get("ports", ()))

    def run(self, argv: Argv, **keywords: Unpack[RunKeywords]) -> Result:
        """Run a command, as `sfw_sandbox.run` does. Its default timeout is 20 minutes.

        A timeout ends all of this command's processes and no others. Processes that it leaves
        in the background otherwise live on. CPU time and memory are those of the whole sandbox
        while the command ran.
        """
        return CommandCall(argv, keywords).run_on(self._source)

    def run_code(self, code: str | bytes, **keywords: Unpack[CodeKeywords]) -> CodeResult:
        """Run a snippet, as `sfw_sandbox.run_code` does, with this sandbox's mounts and memory."""
        return CodeCall(code, keywords).run_on(self._source)

    def start(
        self,
        argv: Argv,
        *,
        id: str | None = None,
        stdin: bool | str | bytes = False,
        **keywords: Unpack[JobKeywords],
    ) -> Run:
        """Start a job that outlives this process, as `sfw_sandbox.start` does, with no timeout.

        With `stdin=True`, its input stays open for `Run.write`. Text or bytes are all its input.
        """
        options = JobOptions(**keywords)
        return start_job(self.id, lambda source: options, argv, id, stdin)

    def session(
        self,
        lang: str = "python",
        *,
        interpreter: StrPath | None = None,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        limits: JobLimits | None = None,
        user: str | int | None = None,
    ) -> Session:
        """Start a Python or JavaScript interpreter that keeps its variables between calls.

        Of `limits`, `timeout` and `max_output` are for each call.
        """
        options = JobOptions(env, workdir, limits=limits, user=user)
        session = Session(self._source, self, lang, interpreter, options)
        self._sessions.add(weakref.ref(session, self._sessions.discard))
        return session

    def allow(self, *hosts: str, remove: bool = False) -> list[str]:
        """Add hosts to the allow-list, or `remove` them. Returns the whole list.

        Connections to a host that is removed are cut.
        """
        return self._run.allow(*hosts, remove=remove)

    def commit(self, name: str) -> dict[str, Any]:
        """Store the root as it is now as a new image, and return what `list_images` says of it.

        It has the files of the image that this sandbox began with, and all that jobs have changed
        there. The mounts, the variables that were passed and the running processes are not in it.
        Nor is a kept home, which `left_out` then names.
        """
        from .committing import commit

        return commit(self._source, name)

    def status(self) -> Status:
        return self._run.status()

    def close(self, *, even_if_shared: bool = False) -> None:
        """Destroy the sandbox. Safe to repeat. Copy-on-write changes are kept under its id.

        Its sessions flush their open files first. One from `resume` goes on while others use it,
        unless `even_if_shared` is true.
        """
        for reference in list(self._sessions):
            if session := reference():
                session._finish()
        is_ours_to_end = even_if_shared or not self._hold or holds.is_the_last(self._hold)
        if self._source.handle and is_ours_to_end:
            ending.remove(Registry(), self._record, force=True, keeps_changes=True)
        # Dropped, not closed: jobs on other threads may still be using it.
        self._source.handle = None
        if self._lifeline:
            self._lifeline.close()
        if self._hold:
            self._hold.close()
            self._hold = None

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._creator == os.getpid():
            self.close()
        self._source.handle = None
