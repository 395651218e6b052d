"""The git settings inside: ours, and those of the user's that hold no secret and run nothing."""

from __future__ import annotations

import os

from .._config.caller import Caller
from .._sys import host, paths
from .._sys.host import identity
from . import cache
from .git import directories_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # The file that a setting is in, its key and its value.
    Entry = tuple[str, str, str]

_OURS = (
    # Git distrusts another user's repository in case it runs code; here that is the point.
    ("safe.directory", "*"),
    # Inode numbers and owners differ from the host's, which would make every file look changed.
    ("core.checkstat", "minimal"),
    # Under --cow, that would change every branch, and none would follow the host any more.
    ("gc.packrefs", "false"),
)
# Keys that name a file, with its default name in git's configuration directory.
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
# The user's own commands for this filter could be anything, so they only turn these on.
_LFS = (
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge{} -- %f"),
    ("filter.lfs.process", "git-lfs filter-process{}"),
)
_LFS_REQUIRED = ("filter.lfs.required", "true")
_LARGEST_FILE = 256 * 1024
_PATIENCE = 5


class GitSettings:
    """files: what to generate inside. watched: the host's files that those were made from.

    unread: those that git could not read for us. left_out: the keys that do not apply inside.

    With `may_copy`, the user's settings are added. It says whether a file may be shown inside.
    """

    def __init__(self, caller: Caller, may_copy: Callable[[str], bool] | None) -> None:
        self._caller = caller
        self._directory = caller.config_home + "/git"
        self.files: dict[str, str] = {}
        self.watched: list[str] = []
        self.unread: list[str] = []
        self.left_out: list[str] = []
        # A list, since some keys have several values.
        settings = list(_OURS)
        if may_copy:
            entries = self._entries()
            settings += [*_passed(entries), *self._copy_files(entries, may_copy).items()]
        if self.unread:
            settings.append(_LFS_REQUIRED)  # They may have set that filter up.
        self.files["/etc/gitconfig"] = "".join(format_setting(*setting) for setting in settings)

    def _copy_files(self, entries: list[Entry], may_copy: Callable[[str], bool]) -> dict[str, str]:
        settings = {}
        for key, name in _FILES.items():
            # A setting that the project could have written must not choose what is read.
            named = [value for origin, k, value in entries if k == key and may_copy(origin)]
            path = self._expanded(named[-1]) if named else f"{self._directory}/{name}"
            if os.path.isabs(path):
                self.watched.append(path)
                if (text := host.read_text(path, _LARGEST_FILE)) and may_copy(path):
                    settings[key] = f"/etc/git/{name}"
                    self.files[settings[key]] = text
        return settings

    def _expanded(self, path: str) -> str:
        return self._caller.home + path[1:] if paths.within(path, "~") else path

    def _sources(self) -> list[str]:
        """The system's file and the user's, in git's order."""
        environ = self._caller.environ
        skips_system = environ.get("GIT_CONFIG_NOSYSTEM", "").lower() in ("1", "true", "yes", "on")
        system = [] if skips_system else [environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")]
        own = [self._directory + "/config", self._caller.home + "/.gitconfig"]
        if "GIT_CONFIG_GLOBAL" in environ:
            own = [environ["GIT_CONFIG_GLOBAL"]]
        return list(filter(os.path.isabs, system + own))

    def _entries(self) -> list[Entry]:
        """Git's own answer, remembered until one of the files that it read changes."""
        sources = self.watched = self._sources()
        present, git = list(filter(os.path.isfile, sources)), self._program()
        if not present or not git:
            return []
        # A new release may pass other settings.
        subject, stamp = self._caller.repository or "", [git, sources, _identities([__file__])]
        files, identities, entries, left_out = cache.load("git", subject, stamp) or ([], 0, [], [])
        if identities != _identities(files):
            identities = _identities(sources)
            answers = [self._ask(git, path) for path in present]
            if None in answers:  # A wrapper or a shim may need more variables than it gets.
                answers = [self._ask("/usr/bin/git", path) for path in present]
            self.unread = [p for p, answer in zip(present, answers, strict=True) if answer is None]
            every_entry = [entry for answer in answers for entry in answer or ()]
            included = self._included(every_entry)
            files, identities = sources + included, identities + _identities(included)
            entries, left_out = _sorted_out(every_entry)
            if None not in answers:
                cache.store("git", subject, stamp, (files, identities, entries, left_out))
        self.watched, self.left_out = list(files), list(left_out)
        return list(entries)

    def _program(self) -> str | None:
        for directory in filter(os.path.isabs, self._caller.environ.get("PATH", "").split(":")):
            path = directory + "/git"
            if os.access(path, os.X_OK) and not self._caller.passes_through_project(path):
                return path
        return None

    def _ask(self, program: str, path: str) -> list[Entry] | None:
        """This reads that file and executes nothing. The directory decides conditional includes."""
        rows = self._list(program, ["--file", path], {}, 2)
        if rows and any(row[1].startswith("includeif.hasconfig:") for row in rows):
            # Git knows the repository's remotes only if it reads that file as the global one.
            variables = {"GIT_CONFIG_GLOBAL": path, "GIT_CONFIG_NOSYSTEM": "1"}
            scoped = self._list(program, ["--show-scope"], variables, 3)
            rows = scoped and [row[1:] for row in scoped if row[0] == "global"]
        if rows is None:
            return None
        entries = []
        for origin, setting in rows:
            key, has_value, value = setting.partition("\n")
            entries.append((origin.removeprefix("file:"), key, value if has_value else "true"))
        return entries

    def _list(
        self, program: str, flags: list[str], variables: dict[str, str], width: int
    ) -> list[list[str]] | None:
        import subprocess

        try:
            output = subprocess.check_output(
                [program, "config", *flags, "--includes", "--list", "--show-origin", "-z"],
                cwd=self._caller.repository or "/",
                env={"HOME": self._caller.home, **variables},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_PATIENCE,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        fields = os.fsdecode(output).split("\0")
        return [fields[start : start + width] for start in range(0, len(fields) - width, width)]

    def _included(self, entries: list[Entry]) -> list[str]:
        """Every further file that git's answer depends on."""
        found = []
        for origin, key, value in entries:
            if key.startswith(("include.", "includeif.")):
                found.append(os.path.join(os.path.dirname(origin), self._expanded(value)))
            if key.startswith(("includeif.onbranch:", "includeif.hasconfig:")):
                directories = directories_of(f"{self._caller.repository or ''}/.git")[0]
                found += [f"{top}/{name}" for top in directories for name in ("HEAD", "config")]
        return list(dict.fromkeys(found))


def _identities(files: list[str]) -> list[tuple[int, ...]]:
    return [identity(path, by_content=True) for path in files]


def _sorted_out(entries: list[Entry]) -> tuple[list[Entry], list[str]]:
    """Those that count inside, and the names of the others."""
    from . import toolkeys

    kept, left_out = [], []
    for origin, key, value in entries:
        if key in _FILES or key in dict(_LFS) or toolkeys.passes("git", key, value):
            kept.append((origin, key, value))
        elif not toolkeys.is_idle("git", key):
            left_out.append(toolkeys.label(key))
    return kept, list(dict.fromkeys(left_out))


def _passed(entries: list[Entry]) -> list[tuple[str, str]]:
    """A required filter stays required without its commands, so git fails and stages nothing."""
    lfs = {key: value for _, key, value in entries if key in dict(_LFS)}
    found = [(key, value) for _, key, value in entries if key not in _FILES and key not in lfs]
    if commands := list(filter(None, lfs.values())):
        skip = " --skip" if any("--skip" in command for command in commands) else ""
        found += [(key, command.format(skip)) for key, command in _LFS]
        found.append(_LFS_REQUIRED)
    return found


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def format_setting(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, has_subsection, name = rest.rpartition(".")
    heading = f"{section} {_quoted(subsection)}" if has_subsection else section
    return f"[{heading}]\n\t{name} = {_quoted(value)}\n"
