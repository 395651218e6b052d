"""The change set as a model reads it: its edits first, and build products as counts."""

import asyncio
import os
from collections import Counter
from typing import Any

from ... import Changes, SandboxError, aio
from ..._sys import paths
from . import wording

_MOST_LISTED, _MOST_FOLDS = 200, 20
_VERBS = ("changed", "added", "deleted")
_CHECK_IGNORE = ("git", "check-ignore", "--stdin", "-z")
_GAVE_UP = 128

Item = dict[str, Any]


async def show(box: aio.Sandbox, path: str | None) -> str:
    changes = await asyncio.to_thread(Changes, box.id)
    top = _in_project(path or ".", changes.directory)
    # `only` takes globs, and a name such as [id].tsx must mean itself.
    only = ["".join(f"[{c}]" if c in "*?[" else c for c in top)] if top else []
    try:
        facts = await asyncio.to_thread(changes.to_dict, only)
    except SandboxError:
        return "No changes at or below that path."
    if not (listed := [item for item in facts["changes"] if not item["history"]]):
        return "\n".join(_commits(facts) or ["No changes."])
    bulk = {fold["path"] for fold in (await asyncio.to_thread(changes.summary, only))["folded"]}
    edits, folds = await _sorted_out(box, changes.directory, listed, bulk, top)
    lines = [
        f"{len(listed):,} change(s). The user applies them: {wording.command('apply', box.id)}"
    ]
    if changes.incomplete:
        lines.append(f"The list is incomplete: {changes.incomplete}")
    lines += [f"{item['change']} {item['path']}" for item in edits[:_MOST_LISTED]]
    if len(edits) > _MOST_LISTED:
        lines.append(f"[{len(edits) - _MOST_LISTED:,} more; narrow it with path]")
    lines += _commits(facts)
    if folds:
        named = [f"{fold} ({count:,})" for fold, count in folds.most_common(_MOST_FOLDS)]
        more = f" and {len(folds) - _MOST_FOLDS:,} more" if len(folds) > _MOST_FOLDS else ""
        lines.append(f"Ignored by git or generated, and applied too: {', '.join(named)}{more}")
    patch = await asyncio.to_thread(_patch, changes, only, edits[:_MOST_LISTED])
    return "\n".join([*lines, "", patch]).rstrip("\n")


def _in_project(path: str, directory: str) -> str:
    """The home inside has the same path as the user's."""
    name = os.path.relpath(os.path.join(directory, os.path.expanduser(path)), directory)
    if paths.within(name, ".."):
        raise SandboxError(f"only changes in the project are kept; give a path in {directory}")
    return "" if name == "." else name


def _commits(facts: dict[str, Any]) -> list[str]:
    return [
        f"commit {commit['id'][:10]} on {commit['branch']}: {commit['subject']}"
        for commit in facts["commits"][:_MOST_FOLDS]
    ]


def _steps(path: str) -> list[str]:
    """The directories above a path, from the top, and then the path."""
    parts = path.split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


async def _sorted_out(
    box: aio.Sandbox, directory: str, listed: list[Item], bulk: set[str], top: str
) -> tuple[list[Item], Counter[str]]:
    """The edits in the order of their interest, and how many changes each fold holds."""
    folded = set(bulk)

    def unfolded() -> list[Item]:
        return [item for item in listed if folded.isdisjoint(_steps(item["path"]))]

    # Directories first, since git searches its whole index for each name.
    above = {step for item in unfolded() for step in _steps(item["path"])[:-1]}
    folded |= await _ignored(box, directory, [name + "/" for name in above])
    folded |= await _ignored(box, directory, [item["path"] for item in unfolded()])
    if top and not unfolded():
        folded.clear()  # What is folded has been asked for by name.
    folds = Counter(next(filter(folded.__contains__, _steps(item["path"])), "") for item in listed)
    del folds[""]
    edits = sorted(unfolded(), key=lambda i: (_VERBS.index(i["change"]), i["path"].count("/")))
    return edits, folds


async def _ignored(box: aio.Sandbox, directory: str, names: list[str]) -> set[str]:
    """By the sandbox's own git, which has the model's version of the rules."""
    # A name that starts with a colon would be one of git's patterns.
    asked = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
    # A path in a submodule makes git give up, unless it leaves its index out.
    for flags in ((), ("--no-index",)) if names else ():
        done = await box.run([*_CHECK_IGNORE, *flags], input=asked, workdir=directory, timeout=10)
        if done.exit_code != _GAVE_UP:
            found = done.stdout.split(b"\0")[:-1]
            return {os.path.normpath(os.fsdecode(name)) for name in found}
    return set()


def _patch(changes: Changes, only: list[str], edits: list[Item]) -> str:
    """Short patches get their room first, so that one long file cannot push the rest out."""
    room, wanted = 2 * wording.ROOM, {item["path"] for item in edits}
    patches: dict[str, bytearray] = {}
    for path, lines in changes.patches(only, binary=False):
        if path in wanted:
            patches[path] = patch = bytearray()
            while len(patch) <= room and (line := next(lines, None)):
                patch += line
    is_added = {item["path"]: item["change"] != "changed" for item in edits}
    left_out = []
    for path in sorted(patches, key=lambda path: (is_added[path], len(patches[path]))):
        patch = patches[path]
        if len(patch) <= room:
            room -= len(patch)
        elif len(patches) == 1:
            patch[room:] = b"\n[The rest of the patch was cut; use read_file.]"
        else:
            left_out.append(path)
            patch.clear()
    text = b"".join(patches.get(item["path"], b"") for item in edits).decode(errors="replace")
    if left_out:
        text += f"[No room for the patch of {wording.some(left_out)}; ask for each by path.]"
    return text
