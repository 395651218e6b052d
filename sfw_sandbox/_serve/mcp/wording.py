"""Results as a model needs them: the verdict, the next step, and no more text than it can use."""

import codecs
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from ... import Config, Result, Resumed, SandboxError, Status
from ..._config.config import secrets_of
from ..._fs import state

ROOM = 16_000
# Those that follow the first of a character in UTF-8.
_LATER_BYTES = bytes(range(0x80, 0xC0))

_LIMITS = {
    "memory": "Ended: out of memory. Files in /tmp count too: "
    "delete some, use less, or call reset.",
    "disk": "Ended: the changes to the project fill the disk's limit. Delete some of them.",
    "cpu": "Ended: out of CPU time. Only the user can raise the limit.",
    "output": "Ended: too much output. Send it to a file, and read parts of that.",
}


def reply(text: str, *images: ImageContent, is_error: bool = False) -> CallToolResult:
    # A file's name may hold bytes that JSON cannot.
    content: list[ContentBlock] = [
        TextContent(text=text.encode(errors="backslashreplace").decode())
    ]
    return CallToolResult(content=[*content, *images], is_error=is_error)


def whole_characters(data: bytes) -> bytes:
    """Without a last character that is there only in part."""
    return data[: codecs.utf_8_decode(data, "replace", False)[1]]


def with_a_cut(head: bytes, tail: bytes, job_id: str, start: int, end: int) -> str:
    """`start` and `end` are the places of the whole in that job's output."""
    head, tail = whole_characters(head), tail[:3].lstrip(_LATER_BYTES) + tail[3:]
    cut, offset = end - start - len(head) - len(tail), start + len(head)
    way = f'read them with job_output(job_id="{job_id}", offset={offset})'
    parts = (head, f"[... {cut:,} bytes cut; {way} ...]".encode(), tail)
    return b"\n".join(parts).decode(errors="replace")


def command(verb: str, sandbox_id: str) -> str:
    """For the user's own shell. That finds the usual state directory by itself, but no other."""
    words = f"sfw-sandbox {verb} {sandbox_id}"
    with suppress(SandboxError):
        if state.path() == state.usual_path():
            return words
    return f"{state.VARIABLE}={shlex.quote(state.path())} {words}"


def start(sandbox_id: str, resumed: Resumed, *, is_first: bool) -> list[str]:
    """What the project is like in a sandbox that has just started."""
    news = []
    if resumed.source == sandbox_id:
        news.append("You share this sandbox with another connection, and see its changes.")
    elif resumed.source and is_first:
        news.append(
            "You go on from the changes of an earlier connection, which the user has not applied "
            "yet; show_changes lists them."
        )
    elif not is_first:
        kept = "Changes to the project were kept."
        news.append(kept if resumed.source else "The project is as the user has it.")
    if resumed.passed_over:
        news.append(
            "The latest changes are incomplete, and could not be carried over. Tell the user that "
            f"what was saved is in `{command('diff', resumed.passed_over)}`."
        )
    if resumed.source and resumed.outdated:
        news.append(
            f"The user has also changed {some(resumed.outdated)}, so you now have their version. "
            f"Redo your edits there, or tell them that yours is in "
            f"`{command('diff', resumed.source)}`."
        )
    return news


def some(paths: Sequence[str]) -> str:
    return ", ".join(paths[:10]) + (f" and {len(paths) - 10:,} more" if paths[10:] else "")


def verdict(ending: Result | Status) -> str:
    if ending.status == "timeout":
        return "Timed out. Raise timeout, up to the user's limit, or run it with background=true."
    if ending.status in _LIMITS:
        return _LIMITS[ending.status]
    if ending.status == "signaled":
        return f"Ended by signal {ending.signal}." + (
            f" {ending.message}" if ending.message else ""
        )
    if ending.status == "exited":
        return f"Exit code {ending.exit_code}."
    if ending.status == "running":
        return "Running."
    return f"Failed: {ending.message}"


def outcome(result: Result, shown: Callable[[bytes], str], first_line: str | None = None) -> str:
    lines = [first_line or verdict(result)]
    for name, data in (("stdout", result.stdout), ("stderr", result.stderr)):
        if data:
            lines += [f"[{name}]", shown(data).rstrip("\n")]
    if result.truncated:
        lines.append("Output past the limit was dropped.")
    if result.denied_hosts:
        hosts = " ".join(place.removesuffix(":0") for place in result.denied_hosts[:5])
        lines.append(
            f"The network refused {hosts}. Only the user can allow more, with "
            f"`{command('allow', str(result.id))} HOST` in their own terminal."
        )
    return "\n".join(lines)


def policy(config: Config) -> str:
    if config.cow:
        files = (
            "Edit and test the project freely: changes stay in the sandbox until the user applies "
            "them. show_changes lists them."
        )
    else:
        files = "Writes to a writable mount reach the user's disk at once. /tmp is scratch."
    network = "There is no network."
    hosts = [*config.allow_net, *(host for each in secrets_of(config) for host in each.hosts)]
    if config.network == "host" or hosts:
        network = f"The network reaches {', '.join(hosts) or 'what the user can'}."
    if names := ", ".join(secret.name for secret in secrets_of(config)):
        network += (
            f" These variables are placeholders that work in authentication headers: {names}."
        )
    if seconds := config.limits.timeout:
        network += f" No timeout can be over {seconds:g} s."
    system = f"on the image {config.image}" if config.image else "with the user's toolchains"
    return (
        f"A Linux sandbox {system}. Relative paths start in its working "
        f"directory. {files} {network} Only the user can change what it may reach."
    )
