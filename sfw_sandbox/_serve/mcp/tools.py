"""The tools. Their docstrings are what the model reads."""

import asyncio
import base64
import functools
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent
from pydantic import Field

from ... import Changes, CodeResult, SandboxError, TooLargeError, WaitTimeoutError
from .. import encoding, requests
from . import wording
from .workspace import Workspace

Seconds = Annotated[float, Field(gt=0, le=86400)]
Position = Annotated[int, Field(ge=1, le=10**9)]

_USUAL_SECONDS = 120
_LONGEST_WAIT = 60
_KILL_PATIENCE = 2
_LARGEST_FILE = 64 << 20
_MOST_LISTED = 200
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'
_IMAGES, _LARGEST_IMAGE = ("image/png", "image/jpeg"), 3 << 20


def _reply(text: str, *images: ImageContent, is_error: bool = False) -> CallToolResult:
    # A file's name may hold bytes that JSON cannot.
    content: list[ContentBlock] = [
        TextContent(text=text.encode(errors="backslashreplace").decode())
    ]
    return CallToolResult(content=[*content, *images], is_error=is_error)


Tool = Callable[..., Awaitable[CallToolResult]]


class Tools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._shell = ["bash" if shutil.which("bash", path="/usr/bin:/bin") else "sh", "-c"]
        if workspace.config.image:
            self._shell = ["sh", "-c", _BEST_SHELL]

    def served(self, tool: Tool) -> Tool:
        """The tool with its failures as replies, and any news ahead of its own text."""

        @functools.wraps(tool)
        async def call(**arguments: Any) -> CallToolResult:
            try:
                reply = await tool(**arguments)
            except SandboxError as error:
                reply = _reply(str(error), is_error=True)
            news, self._workspace.news = self._workspace.news, []
            if news:
                reply.content[:0] = _reply(" ".join(news)).content
            return reply

        return call

    def _seconds(self, asked: float | None) -> float | None:
        return min(filter(None, (asked, self._workspace.config.limits.timeout)), default=None)

    async def run_command(
        self, command: str, timeout: Seconds | None = None, background: bool = False
    ) -> CallToolResult:
        """Run shell text in the working directory, with no input. Each call is a new shell.

        timeout is in seconds, 120 by default. For a server or long work, set background=true and
        follow it with job_output.
        """
        if background:
            argv = [*self._shell, f"exec 2>&1; {command}"]
            job_id = await self._workspace.start_job(argv, self._seconds(timeout))
            return _reply(
                f"Started job_id {job_id}. Read it with job_output; end it with job_kill."
            )
        box = await self._workspace.sandbox()
        seconds = self._seconds(timeout or _USUAL_SECONDS)
        result = await box.run([*self._shell, command], timeout=seconds)
        return _reply(wording.outcome(result), is_error=not result.ok)

    async def run_code(
        self, code: str, lang: str = "python", timeout: Seconds | None = None
    ) -> CallToolResult:
        """Run python or javascript as in a notebook: variables last between calls, the last
        expression is shown, and matplotlib figures come back as images.

        bash, c, cpp, go, rust and java run as whole programs.
        timeout is in seconds, 120 by default.
        """
        lang, seconds = requests.language_name(lang), self._seconds(timeout or _USUAL_SECONDS)
        if lang not in ("python", "node"):
            box = await self._workspace.sandbox()
            result = await box.run_code(code, lang=lang, workdir=".", timeout=seconds)
            if result.compile and not result.compile.ok:
                return _reply(wording.outcome(result.compile, "Compiling failed."), is_error=True)
            return _reply(wording.outcome(result), is_error=not result.ok)
        result = await (await self._workspace.session(lang)).run(code, timeout=seconds)
        return _call_reply(result)

    async def read_file(
        self, path: str, offset: Position = 1, limit: Position = 500
    ) -> CallToolResult:
        """Read up to limit lines of a text file, from line number offset."""
        box = await self._workspace.sandbox()
        try:
            data = await box.files.read(path, max_bytes=_LARGEST_FILE)
        except TooLargeError:
            return _reply("It is over 64 MiB. Use run_command with head or sed.", is_error=True)
        if (text := encoding.text_of_file(data)) is None:
            return _reply(
                f"Binary file, or not UTF-8: {len(data):,} bytes. Use run_command with file or od."
            )
        return _reply(_range_of(text, offset, limit))

    async def write_file(self, path: str, content: str) -> CallToolResult:
        """Create or replace a text file, and any directories above it."""
        data = content.encode(errors="replace")
        await (await self._workspace.sandbox()).files.write(path, data)
        return _reply(f"Wrote {len(data):,} bytes.")

    async def list_files(self, path: str = ".", offset: Position = 1) -> CallToolResult:
        """List one directory, with sizes in bytes: 200 entries from number offset."""
        entries = await (await self._workspace.sandbox()).files.list(path)
        marks = {"directory": "/", "symlink": " (symlink)", "other": " (special)"}
        shown = entries[offset - 1 :][:_MOST_LISTED]
        lines = [entry.name + marks.get(entry.type, f" {entry.size}") for entry in shown]
        if (following := offset + len(shown)) <= len(entries):
            lines.append(f"[{len(entries):,} entries in all; go on with offset={following}]")
        return _reply("\n".join(lines) or "No entries.")

    async def job_output(
        self,
        job_id: str,
        offset: Annotated[int, Field(ge=0, le=10**12)] | None = None,
        wait: Annotated[float, Field(ge=0)] = 0,
    ) -> CallToolResult:
        """A background job's state, and its output since the last read or from byte offset.

        wait is how many seconds to wait for its end first, up to 60.
        """
        job = self._workspace.job(job_id)
        with suppress(WaitTimeoutError):
            await job.wait(min(wait, _LONGEST_WAIT), output=False)
        status = await job.status()
        start = self._workspace.offsets[job_id] if offset is None else offset
        end, half = status.stdout_bytes, wording.ROOM // 2
        if end - start <= wording.ROOM:
            text = wording.clipped(await job.logs(offset=start, max_bytes=max(end - start, 0)))
        else:
            head, tail = [await job.logs(offset=at, max_bytes=half) for at in (start, end - half)]
            text = wording.joined(head, end - start - wording.ROOM, tail)
        self._workspace.offsets[job_id] = end
        heading = f"Output from byte {start} to {end}:" if text else "No new output."
        return _reply(f"{wording.verdict(status)} {heading}\n{text}".rstrip("\n"))

    async def job_kill(self, job_id: str) -> CallToolResult:
        """End a background job and all its processes. Its output can still be read."""
        job = self._workspace.job(job_id)
        for signal in ("TERM", "KILL"):
            await job.kill(signal)
            with suppress(WaitTimeoutError):
                await job.wait(_KILL_PATIENCE, output=False)
        return _reply(wording.verdict(await job.status()))

    async def show_changes(self, path: str | None = None) -> CallToolResult:
        """List the changes to the project, with a patch; with path, only at or below that.

        Only the user can apply them.
        """
        box = await self._workspace.sandbox()
        if not self._workspace.config.cow:
            return _reply(
                "This sandbox keeps no change set: its writable mounts are written directly."
            )
        return _reply(await asyncio.to_thread(_changes, box.id, [path] if path else []))

    async def reset(self, take_users_files: bool = False) -> CallToolResult:
        """Start a new sandbox. Variables, jobs and /tmp go; changes to the project stay.

        If the user has changed a file that you changed, it refuses unless take_users_files is set.
        """
        news = await self._workspace.reset(take_users_files)
        return _reply(" ".join(["A new sandbox is running.", *news]))


