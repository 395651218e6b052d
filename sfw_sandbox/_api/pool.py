"""Sandboxes booted ahead of need."""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._code import snippets
from .._code.artifacts import ArtifactRules
from .._code.snippets import CodeResult, Snippet
from .._engine import execute, tasks
from .._engine.reserve import Slots
from .._engine.sources import Machine, checked_config, prepare
from .._launch import job
from .._launch.handle import Handle
from .._model.config import Config
from .._model.errors import SandboxError
from .._model.result import Result
from .._plan import environment
from .._plan.caller import Caller
from .._sys import forking
from .._wire import entries

if TYPE_CHECKING:
    from .._engine.execute import Observer
    from .._launch.job import Argv, JobSpec
    from .._model.config import StrPath, Variables

    # Content, or content and mode, by path.
    Placed = Mapping[str, str | bytes | tuple[str | bytes, int]]

LARGEST_SIZE = 1024
_MOST_PLACED = 100 * 1024 * 1024


def default_size() -> int:
    return len(os.sched_getaffinity(0))


class Pool:
    """Keeps `size` sandboxes booted, so that a job starts at once. Callers queue for them.

    Each sandbox is used once. With `reuse=N` it runs up to N jobs in turn, with all processes
    ended and scratch wiped in between; those jobs must trust each other.
    """

    def __init__(
        self,
        config: Config | None = None,
        size: int | None = None,
        *,
        reuse: int = 1,
        _caller: Caller | None = None,
        _programs: tuple[str, ...] = (),
    ) -> None:
        size = default_size() if size is None else size
        for name, number, most in (("size", size, LARGEST_SIZE), ("reuse", reuse, 1 << 30)):
            if type(number) is not int or not 1 <= number <= most:
                raise SandboxError(
                    f"invalid pool {name} {number!r}: give a number from 1 to {most}"
                )
        caller = _caller or Caller()
        self._config = config = environment.settled(checked_config(config), caller)
        if config.cow and reuse > 1:
            raise SandboxError("reuse would mix the jobs' changes; drop it, or drop cow")
        programs = [*_programs, *([sys.executable] if config.toolchains else [])]
        configs = {False: config, True: snippets.without_cwd(config)}
        self._one_kind = configs[False] is configs[True]
        prepared = {False: prepare(config, programs, caller)}

        def boot(for_code: bool) -> Machine:
            if for_code not in prepared or not prepared[for_code][1].is_current():
                prepared[for_code] = prepare(configs[for_code], programs, caller.refreshed())
            return Machine(*prepared[for_code], lasting=reuse > 1)

        self._new_slots = functools.partial(Slots, boot, size, reuse)
        self._fill()

    def _fill(self) -> None:
        self._own_slots = self._new_slots()
        self._close = weakref.finalize(self, self._own_slots.close)

    @property
    def _slots(self) -> Slots:
        """A forked child boots sandboxes of its own, once it uses the pool."""
        with forking.lock:
            if self._own_slots.owner != os.getpid():
                if not self._close.alive:
                    raise SandboxError("the pool is closed; make a new one")
                self._fill()
        return self._own_slots

    def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        env: Variables | None = None,
        workdir: StrPath | None = None,
        timeout: float | str | None = None,
        files: Placed | None = None,
        check: bool = False,
        text: bool = False,
        on_stdout: Observer | None = None,
        on_stderr: Observer | None = None,
    ) -> Result:
        """Run a command, as `sfw_sandbox.run` does.

        `files` maps paths to content, or to content and mode. They are placed first, and the
        command then starts in a private directory that holds those with relative paths.
        """
        words, data, placed = job.checked_argv(argv), execute.input_bytes(input), _checked(files)
        with self._slots.borrow(for_code=False) as machine:
            handle, began = machine.ready(), time.monotonic()
            machine.begin(words)
            directory = snippets.private_directory()
            order = job.from_plan(
                handle.plan, words, env, workdir or (directory if placed else None)
            )
            order = order.replace(limits=snippets.with_timeout(order.limits, timeout))
            if placed:
                order = _place(handle, order, directory, placed)
            process = execute.start_captured(handle, order, data, (on_stdout, on_stderr))
            result = machine.conclude(execute.finish_captured(process), since=began)
        return execute.deliver(result, check=check, text=text)

    def run_code(
        self,
        code: str | bytes,
        *,
        lang: str = "python",
        args: Any = None,
        input: str | bytes | None = None,
        env: Variables | None = None,
        timeout: float | str | None = None,
        files: Placed | None = None,
        interpreter: StrPath | None = None,
        artifacts: ArtifactRules | None = None,
        check: bool = False,
        text: bool = False,
    ) -> CodeResult:
        """Run a snippet, as `sfw_sandbox.run_code` does, after placing any `files`."""
        snippet = Snippet(code, lang, args, interpreter, artifacts)
        data, placed = execute.input_bytes(input), _checked(files)
        with self._slots.borrow(for_code=not self._one_kind) as machine:
            handle, began = machine.ready(), time.monotonic()
            machine.begin()
            order = snippet.job(handle, self._config, env, timeout)
            if placed:
                order = _place(handle, order, snippet.directory, placed)
            result = machine.conclude(snippet.run(handle, order, data), since=began)
        return execute.deliver(result, check=check, text=text)

    def wait_ready(self) -> None:
        """Return when no sandbox is still booting."""
        self._slots.wait_ready()

    def health(self) -> dict[str, Any]:
        """`ok`, `closed`, `last_error`, and the counts `size`, `ready`, `busy`, `booting`,
        `waiting`, `served` and `boot_failures` (in a row).
        """
        return self._slots.health()

    def close(self) -> None:
        """End every sandbox, with any job that is running in one."""
        self._close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _checked(files: Placed | None) -> dict[str, tuple[bytes, int]]:
    placed = {}
    for path, given in (files or {}).items():
        content, mode = given if isinstance(given, tuple) else (given, 0o644)
        name = path.removeprefix("./").removeprefix("/") if isinstance(path, str) else ""
        if not entries.is_safe_name(name.encode(errors="replace")):
            raise SandboxError(f"invalid file name {path!r}: give a plain path without '..'")
        placed[path.removeprefix("./")] = (execute.input_bytes(content) or b"", mode)
    if sum(len(content) for content, _ in placed.values()) > _MOST_PLACED:
        raise SandboxError("the files are over 100 MiB together; mount them with --ro instead")
    return placed


def _place(
    handle: Handle, order: JobSpec, directory: str, placed: dict[str, tuple[bytes, int]]
) -> JobSpec:
    def feed() -> Iterator[bytes]:
        for made in order.directories or [directory]:
            yield entries.Entry(entries.DIRECTORY, os.fsencode(made[1:]), 0o700).encode()
        for path, (content, mode) in placed.items():
            name = os.path.join(directory, path)[1:].encode(errors="replace")
            yield entries.Entry(entries.FILE, name, mode, len(content), time.time_ns()).encode()
            yield content
        yield entries.Entry(entries.END).encode()

    task = ("unpack", b"/", b"")
    tasks.run_task(handle, task, tasks.expect_success("/"), feed=feed(), alone=True)
    return order.replace(directories=())
