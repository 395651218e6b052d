"""Saving what a release stored and said, and putting it back for today's code to read."""

import hashlib
import json
import os
import re
import stat
from pathlib import Path

from harness import tree

# By commit, since both called themselves 0.1.0.
RELEASES = ("64819b1", "d95dbce")
# Stands for the home directory, which holds the projects.
HOME = "@HOME@"
PROFILE = (
    "--cow --no-cache --no-toolchains --ro /usr/share:/data --tmpfs /scratch --hide a -e NAME "
    "--allow-net example.com --forward 5432 -p 0:80 -t 90s -m 1g --stack-mib 4 --user 7 --trace "
    "--on-max-output truncate --pass-fd 5 --warm --preload json --max-artifacts 3 --stats -q"
)


def fixtures(release):
    return Path(__file__).parent / f"release-{release}"


def load(release, name, home=HOME):
    return json.loads((fixtures(release) / name).read_text().replace(HOME, str(home)))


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


def restore(sfw, release):
    """Give `sfw` the release's state directory, and its projects as they were before `apply`."""
    for name, entries in load(release, "projects.json").items():
        build(sfw.home / name, entries)
    for part, top in (("state", sfw.state), ("home", sfw.home)):
        for source in filter(Path.is_file, (fixtures(release) / part).rglob("*")):
            path = top / source.relative_to(fixtures(release) / part)
            content = source.read_bytes().replace(HOME.encode(), bytes(sfw.home))
            if path.parent.name == "unchanged":  # It is named after its directory.
                directory = json.loads(content)["directory"]
                path = path.with_name(hashlib.sha256(directory.encode()).hexdigest())
            if path.name == "changes.json":
                content = _with_present_inodes(content)
            for parent in reversed(path.parents):
                parent.mkdir(0o700, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o600)
    # Files of which only the size matters: dead sockets, reserves, and a blob of zeros.
    for name, size in load(release, "leftovers.json").items():
        if name.endswith("/socket"):
            os.mknod(sfw.state / name, stat.S_IFSOCK | 0o700)
        else:
            (sfw.state / name).parent.mkdir(0o700, exist_ok=True)
            (sfw.state / name).write_bytes((b" " if name.endswith("/reserve") else b"\0") * size)


def _with_present_inodes(listing):
    """A set knows the host's directories by their inodes, which a copy of the project has not."""
    fields = json.loads(listing)
    for change in fields["changes"]:
        if (old := change["old"]) and old["type"] == "folder" and old.get("stamp"):
            inode = os.stat(f"{fields['directory']}/{change['path']}").st_ino
            listing = listing.replace(
                b'"stamp": "%s"' % old["stamp"].encode(), b'"stamp": "%d"' % inode
            )
    return listing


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
    elif released != today and (released, today) != ("folder", "directory"):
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
