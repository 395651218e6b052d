"""The stages that a target needs, checked as far as that goes without their base images."""

from __future__ import annotations

from .._image.documents import ARCHITECTURES
import re
from collections.abc import Mapping

from .._config.errors import SandboxError
from .._config.value import Value
from . import arguments
from .dockerfile import Dockerfile, Instruction, located, quoted, words_of
from .evaluation import Evaluation, Scope

SCRATCH = "scratch"
# RUN gets these without an ARG, and they are no part of a step's key.
PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
PROXIES += [name.upper() for name in PROXIES]
_STAGE_NAME = re.compile(r"[a-z][a-z0-9_.-]*")
# The shell expands the rest, or nothing does.
_EXPANDED = (
    "COPY",
    "ADD",
    "ARG",
    "ENV",
    "LABEL",
    "WORKDIR",
    "USER",
    "EXPOSE",
    "VOLUME",
    "STOPSIGNAL",
)
_SAME_MACHINE = ARCHITECTURES | {"amd64/v1": "amd64", "arm64/v8": "arm64"}

# An earlier stage by its number, or an image by its name.
Origin = int | str


class Stage(Value):
    """`origins` has what each COPY --from names, by the instruction's place."""

    opening: Instruction
    base: Origin
    instructions: list[Instruction]
    origins: dict[str, Origin]

    def needs(self) -> dict[str, Origin]:
        return {self.opening.place: self.base} | self.origins


class Recipe:
    """`stages` are those to build, by number and in order. The last is the target."""

    def __init__(
        self, file: Dockerfile, given: Mapping[str, str], target: str | None, architecture: str
    ) -> None:
        self._file, self._architecture = file, architecture
        self._groups: list[list[Instruction]] = []
        self._names: list[str] = []
        preamble = self._split()
        last = self._target(target)
        predefined = _predefined(architecture) | {"TARGETSTAGE": self._names[last] or "default"}
        self.scope = Scope(file.escape, given, predefined)
        self.unused = sorted(given.keys() - {*predefined, *PROXIES, *self._declared()})
        for instruction in preamble:
            with located(instruction.place):
                arguments.flags_of(instruction)
                self.scope.declare(instruction, self.scope.globals)
        found: dict[int, Stage] = {}
        needed: set[Origin] = {last}
        for number in range(last, -1, -1):
            if number in needed:
                found[number] = self._stage(number)
                needed.update(found[number].needs().values())
        self.stages = dict(reversed(found.items()))

    def _split(self) -> list[Instruction]:
        """Returns the ARGs that come before any stage."""
        preamble = current = list[Instruction]()
        for instruction in self._file.instructions:
            with located(instruction.place):
                arguments.check_keyword(instruction)
                if instruction.keyword == "FROM":
                    self._names.append(_name_of(instruction))
                    self._groups.append(current := [])
                elif not self._groups and instruction.keyword != "ARG":
                    raise SandboxError(f"{instruction.keyword} is before any FROM; move it down")
            current.append(instruction)
        if not self._groups:
            raise SandboxError(f"{self._file.name} has no FROM; start it with one")
        return preamble

    def _declared(self) -> set[str]:
        return {
            word.partition("=")[0]
            for instruction in self._file.instructions
            if instruction.keyword == "ARG"
            for word in words_of(instruction.rest, self._file.escape)
        }

    def _named(self, name: str, before: int) -> int | None:
        numbers = (n for n in range(before - 1, -1, -1) if self._names[n] == name.lower())
        return next(numbers, None) if name else None

    def _target(self, target: str | None) -> int:
        number = self._named(target, len(self._names)) if target else len(self._names) - 1
        if number is None:
            known = quoted(", ".join(filter(None, self._names)))
            fix = f"choose from {known}" if known else "name one with FROM IMAGE AS NAME"
            raise SandboxError(f"{self._file.name} has no stage {quoted(target or '')}; {fix}")
        return number

    def _stage(self, number: int) -> Stage:
        opening, *instructions = self._groups[number]
        with located(opening.place):
            base = self._base(opening, number)
        origins, trial = {}, Evaluation(self.scope, {})
        for instruction in instructions:
            with located(instruction.place):
                flags = arguments.flags_of(instruction)
                if "from" in flags:
                    origins[instruction.place] = self._origin(flags["from"].strip("'\""), number)
                self._try_out(instruction, trial)
        return Stage(opening, base, instructions, origins)

    def _try_out(self, instruction: Instruction, trial: Evaluation) -> None:
        """A variable may come from the base image, so what has any can only be checked in part."""
        text = str(instruction) + "".join(doc.raw for doc in instruction.heredocs if doc.expands)
        if instruction.keyword not in _EXPANDED or "$" not in text:
            trial.apply(instruction)
            return
        self.scope.expander.check(instruction.rest)
        if instruction.keyword in ("ENV", "LABEL"):
            arguments.pairs_of(instruction, self._file.escape)
        elif instruction.keyword in ("COPY", "ADD"):
            for source in arguments.list_of(instruction)[:-1]:
                arguments.check_local(source.lstrip("'\""))

    def _base(self, opening: Instruction, number: int) -> Origin:
        words = (opening.rest.split()[0], arguments.flags_of(opening).get("platform", ""))
        name, platform = (self.scope.expander.word(word, self.scope.globals) for word in words)
        machine = platform.lower().removeprefix("linux/")
        if _SAME_MACHINE.get(machine, machine) not in ("", "linux", self._architecture):
            raise SandboxError(
                f"this machine is linux/{self._architecture}, and cannot build for "
                f"{quoted(platform)}; drop --platform"
            )
        if not name:
            raise SandboxError(
                f"{quoted(words[0])} is empty; give it a value with an ARG before the first FROM"
            )
        earlier = self._named(name, number)
        return name if earlier is None else earlier

    def _origin(self, name: str, number: int) -> Origin:
        if "$" in name or not name:
            raise SandboxError(
                "--from takes a name without variables; add a stage, as in FROM $IMAGE AS NAME"
            )
        is_number = name.isascii() and name.isdigit() and len(name) < 10
        earlier = int(name) if is_number else self._named(name, number)
        if earlier is None and name.lower() not in self._names:
            return name
        if earlier is None or earlier >= number:
            raise SandboxError(f"--from={quoted(name)} is not an earlier stage; move that one up")
        return earlier


def _name_of(opening: Instruction) -> str:
    words = opening.rest.lower().split()
    if len(words) == 1:
        return ""
    if len(words) != 3 or words[1] != "as":
        raise SandboxError("FROM takes one image; write FROM IMAGE, or FROM IMAGE AS NAME")
    if not _STAGE_NAME.fullmatch(words[2]):
        raise SandboxError(
            f"{quoted(words[2])} cannot name a stage; use a letter, then letters, digits and -_."
        )
    return words[2]


def _predefined(architecture: str) -> dict[str, str]:
    facts = {"PLATFORM": f"linux/{architecture}", "OS": "linux", "ARCH": architecture}
    facts |= {"VARIANT": "", "OSVERSION": ""}
    return {side + name: value for side in ("BUILD", "TARGET") for name, value in facts.items()}
