"""What a model can come back to by an id: background jobs, long calls, and output that was cut."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mcp.types import CallToolResult

from ... import SandboxError, UnknownIdError, WaitTimeoutError, aio
from . import wording

_MOST_JOBS = 32
_MOST_TEXTS, _MOST_TEXT_BYTES = 256, 128 << 20
_KILL_PATIENCE = 2


class Job:
    """Output that is whole, and held here. The other kinds are still at work on theirs."""

    def __init__(self, output: bytes = b"") -> None:
        self.output = bytearray(output)
        # Where reading goes on from.
        self.position = 0

    async def state(self) -> tuple[str, int]:
        """The verdict in words, and the size of the output so far."""
        return "", len(self.output)

    async def read(self, offset: int, size: int) -> bytes:
        return bytes(self.output[offset : offset + size])

    async def has_ended(self, wait: float = 0) -> bool:
        return True

    async def write(self, text: str, *, closes: bool) -> None:
        raise SandboxError("it takes no input; run the command with background=true for that")

    async def kill(self) -> None:
        return

    async def discard(self) -> None:
        await self.kill()


class Background(Job):
    def __init__(self, run: aio.Run) -> None:
        super().__init__()
        self._run = run

    async def state(self) -> tuple[str, int]:
        status = await self._run.status()
        return wording.verdict(status), status.stdout_bytes

    async def read(self, offset: int, size: int) -> bytes:
        return await self._run.logs(offset=offset, max_bytes=size)

    async def has_ended(self, wait: float = 0) -> bool:
        with suppress(WaitTimeoutError):
            with suppress(UnknownIdError):
                await self._run.wait(wait, output=False)
            return True
        return False

    async def write(self, text: str, *, closes: bool) -> None:
        try:
            await self._run.write(text)
        except BrokenPipeError:
            raise SandboxError(
                "the job has ended, or its input is closed; see job_output"
            ) from None
        if closes:
            await self._run.close_stdin()

    async def kill(self) -> None:
        for signal in ("TERM", "KILL"):
            await self._run.kill(signal)
            await self.has_ended(_KILL_PATIENCE)

    async def discard(self) -> None:
        with suppress(SandboxError):
            await self._run.remove(force=True)


class Call(Job):
    """A tool's call. If it takes too long for the client, it goes on under an id."""

    def __init__(self, work: Coroutine[Any, Any, CallToolResult]) -> None:
        super().__init__()
        token = _current_call.set(self)
        self._task = asyncio.create_task(work)
        _current_call.reset(token)

    @property
    def reply(self) -> CallToolResult | None:
        return self._task.result() if self._task.done() and not self._task.cancelled() else None

    async def state(self) -> tuple[str, int]:
        ending = "It was killed." if self._task.cancelled() else "It has ended."
        return ending if self._task.done() else "Running.", len(self.output)

    async def has_ended(self, wait: float | None = 0) -> bool:
        await asyncio.wait([self._task], timeout=wait)
        return self._task.done()

    def cancel(self) -> None:
        self._task.cancel()

    async def kill(self) -> None:
        self.cancel()
        await self.has_ended(None)


_current_call: ContextVar[Call] = ContextVar("call")


def output_of_this_call() -> Callable[[bytes], None]:
    """For a command's streams, so that they can be read while it runs."""
    return _current_call.get().output.extend


class Jobs:
    """Only this connection's: the person's other runs are none of the model's business."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._texts: dict[str, Job] = {}

    def __getitem__(self, job_id: str) -> Job:
        if job := self._jobs.get(job_id) or self._texts.get(job_id):
            return job
        known = ", ".join(self._jobs) or "none; start one with run_command(background=true)"
        raise SandboxError(
            "there is no such job. None outlasts its connection, so if your host connects for each "
            f"call, give a timeout instead, and send long output to a file. The jobs are: {known}"
        )

    async def add(self, job: Job, job_id: str | None = None) -> str:
        if len(self._jobs) >= _MOST_JOBS:
            await self._make_room()
        self._jobs[job_id := job_id or _new_id("job")] = job
        return job_id

    async def _make_room(self) -> None:
        for job_id, job in list(self._jobs.items()):
            with suppress(SandboxError):  # One that is lost has ended too.
                if not await job.has_ended():
                    continue
            if self._jobs.pop(job_id, None):
                return await job.discard()
        raise SandboxError(f"{_MOST_JOBS} jobs are running; end one with job_kill")

    async def start(self, box: aio.Sandbox, argv: list[str], **keywords: Any) -> str:
        job_id = _new_id("job")
        await self.add(job := Background(aio.Run(job_id)), job_id)
        try:
            await box.start(argv, id=job_id, stdin=True, **keywords)
        except BaseException:
            self._jobs.pop(job_id, None)
            await job.discard()
            raise
        return job_id

    def shown(self, data: bytes) -> str:
        """The text, or if it is long its head and tail, with the way to read the rest."""
        if len(data) <= wording.ROOM:
            return data.decode(errors="replace")
        held = len(data) + sum(len(text.output) for text in self._texts.values())
        while self._texts and (held > _MOST_TEXT_BYTES or len(self._texts) >= _MOST_TEXTS):
            held -= len(self._texts.pop(next(iter(self._texts))).output)
        self._texts[text_id := _new_id("output")] = Job(data)
        half = wording.ROOM // 2
        return wording.with_a_cut(data[:half], data[-half:], text_id, 0, len(data))

    async def close(self) -> None:
        await asyncio.gather(*(job.discard() for job in self._jobs.values()))


def _new_id(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(4)}"
