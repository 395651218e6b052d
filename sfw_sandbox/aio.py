"""The asyncio forms. Each takes the arguments of its namesake in `sfw_sandbox`.

Cancelling a task ends its job, and the cancellation completes once the job's processes have gone.
`on_stdout` and `on_stderr` are called in the event loop.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ._api import background, commands, files, pool, sandbox
from ._code import snippets
from ._engine import cancellation
from ._model.config import Config
from ._model.errors import SandboxError
from ._sys import system

__all__ = ["Pool", "Run", "Sandbox", "prune", "ps", "run", "run_code", "start"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Blocking = TypeVar("_Blocking")


async def _in_thread(work: Callable[[], _T], discard: Callable[[_T], object] | None = None) -> _T:
    """A thread a call, since the loop's own few would be used up by a few long commands."""
    loop = asyncio.get_running_loop()
    cancel, finished = system.Flag(), asyncio.Event()
    answers: list[_T] = []

    def run_it() -> None:
        cancellation.watch(cancel)
        answers.append(work())

    def announce() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(finished.set)

    task = system.Task(run_it, announce)
    try:
        await finished.wait()
    except asyncio.CancelledError:
        cancel.set()
        await finished.wait()
        if answers and discard:
            await _in_thread(lambda: discard(answers[0]))
        raise
    if task.error:
        raise task.error
    return answers[0]


def _awaitable(function: Callable[_P, _T]) -> Callable[_P, Coroutine[Any, Any, _T]]:
    @functools.wraps(function)
    async def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        schedule = asyncio.get_running_loop().call_soon_threadsafe
        for name in ("on_stdout", "on_stderr", "progress"):
            if callable(callback := kwargs.get(name)):
                kwargs[name] = functools.partial(schedule, callback)
        return await _in_thread(lambda: function(*args, **kwargs))

    return call


def _method(
    function: Callable[Concatenate[_Blocking, _P], _T],
) -> Callable[Concatenate[_Wrapper[_Blocking], _P], Coroutine[Any, Any, _T]]:
    async def call(self: _Wrapper[_Blocking], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await _awaitable(function)(self._blocking, *args, **kwargs)

    functools.update_wrapper(call, function)
    return call


class _Wrapper(Generic[_Blocking]):
    _inner: _Blocking | None = None

    @property
    def _blocking(self) -> _Blocking:
        if self._inner is None:
            raise SandboxError(f"this {type(self).__name__} has not started; use `async with`")
        return self._inner


run = _awaitable(commands.run)
run_code = _awaitable(snippets.run_code)
ps = _awaitable(background.ps)
prune = _awaitable(background.prune)


async def start(argv: Any, config: Config | None = None, *, id: str | None = None) -> Run:
    """Start a command in the background. It goes on if a task that waits for it is cancelled."""
    return Run((await _in_thread(lambda: background.start(argv, config, id=id))).id)


class Run(_Wrapper[background.Run]):
    def __init__(self, id: str) -> None:
        self.id = id
        self._inner = background.Run(id)

    status = _method(background.Run.status)
    logs = _method(background.Run.logs)
    wait = _method(background.Run.wait)
    kill = _method(background.Run.kill)
    remove = _method(background.Run.remove)

    async def follow(self, stream: str = "stdout", *, offset: int = 0) -> AsyncIterator[bytes]:
        chunks = self._blocking.follow(stream, offset=offset)
        while (chunk := await _in_thread(lambda: next(chunks, None))) is not None:
            yield chunk


class _Files(_Wrapper[files.Files]):
    def __init__(self, inner: files.Files) -> None:
        self._inner = inner

    read = _method(files.Files.read)
    write = _method(files.Files.write)
    list = _method(files.Files.list)
    exists = _method(files.Files.exists)
    remove = _method(files.Files.remove)
    upload = _method(files.Files.upload)
    download = _method(files.Files.download)


class Sandbox(_Wrapper[sandbox.Sandbox]):
    """Started by `async with Sandbox(...)`, or by `await Sandbox(...).start()`."""

    def __init__(
        self, config: Config | None = None, *, id: str | None = None, detach: bool = False
    ) -> None:
        self._create = lambda: sandbox.Sandbox(config, id=id, detach=detach)

    async def start(self) -> Sandbox:
        self._inner = self._inner or await _in_thread(self._create, sandbox.Sandbox.close)
        return self

    @classmethod
    async def connect(cls, id: str) -> Sandbox:
        box = cls()
        box._inner = await _in_thread(lambda: sandbox.Sandbox.connect(id))
        return box

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def files(self) -> _Files:
        return _Files(self._blocking.files)

    run = _method(sandbox.Sandbox.run)
    run_code = _method(sandbox.Sandbox.run_code)
    status = _method(sandbox.Sandbox.status)
    close = _method(sandbox.Sandbox.close)

    async def __aenter__(self) -> Sandbox:
        return await self.start()

    async def __aexit__(self, *exception: object) -> None:
        await _in_thread(self._blocking.__exit__)


class Pool(_Wrapper[pool.Pool]):
    def __init__(
        self, config: Config | None = None, size: int | None = None, *, reuse: int = 1
    ) -> None:
        self._inner = pool.Pool(config, size, reuse=reuse)

    run = _method(pool.Pool.run)
    run_code = _method(pool.Pool.run_code)
    wait_ready = _method(pool.Pool.wait_ready)
    close = _method(pool.Pool.close)

    def health(self) -> dict[str, Any]:
        return self._blocking.health()

    async def __aenter__(self) -> Pool:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
