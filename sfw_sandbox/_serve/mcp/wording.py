"""Results as a model needs them: the verdict, the next step, and no more text than it can use."""

from ... import Config, Result, Status
from ..._config.config import secrets_of

ROOM = 16_000

_LIMITS = {
    "memory": "Ended: out of memory. Files in /tmp and changes to the project count too: "
    "delete some, use less, or call reset.",
    "cpu": "Ended: out of CPU time. Only the user can raise the limit.",
    "output": "Ended: too much output. Send it to a file, and read parts of that.",
}


def clipped(data: bytes, room: int = ROOM) -> str:
    if len(data) <= room:
        return data.decode(errors="replace")
    return joined(data[: room // 2], len(data) - room, data[-room // 2 :])


def joined(head: bytes, cut: int, tail: bytes) -> str:
    return f"{clipped(head)}\n[... {cut:,} bytes cut ...]\n{clipped(tail)}"


def some(paths: list[str]) -> str:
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


def outcome(result: Result, first_line: str | None = None) -> str:
    lines = [first_line or verdict(result)]
    for name, data in (("stdout", result.stdout), ("stderr", result.stderr)):
        if data:
            lines += [f"[{name}]", clipped(data).rstrip("\n")]
    if result.truncated:
        lines.append("Output past the limit was dropped.")
    if result.denied_hosts:
        hosts = " ".join(place.removesuffix(":0") for place in result.denied_hosts[:5])
        lines.append(
            f"The network refused {hosts}. Only the user can allow more, with "
            f"`sfw-sandbox allow {result.id} HOST` in their own terminal."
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
