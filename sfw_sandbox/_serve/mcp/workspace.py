"""The sandbox of one connection, with its sessions and jobs. One that dies is replaced."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from ... import Changes, Config, SandboxError, UnknownIdError, aio
from . import wording

_T = TypeVar("_T")

_MOST_JOBS = 32
_LEAST_CPU_SECONDS = 0.1


class Workspace:
    """`config` is the person's. Its timeout is for each command, and not for the sandbox."""

    def __init__(
        self, config: Config, name: str | None, on_notice: Callable[[str], object]
    ) -> None:
        self.config = config
        self._on_notice = on_notice
        # For the model, with the next reply.
        self.news: list[str] = []
        # The ids of sets with work that no later sandbox could start from.
        self._stranded: list[str] = []
        # Where reading each job's output goes on from.
        self.offsets: dict[str, int] = {}
        self._name = name or f"mcp-{secrets.token_hex(4)}"
        self._generation = 0
        self._box: aio.Sandbox | None = None
        self._base = {"from_id": config.from_id, "continue_": config.continue_}
        # Whether the person has looked at the changes of any of our sandboxes.
        self._was_reviewed = False
        self._cpu_left = config.limits.cpu_time
        self._sessions: dict[str, aio.Session] = {}
        self._turn = asyncio.Lock()
        self._unfinished: set[asyncio.Task[Any]] = set()

    async def _to_the_end(self, work: Coroutine[Any, Any, _T]) -> _T:
        """For a step that the cancelling of a call must not leave half done."""

        async def in_turn() -> _T:
            async with self._turn:
                return await work

        return await asyncio.shield(self._keep(asyncio.create_task(in_turn())))

    def _keep(self, task: "asyncio.Task[_T]") -> "asyncio.Task[_T]":
        """The loop holds its tasks only weakly."""
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def sandbox(self) -> aio.Sandbox:
        return await self._to_the_end(self._live_sandbox())

    async def _live_sandbox(self) -> aio.Sandbox:
        if self._box:
            try:
                status = await self._box.status()
                if status.status == "running":
                    return self._box
                why = status.status
            except UnknownIdError:
                why = "removed"
            self.news.append(
                f"The sandbox had ended ({why}), and a new one was started. Variables, jobs and "
                "/tmp are gone."
            )
            self.news += await self._retire()
        self._box = await self._start()
        return self._box

    async def _start(self) -> aio.Sandbox:
        if self._cpu_left is not None and self._cpu_left < _LEAST_CPU_SECONDS:
            self.news.clear()
            raise SandboxError("the CPU time is used up; ask the user to restart this server")
        self._generation += 1
        limits = self.config.limits.replace(timeout=None, cpu_time=self._cpu_left)
        name = self._name + (f"-{self._generation}" if self._generation > 1 else "")
        with suppress(UnknownIdError):
            await aio.Run(name).status()
            raise SandboxError(f"the id {name} is in use; choose a different id")
        if self._generation > 1 and self._base["from_id"]:
            self.news += await asyncio.to_thread(self._set_aside, str(self._base["from_id"]))
        config = self.config.replace(limits=limits, **self._base)
        box = await aio.Sandbox(config, id=name, on_notice=self._on_notice)
        if self._was_reviewed and not (self._base["from_id"] or self._base["continue_"]):
            # No set hands the review on, and all that the model writes from now on is unseen.
            with suppress(SandboxError):
                await asyncio.to_thread(lambda: Changes(box.id).mark_reviewed())
        return box

    def _set_aside(self, base_id: str) -> list[str]:
        """No sandbox starts on old copies: the person's files win, and the model's stay stored."""
        try:
            changes = Changes(base_id)
        except UnknownIdError:
            self._base = {"from_id": None, "continue_": False}
            return ["The user has discarded the earlier changes."]
        if not (outdated := changes.outdated):
            return []
        self._base = {"from_id": changes.without_outdated().id, "continue_": False}
        self._stranded.append(base_id)
        return [
            f"The user has also changed {wording.some(outdated)}, so you now have their version. "
            f"Redo your edits there, or tell them that yours is in `sfw-sandbox diff {base_id}`."
        ]

    async def _retire(self) -> list[str]:
        """End the sandbox, and say what the next one starts from."""
        box, self._sessions = self._box, {}
        if not box:
            return []
        with suppress(UnknownIdError):
            used = (await box.status()).cpu_seconds or 0
            self._cpu_left = self._cpu_left and self._cpu_left - used
        if self.config.cow:
            with suppress(SandboxError):  # Asked now, since a record with no changes goes.
                self._was_reviewed |= await asyncio.to_thread(lambda: Changes(box.id).was_reviewed)
        await box.close()
        self._box = None
        return [await asyncio.to_thread(self._go_on_from, box.id)] if self.config.cow else []

    def _go_on_from(self, sandbox_id: str) -> str:
        try:
            changes = Changes(sandbox_id)
            news = "Changes to the project were kept."
            if changes.incomplete:
                changes = changes.accept_snapshot()
                news = "Changes to the project were kept as last saved; check your latest edits."
        except UnknownIdError:  # It changed nothing, or the person has discarded the set.
            self._base = {"from_id": None, "continue_": False}
            return "The project is as the user has it."
        except SandboxError:
            return "It had saved no changes of its own."
        if changes.incomplete:
            self._stranded.append(sandbox_id)
            return (
                f"Its changes could not be carried over ({changes.incomplete}). Tell the user "
                f"that what was saved is in `sfw-sandbox diff {sandbox_id}`."
            )
        is_empty = not changes.to_dict()["count"]
        self._base = {"from_id": None if is_empty else sandbox_id, "continue_": False}
        return news

    async def reset(self, take_users_files: bool) -> list[str]:
        async def replace() -> list[str]:
            box = await self._live_sandbox()
            if self.config.cow:
                await asyncio.to_thread(_check_reset, box.id, take_users_files)
            news = await self._retire()
            await self._live_sandbox()
            return news

        return await self._to_the_end(replace())

    async def session(self, lang: str) -> aio.Session:
        async def find_or_start() -> aio.Session:
            box = await self._live_sandbox()
            if lang not in self._sessions:
                # The person's Python is the one on PATH, not the one that we were installed with.
                interpreter = "python3" if lang == "python" else None
                self._sessions[lang] = await box.session(lang, interpreter=interpreter)
            return self._sessions[lang]

        return await self._to_the_end(find_or_start())

    async def start_job(self, argv: list[str], timeout: float | None) -> str:
        job_id = f"job-{secrets.token_hex(4)}"

        async def start() -> None:
            box = await self._live_sandbox()
            await self._make_room_for_a_job()
            await box.start(argv, id=job_id, timeout=timeout)
            self.offsets[job_id] = 0

        try:
            await self._to_the_end(start())
        except asyncio.CancelledError:
            await self._to_the_end(self._forget(job_id))
            raise
        return job_id

    async def _make_room_for_a_job(self) -> None:
        if len(self.offsets) < _MOST_JOBS:
            return
        for job_id in list(self.offsets):
            with suppress(UnknownIdError):
                if (await aio.Run(job_id).status()).status == "running":
                    continue
            return await self._forget(job_id)
        raise SandboxError(f"{_MOST_JOBS} jobs are running; end one with job_kill")

    async def _forget(self, job_id: str) -> None:
        self.offsets.pop(job_id, None)
        with suppress(SandboxError):
            await aio.Run(job_id).remove(force=True)

    def job(self, job_id: str) -> aio.Run:
        """Only our own: the person's other runs are none of the model's business."""
        if job_id not in self.offsets:
            known = ", ".join(self.offsets) or "none; start one with run_command(background=true)"
            raise SandboxError(f"there is no such job. The jobs are: {known}")
        return aio.Run(job_id)

    async def close(self) -> list[dict[str, Any] | None]:
        """Returns what each report says of the changes that are kept."""
        box, self._box = self._box, None
        if box:
            await box.close()
        await asyncio.gather(*map(self._forget, list(self.offsets)))
        kept = []
        for kept_id in filter(None, (*self._stranded, box.id if box else self._base["from_id"])):
            with suppress(SandboxError):
                kept.append((await aio.Run(str(kept_id)).status()).changes)
        return kept


def _check_reset(sandbox_id: str, take_users_files: bool) -> None:
    changes = Changes(sandbox_id)
    if why := changes.incomplete:
        raise SandboxError(f"a reset now would lose changes ({why}); put that right first")
    if not take_users_files and (outdated := changes.outdated):
        raise SandboxError(
            f"nothing was reset, as the user has also changed {wording.some(outdated)}. Go on in "
            "this sandbox, or reset with take_users_files=true to get their version; yours then "
            f"stays in `sfw-sandbox diff {sandbox_id}`, and your other changes are kept"
        )