def _call_reply(result: CodeResult) -> CallToolResult:
    first_line = None
    if result.status == "exited" and not result.restarted:
        first_line = "Done." if result.ok else "Failed."
    lines = [wording.outcome(result, first_line)]
    if result.display is not None:
        lines += ["[value]", wording.clipped(result.display.encode(errors="replace"))]
    if result.restarted:
        lines.append("The interpreter was restarted: define earlier variables again.")
    elif result.status != "exited":
        lines.append("Variables were kept.")
    pictures = [artifact for artifact in result.artifacts if artifact.mime_type in _IMAGES]
    images = [
        ImageContent(data=base64.b64encode(picture.content).decode(), mime_type=picture.mime_type)
        for picture in pictures
        if picture.size <= _LARGEST_IMAGE
    ]
    if left_out := len(pictures) - len(images) + len(result.refused_artifacts):
        lines.append(f"{left_out} figure(s) were left out; make them smaller or fewer.")
    return _reply("\n".join(lines), *images, is_error=not result.ok)


def _range_of(text: str, offset: int, limit: int) -> str:
    count = text.count("\n") + (text[-1:] not in ("", "\n"))
    if offset > count:
        return f"[The file has {count:,} lines.]"
    shown: list[str] = []
    room = 2 * wording.ROOM
    for line in text.split("\n", offset + limit)[offset - 1 : min(offset - 1 + limit, count)]:
        shown.append(wording.clipped(line.encode()))
        if (room := room - len(shown[-1]) - 1) < 0:
            break
    last = offset + len(shown) - 1
    if (offset, last) != (1, count):
        more = f"; go on with offset={last + 1}" if last < count else ""
        shown.append(f"[Lines {offset} to {last} of {count:,}{more}]")
    elif text.endswith("\n"):
        shown.append("")
    return "\n".join(shown)


def _changes(sandbox_id: str, only: list[str]) -> str:
    changes = Changes(sandbox_id)
    try:
        listed = changes.to_dict(only)["changes"]
    except SandboxError:
        return "No changes at or below that path, which must be relative to the project."
    if not listed:
        return "No changes."
    lines = [f"{len(listed):,} change(s). The user applies them: sfw-sandbox apply {sandbox_id}"]
    if changes.incomplete:
        lines.append(f"The list is incomplete: {changes.incomplete}")
    # Shallow paths first, so that installed packages do not crowd the edits out.
    shown = sorted(listed, key=lambda item: item["path"].count("/"))[:_MOST_LISTED]
    lines += [f"{item['change']} {item['path']}" for item in shown]
    if len(listed) > len(shown):
        lines.append(f"[{len(listed) - len(shown):,} more; narrow it with path]")
    patches, patch = dict(changes.patches(only, binary=False)), bytearray()
    for line in (line for item in shown for line in patches.get(item["path"], ())):
        if len(patch) + len(line) > 2 * wording.ROOM:
            patch += b"[The rest of the patch was cut; narrow it with path.]"
            break
        patch += line
    return "\n".join([*lines, "", patch.decode(errors="replace")])
