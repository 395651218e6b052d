"""The tools. Their docstrings are what the model reads."""

import asyncio
import base64
import shutil
from typing import Annotated, Any

from mcp.types import CallToolResult, ImageContent
from pydantic import Field

from ... import CodeResult, SandboxError, TooLargeError
from .. import encoding, requests
from . import review, textfiles, wording
from .jobs import Call, Job, Jobs, output_of_this_call
from .wording import reply
from .workspace import Workspace

Seconds = Annotated[float, Field(gt=0, le=86400)]
Position = Annotated[int, Field(ge=1, le=10**9)]

# Below the time after which a call goes on as a job.
_LONGEST_WAIT = 45
_ANSWER_PATIENCE, _ANSWER_PAUSE = 2.0, 0.1
_LARGEST_FILE = 64 << 20
_TOO_LARGE = "It is over 64 MiB. Use run_command with head or sed."
_MOST_LISTED = 200
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'
_IMAGES, _LARGEST_IMAGE = ("image/png", "image/jpeg"), 3 << 20


class Tools:
    def __init__(self, workspace: Workspace, jobs: Jobs) -> None:
        self._workspace, self._jobs = workspace, jobs
        self._shell = ["bash" if shutil.which("bash", path="/usr/bin:/bin") else "sh", "-c"]
        if workspace.config.image:
            self._shell = ["sh", "-c", _BEST_SHELL]

    def _seconds(self, asked: float | None) -> float | str:
        return min(filter(None, (asked, self._workspace.config.limits.timeout)), default="none")

    def _watched(self, timeout: float | None) -> dict[str, Any]:
        note = output_of_this_call()
        return {"timeout": self._seconds(timeout), "on_stdout": note, "on_stderr": note}

    async def run_command(
        self,
        command: str,
        timeout: Seconds | None = None,
        background: bool = False,
        cwd: str | None = None,
    ) -> CallToolResult:
        """Run shell text with no input, in the working directory or in cwd. Each call is a new
        shell.

        After 50 seconds it goes on as a job. With a timeout in seconds, the call waits that long
        instead, and then ends it. For a server, or a program that reads input, set background=true
        and use job_output and job_input.
        """
        box = await self._workspace.sandbox()
        if background:
            argv = [*self._shell, f"exec 2>&1; {command}"]
            job_id = await self._jobs.start(box, argv, timeout=self._seconds(timeout), workdir=cwd)
            return reply(f"Started job_id {job_id}. Read it with job_output; end it with job_kill.")
        result = await box.run([*self._shell, command], workdir=cwd, **self._watched(timeout))
        return reply(wording.outcome(result, self._jobs.shown), is_error=not result.ok)

    async def run_code(
        self, code: str, lang: str = "python", timeout: Seconds | None = None
    ) -> CallToolResult:
        """Run python or javascript as in a notebook: variables last between calls, the last
        expression is shown, and matplotlib figures come back as images. Python takes !command and
        %pip install.

        bash, c, cpp, go, rust and java run as whole programs. timeout is as for run_command.
        """
        lang, shown = requests.language_name(lang), self._jobs.shown
        if lang in ("python", "node"):
            session = await self._workspace.session(lang)
            return self._cell_reply(await session.run(code, **self._watched(timeout)))
        box = await self._workspace.sandbox()
        result = await box.run_code(code, lang=lang, workdir=".", **self._watched(timeout))
        if result.compile and not result.compile.ok:
            return reply(wording.outcome(result.compile, shown, "Compiling failed."), is_error=True)
        return reply(wording.outcome(result, shown), is_error=not result.ok)

    def _cell_reply(self, result: CodeResult) -> CallToolResult:
        first_line = None
        if result.status == "exited" and not result.restarted:
            first_line = "Done." if result.ok else "Failed."
        lines = [wording.outcome(result, self._jobs.shown, first_line)]
        if result.display is not None:
            lines += ["[value]", self._jobs.shown(result.display.encode(errors="replace"))]
        if result.restarted:
            lines.append("The interpreter was restarted: define earlier variables again.")
        elif result.status != "exited":
            lines.append("Variables were kept.")
        pictures = [artifact for artifact in result.artifacts if artifact.mime_type in _IMAGES]
        images = [_image(p.content, p.mime_type) for p in pictures if p.size <= _LARGEST_IMAGE]
        if left_out := len(pictures) - len(images) + len(result.refused_artifacts):
            lines.append(f"{left_out} figure(s) were left out; make them smaller or fewer.")
        return reply("\n".join(lines), *images, is_error=not result.ok)

    async def read_file(
        self, path: str, offset: Position = 1, limit: Position = 500
    ) -> CallToolResult:
        """Read up to limit lines of a text file, from line number offset. Each is shown after its
        number and a tab. A PNG, JPEG, GIF or WebP file is shown as an image."""
        box = await self._workspace.sandbox()
        try:
            data = await box.files.read(path, max_bytes=_LARGEST_FILE)
        except TooLargeError:
            raise SandboxError(_TOO_LARGE) from None
        if (text := encoding.text_of_file(data)) is not None:
            return reply(textfiles.numbered(text, offset, limit, self._jobs.shown))
        size = f"{len(data):,} bytes"
        if not (kind := textfiles.image_type(data)):
            return reply(f"Binary file, or not UTF-8: {size}. Use run_command with file or od.")
        if len(data) > _LARGEST_IMAGE:
            raise SandboxError(f"the image has {size}, and the most is 3 MiB; scale it down first")
        return reply(f"An image of {size}.", _image(data, kind))

    async def write_file(self, path: str, content: str) -> CallToolResult:
        """Create or replace a text file, and any directories above it."""
        data = content.encode(errors="replace")
        await (await self._workspace.sandbox()).files.write(path, data)
        return reply(f"Wrote {len(data):,} bytes.")

    async def edit_file(self, path: str, old: str, new: str, all: bool = False) -> CallToolResult:
        """Replace the exact text old with new. old must be in the file once, unless all is set."""
        edit = textfiles.Edit(old, new, replaces_all=all, largest=_LARGEST_FILE)
        box = await self._workspace.sandbox()
        try:
            await box.files.update(path, edit, max_bytes=_LARGEST_FILE)
        except TooLargeError:
            raise SandboxError(_TOO_LARGE) from None
        return reply(edit.outcome)

    async def list_files(self, path: str = ".", offset: Position = 1) -> CallToolResult:
        """List one directory, with sizes in bytes: 200 entries from number offset."""
        entries = await (await self._workspace.sandbox()).files.list(path)
        marks = {"directory": "/", "symlink": " (symlink)", "other": " (special)"}
        shown = entries[offset - 1 :][:_MOST_LISTED]
        lines = [entry.name + marks.get(entry.type, f" {entry.size}") for entry in shown]
        if (following := offset + len(shown)) <= len(entries):
            lines.append(f"[{len(entries):,} entries in all; go on with offset={following}]")
        return reply("\n".join(lines) or "No entries.")

    async def job_output(
        self,
        job_id: str,
        offset: Annotated[int, Field(ge=0, le=10**12)] | None = None,
        wait: Annotated[float, Field(ge=0)] = 0,
    ) -> CallToolResult:
        """A job's state, and its output since the last read. With offset, one page of it from that
        byte, which is also how to read output that was cut.

        wait is how many seconds to wait for its end first, up to 45.
        """
        job = self._jobs[job_id]
        await job.has_ended(min(wait, _LONGEST_WAIT))
        if offset is None and isinstance(job, Call) and job.reply:
            return job.reply
        return reply(await (_latest(job, job_id) if offset is None else _page(job, offset)))

    async def job_input(self, job_id: str, text: str, close: bool = False) -> CallToolResult:
        """Send text to a background job's input, and show what it prints in answer. End a line
        with a newline. close=true then ends its input."""
        job = self._jobs[job_id]
        _, before = await job.state()
        await job.write(text, closes=close)
        clock, size = asyncio.get_running_loop().time, before
        deadline = clock() + _ANSWER_PATIENCE
        while not await job.has_ended(_ANSWER_PAUSE) and clock() < deadline:
            earlier, size = size, (await job.state())[1]
            if before < size == earlier:
                break
        return reply(await _latest(job, job_id))

    async def job_kill(self, job_id: str) -> CallToolResult:
        """End a job and all its processes. Its output can still be read."""
        job = self._jobs[job_id]
        await job.kill()
        return reply((await job.state())[0] or "That is only output, and nothing runs.")

    async def show_changes(self, path: str | None = None) -> CallToolResult:
        """List the changes to the project, with a patch; with path, only at or below that.

        Only the user can apply them.
        """
        box = await self._workspace.sandbox()
        if not self._workspace.config.cow:
            return reply(
                "This sandbox keeps no change set: its writable mounts are written directly."
            )
        return reply(await review.show(box, path))

    async def reset(self, take_users_files: bool = False) -> CallToolResult:
        """Start a new sandbox. Variables, jobs and /tmp go; changes to the project stay.

        If the user has changed a file that you changed, it refuses unless take_users_files is set.
        """
        await self._workspace.reset(take_users_files)
        return reply("A new sandbox is running.")


def _image(data: bytes, mime_type: str) -> ImageContent:
    return ImageContent(data=base64.b64encode(data).decode(), mime_type=mime_type)


async def _latest(job: Job, job_id: str) -> str:
    verdict, end = await job.state()
    start, job.position, half = job.position, end, wording.ROOM // 2
    if end - start <= wording.ROOM:
        text = (await job.read(start, end - start)).decode(errors="replace")
    else:
        head, tail = await job.read(start, half), await job.read(end - half, half)
        text = wording.with_a_cut(head, tail, job_id, start, end)
    heading = f"Output from byte {start} to {end}:" if text else "No new output."
    return f"{verdict} {heading}\n{text}".strip()


async def _page(job: Job, start: int) -> str:
    verdict, size = await job.state()
    data = await job.read(start, wording.ROOM)
    data = wording.whole_characters(data) if start + len(data) < size else data
    if not data:
        return f"{verdict} The output has {size:,} bytes.".strip()
    end = start + len(data)
    more = f"\n[{size:,} bytes in all; go on with offset={end}]" if end < size else ""
    heading = f"{verdict} Output from byte {start} to {end}:".strip()
    return f"{heading}\n{data.decode(errors='replace')}{more}"
