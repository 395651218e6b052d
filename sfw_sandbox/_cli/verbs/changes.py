"""`sfw-sandbox diff` and `apply`."""

import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import click

from ... import Changes
from ..._api import serverstate
from ..._config.errors import ConflictError, SandboxError, printable
from ..._config.result import NOT_FOUND
from .. import options, printing, summaryview, tables

_COLOURS = {"added": "green", "deleted": "red", "changed": "yellow"}
_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
# Escaping a long line whole would take many times its size.
_PIECE = 1 << 16


def _changes(run_id: str | None, project: str | None) -> Changes:
    if run_id is None:  # An id has been followed already, as it was parsed.
        serverstate.follow(None, project)
    return Changes(run_id, project=project)


def _describe(item: dict[str, Any]) -> str:
    def side(node: dict[str, Any]) -> str:
        if node["type"] == "link":
            return f"link to {node['target']}"
        return f"{node['mode']} " + (
            f"{node['size']} B" if node["type"] == "file" else node["type"]
        )

    sides = " -> ".join(side(node) for node in (item["old"], item["new"]) if node)
    return sides + (" (protected)" if item["protected"] else "")


def _drawn(changes: Changes, facts: dict[str, Any], globs: dict[str, Any]) -> Iterator[str]:
    """Lines with their ends; a very long one comes in pieces."""
    items = {item["path"]: item for item in facts["changes"]}
    for path, lines in changes.patches(**globs, binary=False):
        # This line also covers what a patch cannot: directories, and all of a mode.
        heading = f"{items[path]['change']} {path}: {_describe(items[path])}"
        yield tables.paint(printable(heading), "bold") + "\n"
        in_hunk = False
        for line in lines:
            in_hunk = line.startswith(b"@@") or (in_hunk and not line.startswith(b"diff "))
            text = os.fsdecode(line[:-1]) if in_hunk else ""
            for start in range(0, len(text), _PIECE):
                piece = "\t".join(map(printable, text[start : start + _PIECE].split("\t")))
                end = "\n" if start + _PIECE >= len(text) else ""
                yield tables.paint(piece, _LINE_COLOURS.get(text[:1], "")) + end


def _summary_lines(summary: dict[str, Any]) -> list[str]:
    columns, rows = shutil.get_terminal_size() if os.isatty(1) else (200, 24)
    return summaryview.lines(summary, min(max(rows - 2, 18), 40), max(columns, 60))


def _show_on_terminal(changes: Changes, facts: dict[str, Any], globs: dict[str, Any]) -> None:
    drawn, rows = _drawn(changes, facts, globs), shutil.get_terminal_size().lines
    first = list(itertools.islice(drawn, rows))
    if len(first) < rows:
        sys.stdout.writelines(first)
        return
    summary = "\n".join([*_summary_lines(changes.summary(**globs)), "", ""])
    show(itertools.chain([summary], first, drawn))


def _commit_line(commit: dict[str, str]) -> str:
    return f"{commit['id'][:10]} on {commit['branch']}: {commit['subject']}"


def remark_on(facts: dict[str, Any]) -> None:
    """Say what the list of changes does not show by itself."""
    if facts["incomplete"]:
        printing.say(f"warning: the change set {facts['id']} is INCOMPLETE: {facts['incomplete']}")
    if facts["already_applied"]:
        printing.say(f"{facts['id']} was already applied")
    elif not (facts["count"] or facts["left_out"] or facts["incomplete"]):
        printing.say(f"{facts['id']} changed nothing; `sfw-sandbox ps` lists any earlier sets")


@click.command("diff")
@options.flag("--stat", help="List the changed paths only.")
@options.flag("--summary", help="Fit a screen: what could run later first, and bulk as counts.")
@options.selection
@options.named("project")
@options.as_json
@options.optional_id
def diff_command(
    run_id: str | None, project: str | None, stat: bool, summary: bool, as_json: bool, **globs: Any
) -> None:
    """Show what a --cow run changed.

    Without ID, it takes the running shell, or else the latest --cow run here. On a terminal it is
    coloured, with control characters escaped; a long one starts with the summary, in your PAGER.
    Piped, it is a patch for git apply. Commits are listed on stderr. Other changes to .git, and
    those to hidden paths, are only listed, by --stat and --json.
    """
    if stat and summary:
        raise SandboxError("--stat lists what --summary would fold; give only one of them")
    changes = _changes(run_id, project)
    facts = changes.summary(**globs) if summary else changes.to_dict(**globs)
    if as_json:
        printing.print_json(facts)
        changes.mark_reviewed(**globs)
        return
    unshown = [f"{item['path']}: {item['reason']}" for item in facts["left_out"]]
    if summary:
        print("\n".join(_summary_lines(facts)))
    elif stat:
        listed = [item for item in facts["changes"] if not item["history"]]
        rows = [
            [tables.Styled(item["change"], _COLOURS[item["change"]]), item["path"], _describe(item)]
            for item in listed
        ]
        tables.show(["CHANGE", "PATH", "DETAIL"], rows)
        counts = Counter(item["change"] for item in listed)
        print(", ".join(f"{counts[verb]} {verb}" for verb in ("added", "changed", "deleted")))
    else:
        if os.isatty(1):
            _show_on_terminal(changes, facts, globs)
        else:
            # With a buffer of its own, whatever PYTHONUNBUFFERED says.
            with open(1, "wb", 1 << 16, closefd=False) as stdout:
                for _, lines in changes.patches(**globs):
                    stdout.writelines(lines)
        if protected := sum(i["protected"] and not i["history"] for i in facts["changes"]):
            unshown.append(f"{protected} in .git or hidden paths: --stat lists them")
    changes.mark_reviewed(**globs)
    sys.stdout.flush()
    printing.say_some("commit", [_commit_line(commit) for commit in facts["commits"]])
    printing.say_some("apply will merge", [f"{p} with your edits" for p in facts["merged"]])
    printing.say_some("left out", unshown)
    remark_on(facts)


