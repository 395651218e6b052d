"""The sandbox of one connection, with its sessions. One that dies is replaced."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from ... import Changes, Config, SandboxError, UnknownIdError, aio
from . import wording

_T = TypeVar("_T")

_LEAST_CPU_SECONDS = 0.1
# Nobody is there to close an editor or to turn a page. Git takes an editor that does nothing as
# "keep the message".
_UNATTENDED = (
    *(f"{name}=true" for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR")),
    *(f"{name}=cat" for name in ("PAGER", "GIT_PAGER", "MANPAGER")),
    *("GIT_TERMINAL_PROMPT=0", "DEBIAN_FRONTEND=noninteractive"),
    # Vim alone waits on, even at the end of its input. This comes after any scripted commands.
    'VIMINIT=autocmd SafeState * echo "Nobody is here to type; use edit_file" | cquit',
)


class Workspace:
    """`config` is the person's. Its timeout is for each command, and not for the sandbox."""

    def __init__(
        self, config: Config, name: str | None, on_notice: Callable[[str], object]
    ) -> None:
        self.config = config
        self._name = name
        self._on_notice = on_notice
        # For the model, with the next reply.
        self.news: list[str] = []
        # The ids of sets with work that no later sandbox could start from.
        self._stranded: list[str] = []
        self._box: aio.Sandbox | None = None
        # The id of the sandbox that has just ended, until the next one has started.
        self._retired: str | None = None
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

        # The loop holds its tasks only weakly.
        self._unfinished.add(task := asyncio.create_task(in_turn()))
        task.add_done_callback(self._unfinished.discard)
        return await asyncio.shield(task)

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
            await self._retire(self._box)
        self._box = await self._start()
        return self._box

    async def _start(self) -> aio.Sandbox:
        if self._cpu_left is not None and self._cpu_left < _LEAST_CPU_SECONDS:
            self.news.clear()
            raise SandboxError("the CPU time is used up; ask the user to restart this server")
        config = self.config.replace(
            limits=self.config.limits.replace(timeout=None, cpu_time=self._cpu_left),
            env=[*self.config.env, *_UNATTENDED],
        )
        if self._retired and config.cow:
            config = config.replace(from_id=await _if_stored(self._retired))
        box = await aio.Sandbox.resume("mcp", config, id=self._name, on_notice=self._on_notice)
        assert box.resumed
        if config.cow:
            self.news += wording.start(box.id, box.resumed, is_first=not self._retired)
        set_aside = box.resumed.source if box.resumed.outdated else None
        self._stranded += filter(None, (set_aside, box.resumed.passed_over))
        if self._was_reviewed and not box.resumed.source:
            # No set hands the review on, and all that the model writes from now on is unseen.
            with suppress(SandboxError):
                await asyncio.to_thread(lambda: Changes(box.id).mark_reviewed())
        self._retired = None
        return box

    async def _retire(self, box: aio.Sandbox) -> None:
        """End the sandbox, even if another connection shares it."""
        with suppress(UnknownIdError):
            used = (await box.status()).cpu_seconds or 0
            self._cpu_left = self._cpu_left and self._cpu_left - used
        if self.config.cow:
            with suppress(SandboxError):  # Asked now, since a record with no changes goes.
                self._was_reviewed |= await asyncio.to_thread(lambda: Changes(box.id).was_reviewed)
        await box.close(even_if_shared=True)
        self._box, self._sessions, self._retired = None, {}, box.id

    async def reset(self, take_users_files: bool) -> None:
        async def replace() -> None:
            box = await self._live_sandbox()
            if self.config.cow:
                await asyncio.to_thread(_check_reset, box.id, take_users_files)
            await self._retire(box)
            await self._live_sandbox()

        await self._to_the_end(replace())

    async def session(self, lang: str) -> aio.Session:
        async def find_or_start() -> aio.Session:
            box = await self._live_sandbox()
            if lang not in self._sessions:
                # The person's Python is the one on PATH, not the one that we were installed with.
                interpreter = "python3" if lang == "python" else None
                self._sessions[lang] = await box.session(lang, interpreter=interpreter)
            return self._sessions[lang]

        return await self._to_the_end(find_or_start())

    async def close(self) -> list[dict[str, Any] | None]:
        """Returns what each report says of the changes that are kept."""
        box, self._box = self._box, None
        if box:
            await box.close()
        kept = []
        for kept_id in filter(None, (*self._stranded, box.id if box else self._retired)):
            with suppress(SandboxError):
                kept.append((await aio.Run(kept_id).status()).changes)
        return kept


async def _if_stored(sandbox_id: str) -> str | None:
    """None if it changed nothing, or the person has discarded its set."""
    with suppress(UnknownIdError):
        return (await aio.Run(sandbox_id).status()).id
    return None


def _check_reset(sandbox_id: str, take_users_files: bool) -> None:
    changes = Changes(sandbox_id)
    if why := changes.incomplete:
        raise SandboxError(f"a reset now would lose changes ({why}); put that right first")
    if not take_users_files and (outdated := changes.outdated):
        raise SandboxError(
            f"nothing was reset, as the user has also changed {wording.some(outdated)}. Go on in "
            "this sandbox, or reset with take_users_files=true to get their version; yours then "
            f"stays in `{wording.command('diff', sandbox_id)}`, and your other changes are kept"
        )
