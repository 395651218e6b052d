"""The languages of snippets. To support another, add a row."""

import functools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from .._config.errors import SandboxError


class Language(NamedTuple):
    """In a command, `{file}` is the source, `{directory}` holds it, and `{entry}` is what to run.

    A language without a `run` command has a runner, which can call its `main`.
    """

    name: str
    aliases: tuple[str, ...]
    file: str
    run: str = ""
    compile: str = ""
    # For a language whose source decides them: the file's name, and the entry.
    names: Callable[[str], tuple[str, str]] | None = None
    # As if the commands were typed: with no directory for artifacts, and no variables of ours.
    is_plain: bool = False


def _java_names(source: str) -> tuple[str, str]:
    code = re.sub(r'//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|\'\\?.\'', "", source)
    public = entry = current = package = ""
    depth = 0
    words = r"[{}]|\b(public|package\s+[\w.]+|(?:class|enum|record|interface)\s+\w+|void\s+main\b)"
    is_public = False
    for found in re.finditer(words, code):
        word, name = found[0].split()[0], found[0].split()[-1]
        depth += {"{": 1, "}": -1}.get(word, 0)
        if word == "void" and depth == 1:
            entry = current if not entry or current in (public, "Main") else entry
        elif word == "package":
            package = name + "."
        elif name != word and not depth:
            current, public = name, name if is_public else public
        is_public = word == "public"
    return f"{public or 'Main'}.java", package + (entry or public or "Main")


_BINARY = "{directory}/main"
LANGUAGES = (
    Language("python", ("python3", "py"), "snippet.py"),
    Language("node", ("nodejs", "javascript", "js", "mjs", "cjs"), "snippet.js"),
    Language("bash", ("sh",), "snippet.sh", "bash {file}"),
    Language("c", (), "main.c", _BINARY, "cc -O2 -o main {file} -lm -pthread"),
    Language(
        "cpp",
        ("c++", "cc", "cxx"),
        "main.cpp",
        _BINARY,
        "c++ -O2 -std=gnu++20 -o main {file} -pthread",
    ),
    Language("go", ("golang",), "main.go", _BINARY, "go build -o main {file}"),
    Language("rust", ("rs",), "main.rs", _BINARY, "rustc -O --edition 2021 -o main {file}"),
    Language(
        "java",
        (),
        "Main.java",
        "java -ea -cp {directory} {entry}",
        "javac -encoding UTF-8 -d . {file}",
        _java_names,
    ),
)
NAMES = ", ".join(language.name for language in LANGUAGES)


def find(name: object) -> Language | None:
    spelled = name.lower() if isinstance(name, str) else None
    return next((each for each in LANGUAGES if spelled in (each.name, *each.aliases)), None)


def named(name: object) -> Language:
    """A server that stands in for another brings rows of its own."""
    if isinstance(name, Language):
        return name
    if not (language := find(name)):
        raise SandboxError(f"unknown language {str(name)[:50]!r}: use one of {NAMES}")
    return language


@functools.cache
def runner(name: str) -> str:
    with open(f"{os.path.dirname(__file__)}/runners/{name}.in", encoding="utf-8") as file:
        return file.read()
