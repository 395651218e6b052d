"""The flags and words that each instruction takes, before any variable is expanded."""

from __future__ import annotations

import re

from .._config.errors import SandboxError
from .dockerfile import Instruction, json_form, quoted, shell_words, split_first, words_of

DURATIONS = ("interval", "timeout", "start-period", "start-interval")
# Every instruction that we support, with the flags that we support.
FLAGS: dict[str, tuple[str, ...]] = {
    "FROM": ("platform",),
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link"),
    "HEALTHCHECK": (*DURATIONS, "retries"),
    **dict.fromkeys(("RUN", "CMD", "ENTRYPOINT", "SHELL", "ARG", "ENV", "WORKDIR", "USER"), ()),
    **dict.fromkeys(("LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL"), ()),
}
_WAYS_ROUND = {
    "mount": "drop it if it is for a cache, COPY what it binds, and give a secret with --secret",
    "network": "drop it, since the build's own flags decide the network",
    "exclude": "list those files in .dockerignore",
    "parents": "copy each directory to its place",
}
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,20}://|git@[\w.-]+:")


def check_keyword(instruction: Instruction) -> None:
    if instruction.keyword not in (*FLAGS, "ONBUILD"):
        raise SandboxError(
            f"{quoted(instruction.keyword)} is not an instruction; check its spelling, and "
            "whether the line before should be continued"
        )


def flags_of(instruction: Instruction) -> dict[str, str]:
    keyword, found = instruction.keyword, {}
    if keyword == "ONBUILD":
        raise SandboxError(
            "ONBUILD is not supported; put its instruction in the file that needs it"
        )
    for flag in instruction.flags:
        name, has_value, value = flag[2:].partition("=")
        if name not in FLAGS[keyword]:
            known = ", ".join(f"--{name}" for name in FLAGS[keyword])
            fix = _WAYS_ROUND.get(name) or (f"it takes only {known}" if known else "drop it")
            raise SandboxError(f"{keyword} --{quoted(name)} is not supported; {fix}")
        if name in found:
            raise SandboxError(f"--{name} is there twice; keep one")
        if name == "link" and has_value and value.lower() not in ("true", "false"):
            raise SandboxError(f"invalid {quoted(flag)}: write --link, or --link=false")
        if name != "link" and not has_value:
            raise SandboxError(f"--{name} has no value; write --{name}=VALUE")
        found[name] = value
    if not instruction.rest:
        raise SandboxError(f"{keyword} has nothing after it; complete the line, or remove it")
    return found


def pairs_of(instruction: Instruction, escape: str) -> list[tuple[str, str]]:
    """For ENV and LABEL, as NAME=VALUE... or in the older form, NAME VALUE."""
    words = words_of(instruction.rest, escape)
    if "=" not in words[0] and len(words) > 1:
        return [split_first(instruction.rest)]
    for word in words:
        if word.find("=") < 1:
            raise SandboxError(
                f"{quoted(word)} is not NAME=VALUE; write that, and quote a value with spaces"
            )
    return [word.partition("=")[::2] for word in words]


def list_of(instruction: Instruction) -> list[str]:
    """For COPY, ADD and VOLUME, where only the JSON form keeps a name with spaces together."""
    words = json_form(instruction.rest)
    if words is None:
        return shell_words(instruction.rest) if instruction.heredocs else instruction.rest.split()
    return words


def check_local(source: str) -> None:
    if _URL.match(source):
        raise SandboxError(
            "copying from a URL is not supported; download it in a RUN step with --allow-net, "
            "or put it in the context"
        )
