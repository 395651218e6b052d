"""What each instruction means: a change to the image's configuration, or an action on its files."""

from __future__ import annotations

import posixpath
import re
import signal
from collections.abc import Mapping
from typing import Any

from .._config import units
from .._config.errors import SandboxError
from .._fs.environment import DEFAULT_PATH
from . import arguments, modes, wildcards
from .actions import Action, Copy, MakeDirectory, Run
from .dockerfile import Instruction, json_form, quoted, split_first, words_of
from .expansion import COST_OF_COMPILING, Expander
from .sources import checked_length

MOST_VARIABLES = 4096
MOST_VARIABLE_TEXT = 1 << 20
_SCRIPT = "/dev/shm/here-document"
_PORTS = re.compile(r"(?:.*:)?([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp|sctp))?")
_SIGNAL = re.compile(r"(?:SIG)?(?:RTM(?:IN|AX)(?:[-+][0-9]{1,2})?)|[1-9]|[1-5][0-9]|6[0-4]")
# Keeping one port or label takes about as long as comparing this many characters.
_COST_OF_ENTRY = 16


class Scope:
    """What all stages share. `given` are the build's arguments."""

    def __init__(self, escape: str, given: Mapping[str, str], predefined: dict[str, str]) -> None:
        self.escape, self.expander, self.given = escape, Expander(escape), given
        self.globals = {name: given.get(name, value) for name, value in predefined.items()}

    def declare(self, instruction: Instruction, variables: dict[str, str]) -> None:
        for word in words_of(instruction.rest, self.escape):
            name, has_default, default = word.partition("=")
            if _checked_name(name) in self.given:
                variables[name] = self.given[name]
            elif has_default:
                variables[name] = self.expander.word(default, variables)
            elif name in self.globals:
                variables[name] = self.globals[name]
        _check_size(variables)


class Evaluation:
    """One stage's `settings`, the "config" of its image, and its `variables`, with the ARGs.

    What is in `settings` is replaced and never changed, so that stages can share it.
    """

    def __init__(
        self, scope: Scope, settings: Mapping[str, Any], variables: Mapping[str, str] | None = None
    ) -> None:
        self._scope, self._has_own_command = scope, False
        self.settings = {name: value for name, value in settings.items() if value is not None}
        self.variables = dict(variables or {})
        if variables is None:
            self._set_env({"PATH": DEFAULT_PATH} | self._env())

    def apply(self, instruction: Instruction) -> Action | None:
        flags, rest = arguments.flags_of(instruction), instruction.rest
        match instruction.keyword:
            case "RUN":
                return self._run(instruction)
            case "COPY" | "ADD":
                return self._copy(instruction, flags)
            case "WORKDIR":
                self.settings["WorkingDir"] = path = self._absolute(self._needed(rest))
                return MakeDirectory(path, self.settings.get("User", ""))
            case "ARG":
                self._scope.declare(instruction, self.variables)
            case "ENV":
                self._set_env({_checked_name(k): v for k, v in self._pairs(instruction).items()})
            case "USER":
                self.settings["User"] = self._word(rest)
            case "SHELL":
                if not (shell := json_form(rest)):
                    raise SandboxError('SHELL takes the JSON form; write SHELL ["/bin/bash", "-c"]')
                self.settings["Shell"] = shell
            case "CMD":
                self.settings["Cmd"], self._has_own_command = self._argv(rest), True
            case "ENTRYPOINT":
                self.settings["Entrypoint"] = self._argv(rest)
                if not self._has_own_command:
                    self.settings.pop("Cmd", None)
            case "LABEL":
                self._add("Labels", self._pairs(instruction))
            case "EXPOSE":
                for text in " ".join(map(self._word, rest.split())).split():
                    self._add("ExposedPorts", {port: {} for port in _ports(text)})
            case "VOLUME":
                self._add("Volumes", {self._needed(w): {} for w in arguments.list_of(instruction)})
            case "STOPSIGNAL":
                self.settings["StopSignal"] = _checked_signal(self._word(rest))
            case "HEALTHCHECK":
                self.settings["Healthcheck"] = _health_check(rest, flags)
        return None

    def _word(self, text: str) -> str:
        return self._scope.expander.word(text, self.variables)

    def _needed(self, text: str) -> str:
        if not (word := self._word(text)):
            raise SandboxError(f"{quoted(text) or 'a path'} is empty; give it a value")
        return word

    def _pairs(self, instruction: Instruction) -> dict[str, str]:
        pairs = arguments.pairs_of(instruction, self._scope.escape)
        return {self._needed(name): self._word(value) for name, value in pairs}

    def _env(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self.settings.get("Env", ()))

    def _set_env(self, changes: dict[str, str]) -> None:
        self.variables |= changes
        _check_size(self.variables)
        self.settings["Env"] = list(map("=".join, (self._env() | changes).items()))

    def _add(self, name: str, entries: Mapping[str, object]) -> None:
        before = self.settings.get(name)
        self.settings[name] = (before if isinstance(before, dict) else {}) | dict(entries)
        self._scope.expander.charge(len(self.settings[name]) * _COST_OF_ENTRY)

    def _absolute(self, path: str) -> str:
        return checked_length(rooted(posixpath.join(self.settings.get("WorkingDir", ""), path)))

    def _argv(self, text: str) -> list[str]:
        words = json_form(text)
        return self._in_shell(text) if words is None else words

    def _in_shell(self, script: str) -> list[str]:
        return [*(self.settings.get("Shell") or ("/bin/sh", "-c")), script]

    def _run(self, instruction: Instruction) -> Run:
        documents, scripts = instruction.heredocs, {}
        if not documents:
            argv = self._argv(instruction.rest)
        elif instruction.rest != documents[0].word:
            bodies = [document.raw + document.name for document in documents]
            argv = self._in_shell("\n".join([instruction.rest, *bodies]))
        elif documents[0].body.startswith("#!"):
            argv, scripts = [_SCRIPT], {_SCRIPT: documents[0].body}
        else:
            argv = self._in_shell(documents[0].body)
        if not argv:
            raise SandboxError("RUN names no program; complete the line, or remove it")
        user = self.settings.get("User", "")
        return Run(argv, dict(self.variables), user, self._absolute(""), scripts)

    def _copy(self, instruction: Instruction, flags: dict[str, str]) -> Copy:
        written = {document.word: document for document in instruction.heredocs}
        *words, last = arguments.list_of(instruction) or [""]
        if not words or last in written:
            raise SandboxError(f"{instruction.keyword} lacks a destination; add one at the end")
        sources = [self._word(word) for word in words if word not in written]
        for source in sources:
            arguments.check_local(source)
            for name in filter(wildcards.has_wildcard, checked_length(source).split("/")):
                self._scope.expander.charge(len(name) * COST_OF_COMPILING)
                wildcards.for_name(wildcards.tokens_of(name))
        documents = {
            document.name: self._scope.expander.document(document.body, self.variables)
            if document.expands
            else document.body
            for document in instruction.heredocs
        }
        destination = self._word(last)
        slash = "/" * (destination.rpartition("/")[2] in ("", ".", ".."))
        return Copy(
            list(map(rooted, sources)),
            documents,
            self._absolute(destination) + slash,
            self._word(flags.get("chown", "")),
            modes.checked(self._word(flags.get("chmod", ""))),
            unpacks=instruction.keyword == "ADD",
        )


