"""The asyncio forms. Each takes the arguments of its namesake in `sfw_sandbox`.

Cancelling a task ends its job, and the cancellation completes once the job's processes have gone.
Callbacks run in the calling task, in order, and may be async. If one raises, the job is ended and
the caller gets that exception.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import select
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ._api import background, building, calls, dryrun, files, images, pool, sandbox, session
from ._api.resuming import Resumed
from ._config.caller import Caller
from ._config.checks import check_id
from ._config.config import Config, caller_for, checked_config
from ._config.errors import SandboxError
from ._config.limits import pool_size
from ._config.types import Argv, Notifier, StrPath
from ._runsc import cancellation
from ._sys import system

__all__ = ["Pool", "Run", "Sandbox", "Session", "prune", "ps", "run", "run_code", "start"]
__all__ += ["build_image", "dry_run", "list_images", "remove_image"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Blocking = TypeVar("_Blocking")
_CALLBACKS = ("on_stdout", "on_stderr", "on_notice", "on_kept", "on_step", "progress")


async def _in_thread(
    work: Callable[..., _T], /, discard: Callable[[_T], object] | None = None, **keywords: Any
) -> _T:
    """A thread a call, since the loop's own few would be used up by a few long commands."""
    loop, cancel = asyncio.get_running_loop(), system.Flag()
    # The callbacks that are due, and None once the work has ended.
    due: asyncio.Queue[Callable[[], object] | None] = asyncio.Queue()
    answers: list[_T] = []

    def post(call: Callable[[], object] | None = None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(due.put_nowait, call)

    def relay(name: str, callback: Callable[..., object], *args: object) -> None:
        post(functools.partial(callback, *args))
        if name == "on_notice":
            # If it raises, the command must not start.
            handled = system.Flag()
            post(handled.set)
            system.poll({handled.fd: select.POLLIN, cancel.fd: select.POLLIN}, None)
            if cancel.is_set:
                raise SandboxError("cancelled")

    def run_it() -> None:
        with cancellation.Scope(cancel):
            answers.append(work(**keywords))

    for name in _CALLBACKS:
        if callable(keywords.get(name)):
            keywords[name] = functools.partial(relay, name, keywords[name])
    task = system.Task(run_it, post)
    try:
        while call := await due.get():
            if inspect.isawaitable(outcome := call()):
                await outcome
    except BaseException:
        cancel.set()
        while await due.get():
            pass
        if answers and discard:
            await _in_thread(lambda: discard(answers[0]))
        raise
    if task.error:
        raise task.error
    return answers[0]


def _awaitable(function: Callable[_P, _T]) -> Callable[_P, Coroutine[Any, Any, _T]]:
    @functools.wraps(function)
    async def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await _in_thread(functools.partial(function, *args), None, **kwargs)

    return call


def _method(
    function: Callable[Concatenate[_Blocking, _P], _T],
) -> Callable[Concatenate[_Wrapper[_Blocking], _P], Coroutine[Any, Any, _T]]:
    async def call(self: _Wrapper[_Blocking], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        def work(**keywords: Any) -> _T:
            return function(self._blocking(), *args, **keywords)

        return await _in_thread(work, None, **kwargs)

    functools.update_wrapper(call, function)
    return call


class _Wrapper(Generic[_Blocking]):
    _inner: _Blocking | None = None

    def _blocking(self) -> _Blocking:
        if self._inner is None:
            raise SandboxError(f"this {type(self).__name__} has not started; use `async with`")
        return self._inner


run = _awaitable(calls.run)
run_code = _awaitable(calls.run_code)
ps = _awaitable(background.ps)
prune = _awaitable(background.prune)
dry_run = _awaitable(dryrun.dry_run)
build_image = _awaitable(building.build_image)
list_images = _awaitable(images.list_images)
remove_image = _awaitable(images.remove_image)


def _giving_runs(function: Callable[_P, background.Run]) -> Callable[_P, Run]:
    return functools.wraps(function)(lambda *args, **kwargs: Run(function(*args, **kwargs).id))


# The command goes on if a task that waits for it is cancelled.
start = _awaitable(_giving_runs(background.start))


class Run(_Wrapper[background.Run]):
    def __init__(self, id: str) -> None:
        self.id = check_id(id)

    def _blocking(self) -> background.Run:
        return background.Run(self.id)

    status = _method(background.Run.status)
    logs = _method(background.Run.logs)
    wait = _method(background.Run.wait)
    kill = _method(background.Run.kill)
    allow = _method(background.Run.allow)
    write = _method(background.Run.write)
    close_stdin = _method(background.Run.close_stdin)
    remove = _method(background.Run.remove)

    async def follow(self, stream: str = "stdout", *, offset: int = 0) -> AsyncIterator[bytes]:
        chunks = await _in_thread(lambda: self._blocking().follow(stream, offset=offset))
        while (chunk := await _in_thread(lambda: next(chunks, None))) is not None:
            yield chunk


class _Files(_Wrapper[files.Files]):
    def __init__(self, inner: files.Files) -> None:
        self._inner = inner

    def as_user(self, user: str | int | None) -> _Files:
        return _Files(self._blocking().as_user(user))

    read = _method(files.Files.read)
    write = _method(files.Files.write)
    update = _method(files.Files.update)
    list = _method(files.Files.list)
    exists = _method(files.Files.exists)
    remove = _method(files.Files.remove)
    upload = _method(files.Files.upload)
    download = _method(files.Files.download)


class Session(_Wrapper[session.Session]):
    """Started by `await box.session()`, or by `async with box.session()`.

    Cancelling a call interrupts it, and the variables stay.
    """

    def __init__(self, create: Callable[[], session.Session]) -> None:
        self._create = create

    run = _method(session.Session.run)
    restart = _method(session.Session.restart)
    close = _method(session.Session.close)

    def __await__(self) -> Generator[Any, None, Session]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Session:
        self._inner = self._inner or await _in_thread(self._create, session.Session.close)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Sandbox(_Wrapper[sandbox.Sandbox]):
    """Started by `async with Sandbox(...)`, or by `await Sandbox(...)`."""

    def __init__(
        self,
        config: Config | None = None,
        *,
        id: str | None = None,
        detach: bool = False,
        on_notice: Notifier | None = None,
    ) -> None:
        self._create = functools.partial(sandbox.Sandbox, config, id=id, detach=detach)
        self._on_notice = on_notice

    def __await__(self) -> Generator[Any, None, Sandbox]:
        return self.__aenter__().__await__()

    async def start(self, argv: Argv, **keywords: Any) -> Run:
        return Run((await _awaitable(self._blocking().start)(argv, **keywords)).id)

    def session(self, lang: str = "python", **keywords: Any) -> Session:
        return Session(functools.partial(self._blocking().session, lang, **keywords))

    @classmethod
    async def connect(cls, id: str) -> Sandbox:
        box = cls()
        box._inner = await _in_thread(lambda: sandbox.Sandbox.connect(id))
        return box

    @classmethod
    async def resume(cls, name: str, config: Config | None = None, **keywords: Any) -> Sandbox:
        box, resume = cls(), functools.partial(sandbox.Sandbox.resume, name, config)
        box._inner = await _in_thread(resume, sandbox.Sandbox.__exit__, **keywords)
        return box

    @property
    def id(self) -> str:
        return self._blocking().id

    @property
    def resumed(self) -> Resumed | None:
        return self._blocking().resumed

    @property
    def files(self) -> _Files:
        return _Files(self._blocking().files)

    @property
    def ports(self) -> list[dict[str, Any]]:
        return self._blocking().ports

    run = _method(sandbox.Sandbox.run)
    run_code = _method(sandbox.Sandbox.run_code)
    allow = _method(sandbox.Sandbox.allow)
    commit = _method(sandbox.Sandbox.commit)
    status = _method(sandbox.Sandbox.status)
    close = _method(sandbox.Sandbox.close)

    async def __aenter__(self) -> Sandbox:
        self._inner = self._inner or await _in_thread(
            self._create, sandbox.Sandbox.__exit__, on_notice=self._on_notice
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _in_thread(self._blocking().__exit__)


class Pool(_Wrapper[pool.Pool]):
    """It is planned on a thread, so a mistake in the config is raised by the first `await`."""

    def __init__(
        self,
        config: Config | None = None,
        size: int | None = None,
        *,
        reuse: int = 1,
        directory: StrPath | None = None,
        interpreters: Sequence[StrPath] = (),
        python: StrPath | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        self._size = pool_size(size, reuse)
        # The variables and the directory are those of this moment, not of the thread's.
        config = checked_config(config)
        caller = Caller(os.fspath(directory)) if directory else caller_for(config)

        def make() -> None:
            made = pool.Pool.__new__(pool.Pool)
            made._set_up(config, size, reuse, caller, interpreters, python, preload)
            self._inner = made

        self._making = system.Task(make)

    def _blocking(self) -> pool.Pool:
        self._making.join()
        if self._making.error:
            raise self._making.error
        return super()._blocking()

    run = _method(pool.Pool.run)
    run_code = _method(pool.Pool.run_code)
    wait_ready = _method(pool.Pool.wait_ready)
    close = _method(pool.Pool.close)

    def health(self) -> dict[str, Any]:
        if self._making.done:
            return self._blocking().health()
        counts = dict.fromkeys(("ready", "busy", "waiting", "served", "boot_failures"), 0)
        sizes = {"size": self._size, "booting": self._size}
        return {"ok": True, **sizes, **counts, "last_error": None, "closed": False}

    async def __aenter__(self) -> Pool:
        await _in_thread(self._blocking, pool.Pool.close)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