@click.command("apply")
@options.selection
@options.flag(
    "-f", "--force", help="Overwrite what changed on the host, or write an incomplete set."
)
@click.option("--digest", metavar="DIGEST", help="Apply only the set that diff --json gave this.")
@options.flag("--no-commits", help="Write the files, and leave git's branches as they are.")
@options.named("project")
@options.as_json
@options.optional_id
def apply_command(
    run_id: str | None,
    only: tuple[str, ...],
    exclude: tuple[str, ...],
    force: bool,
    digest: str | None,
    no_commits: bool,
    project: str | None,
    as_json: bool,
) -> None:
    """Write a --cow run's changes to the host.

    Without ID, it takes the running shell, or else the latest --cow run here. Edits are merged with
    your own, and the run's commits come to your branches. After a conflict nothing is written. An
    interrupted apply can be run again. Other changes to .git, and those to hidden paths, are left
    out unless --only spells them out.
    """
    changes = _changes(run_id, project)
    if digest is None and (os.isatty(0) or os.isatty(1)) and changes.changed_since_review:
        raise ConflictError(
            f"{changes.id} has changed since the last diff, so nothing was written; "
            f"see `sfw-sandbox diff {changes.id}` first"
        )
    outcome = changes.apply(
        only, force=force, digest=digest, exclude=exclude, commits=not no_commits
    )
    if as_json:
        printing.print_json(outcome)
        return
    if not outcome["applied"] or changes.incomplete:
        remark_on(changes.to_dict() | {"already_applied": outcome["already_applied"]})
    printing.say_some("merged", [f"{path} with your edits" for path in outcome["merged"]])
    printing.say_some("left out", [f"{i['path']}: {i['reason']}" for i in outcome["left_out"]])
    printing.say_some("warning:", [_dangling(**item) for item in outcome["dangling"]])
    count = len(outcome["applied"])
    print(
        f"Applied {count} {'change' if count == 1 else 'changes'} to {printable(changes.directory)}"
    )
    for branch, count in Counter(commit["branch"] for commit in outcome["commits"]).items():
        print(_brought(printable(branch), count))


def _dangling(path: str, target: str) -> str:
    return f"{path} points at {target}, which only the sandbox had; install that here too"


def _brought(branch: str, count: int) -> str:
    if re.fullmatch(r"sandbox/[^/]+/stash(-\d+)?", branch):
        return f"Brought a stash; take it with `git stash apply {branch}`"
    said = f"Brought {count} {'commit' if count == 1 else 'commits'} to {branch}"
    if not branch.startswith("sandbox/"):
        return said
    # Git merges only into clean files, and these may hold the same work already.
    return (
        f"{said}, since no branch of yours can simply move there; to merge it, `git add` any new "
        f"files that it brought, and run `git merge --autostash {shlex.quote(branch)}`"
    )


def show(pieces: Iterable[str]) -> None:
    """As git does it: PAGER is shell text, and an empty one turns paging off."""
    command = os.environ.get("PAGER", "command -v less >/dev/null && exec less || exec cat")
    if not command.strip():
        sys.stdout.writelines(pieces)
        return
    # Ctrl-C is the pager's own key.
    handler = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(
                command,
                shell=True,
                env={"LESS": "FRX", "LV": "-c", **os.environ},
                stdin=subprocess.PIPE,
                encoding=sys.stdout.encoding,
                errors="backslashreplace",
            ) as pager,
        ):
            assert pager.stdin
            pager.stdin.writelines(pieces)
    finally:
        signal.signal(signal.SIGINT, handler)
    if pager.wait() == NOT_FOUND:
        raise SandboxError(f"cannot start the pager {command}; correct PAGER, or set it to cat")