def rooted(path: str) -> str:
    """As a clean path from the root, which .. cannot leave."""
    return posixpath.normpath("/" + path.lstrip("/"))


def _checked_name(name: str) -> str:
    if not name or "=" in name:
        raise SandboxError(f"{quoted(name)!r} cannot name a variable; write NAME=VALUE")
    return name


def _check_size(variables: Mapping[str, str]) -> None:
    size = sum(map(len, variables)) + sum(map(len, variables.values()))
    if len(variables) > MOST_VARIABLES or size > MOST_VARIABLE_TEXT:
        raise SandboxError(
            f"there are over {MOST_VARIABLES} variables, or over {MOST_VARIABLE_TEXT >> 20} MiB "
            "in them; put some in a file"
        )


def _ports(text: str) -> list[str]:
    found = _PORTS.fullmatch(text.lower())
    numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
    if not (found and numbers and numbers[-1] <= 65535):
        raise SandboxError(f"{quoted(text)} is not a port; write one like 80, 53/udp or 90-99")
    return [f"{number}/{found[3] or 'tcp'}" for number in numbers]


def _checked_signal(text: str) -> str:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name not in signal.Signals.__members__ and not _SIGNAL.fullmatch(text.upper()):
        raise SandboxError(f"{quoted(text)} is not a signal; write one like SIGTERM or 15")
    return text


def _health_check(text: str, flags: dict[str, str]) -> dict[str, Any]:
    kind, command = split_first(text)
    if kind.upper() == "NONE" and not command:
        return {"Test": ["NONE"]}
    words = json_form(command)
    if kind.upper() != "CMD" or not command or words == []:
        raise SandboxError("HEALTHCHECK has no command; write CMD and one, or NONE")
    check: dict[str, Any] = {"Test": ["CMD", *words] if words else ["CMD-SHELL", command]}
    for name, spelled in flags.items():
        value, is_time = spelled.strip("'\""), name in arguments.DURATIONS
        try:
            number = (
                units.parse_duration(value, bare_seconds=False) * 1e9 if is_time else int(value)
            )
        except (ValueError, OverflowError):
            number = -1
        if not 0 <= number < 1 << 63:
            example = "30s" if is_time else "3"
            raise SandboxError(f"invalid --{name}={quoted(value)}: write one like {example}")
        check[name.title().replace("-", "")] = round(number)
    return check
