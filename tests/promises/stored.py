"""Saving what a release stored and said, and putting it back for today's code to read."""

import json
import os
import re
import stat
from pathlib import Path

from harness import tree

RELEASE = Path(__file__).parent / "release-0.1.0"
# Stands for the home directory, which holds the projects.
HOME = "@HOME@"


def load(name, home=HOME):
    return json.loads((RELEASE / name).read_text().replace(HOME, str(home)))


def listing(folder):
    """A tree as JSON: "MODE CONTENT" for a file, "MODE/" for a directory, "-> TARGET" for a link.

    As in the product's own JSON, bytes that are not UTF-8 are lone surrogates.
    """
    found = {}
    for name, (mode, content) in tree(folder).items():
        if mode == "link":
            found[name] = f"-> {content}"
        elif content is False:
            found[name] = f"{mode:o}/"
        else:
            found[name] = f"{mode:o} {content.decode(errors='surrogateescape')}"
    return found


def build(folder, entries):
    """The reverse of `listing`."""
    folder.mkdir()
    for name, entry in entries.items():
        path = folder / name
        mode, _, content = entry.partition(" ")
        if mode == "->":
            path.symlink_to(content)
            continue
        if mode.endswith("/"):
            path.mkdir()
        else:
            path.write_bytes(content.encode(errors="surrogateescape"))
        path.chmod(int(mode.rstrip("/"), 8))


def restore(sfw):
    """Give `sfw` the release's state directory, and its projects as they were before `apply`."""
    for name, entries in load("projects.json").items():
        build(sfw.home / name, entries)
    sfw.state.mkdir(0o700)
    for source in sorted((RELEASE / "state").rglob("*")):
        path = sfw.state / source.relative_to(RELEASE / "state")
        if source.is_dir():
            path.mkdir(0o700)
        else:
            path.write_bytes(source.read_bytes().replace(HOME.encode(), bytes(sfw.home)))
            path.chmod(0o600)
    # Files of which only the size matters: dead sockets, reserves, and a blob of zeros.
    for name, size in load("leftovers.json").items():
        if name.endswith("/socket"):
            os.mknod(sfw.state / name, stat.S_IFSOCK | 0o700)
        else:
            (sfw.state / name).parent.mkdir(0o700, exist_ok=True)
            (sfw.state / name).write_bytes((b" " if name.endswith("/reserve") else b"\0") * size)


def differences(released, today, where=""):
    """Where `today` lacks a field of `released` or has another value. New fields are allowed."""
    if isinstance(released, dict) and isinstance(today, dict):
        for name, value in released.items():
            if name in today:
                yield from differences(value, today[name], f"{where}.{name}")
            else:
                yield f"{where}.{name} is gone"
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, pair in enumerate(zip(released, today, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif released != today:
        yield f"{where} was {released!r}, and is {today!r}"


def answer(sfw, command, **options):
    """What a script would get from a command. The wording of the launcher's errors may change."""
    done = sfw(*command.split(), **options)
    if command.startswith("logs") and "--json" not in command:
        return {"exit_code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    if "--json" not in command:
        return {"exit_code": done.returncode, "lines": re.findall(r".*\n|.+", done.stdout)}
    printed = json.loads(done.stdout)
    if "error" in printed:
        del printed["message"]
    return {"exit_code": done.returncode, "json": printed}
