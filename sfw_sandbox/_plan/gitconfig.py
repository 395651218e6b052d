"""The git settings inside: ours, and those of the user's that hold no secret and run nothing."""

from __future__ import annotations

import os

from .._model.caller import Caller
from .._sys import host, paths
from . import cache
from .plan import identity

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
)
_PASSED = (
    *(f"{who}.{what}" for who in ("user", "author", "committer") for what in ("name", "email")),
    *("core.autocrlf", "core.eol", "core.safecrlf", "core.whitespace", "core.quotepath"),
    *("init.defaultbranch", "pull.rebase", "pull.ff", "merge.ff", "merge.conflictstyle"),
)
# Keys that name a file, with its default name in git's configuration directory.
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
# The user's own commands for this filter could be anything, so they only turn these on.
_LFS = (
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge{} -- %f"),
    ("filter.lfs.process", "git-lfs filter-process{}"),
)
_LARGEST_FILE = 256 * 1024
_PATIENCE = 5


class GitSettings:
    """files: what to generate inside. watched: the host's files that those were made from.

    unread: those that git could not read for us.

    With `may_copy`, the user's settings are added. It says whether a file may be shown inside.
    """

    def __init__(self, caller: Caller, may_copy: Callable[[str], bool] | None) -> None:
        self._caller = caller
        self._directory = caller.config_home + "/git"
        self.files: dict[str, str] = {}
        self.watched: list[str] = []
        self.unread: list[str] = []
        settings: dict[str, str] = dict(_OURS)
        if may_copy:
            entries = self._entries()
            settings |= _passed(entries) | self._copy_files(entries, may_copy)
        if self.unread:
            settings["filter.lfs.required"] = "true"  # They may have set that filter up.
        self.files["/etc/gitconfig"] = "".join(map(_format, settings, settings.values()))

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
        subject, stamp = self._caller.repository or "", [git, sources]
        files, identities, entries = cache.load("git", subject, stamp) or ([], None, [])
        if identities != _identities(files):
            identities = _identities(sources)
            answers = [self._ask(git, path) for path in present]
            if None in answers:  # A wrapper or a shim may need more variables than it gets.
                answers = [self._ask("/usr/bin/git", path) for path in present]
            self.unread = [p for p, answer in zip(present, answers, strict=True) if answer is None]
            every_entry = [entry for answer in answers for entry in answer or ()]
            included = self._included(every_entry)
            files, identities = sources + included, identities + _identities(included)
            entries = [entry for entry in every_entry if _is_wanted(entry[1])]
            if None not in answers:
                cache.store("git", subject, stamp, (files, identities, entries))
        self.watched = list(files)
        return list(entries)

    def _program(self) -> str | None:
        for directory in filter(os.path.isabs, self._caller.environ.get("PATH", "").split(":")):
            if os.access(path := directory + "/git", os.X_OK):
                real, links = paths.trace(path)
                if not self._caller.in_project(real, *links):
                    return path
        return None

    def _ask(self, git: str, path: str) -> list[Entry] | None:
        """This reads that file and executes nothing. The directory decides conditional includes."""
        import subprocess

        try:
            output = subprocess.check_output(
                [git, "config", "--file", path, "--includes", "--list", "--show-origin", "-z"],
                cwd=self._caller.repository or "/",
                env={"HOME": self._caller.home},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_PATIENCE,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        fields, entries = os.fsdecode(output).split("\0"), []
        for origin, setting in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = setting.partition("\n")
            entries.append((origin.removeprefix("file:"), key, value if has_value else "true"))
        return entries

    def _included(self, entries: list[Entry]) -> list[str]:
        """Every further file that git's answer depends on."""
        found = []
        for origin, key, value in entries:
            if key.startswith(("include.", "includeif.")):
                found.append(os.path.join(os.path.dirname(origin), self._expanded(value)))
            if key.startswith(("includeif.onbranch:", "includeif.hasconfig:")):
                found += [f"{self._caller.repository}/.git/{name}" for name in ("HEAD", "config")]
        return list(dict.fromkeys(found))


def _identities(files: list[str]) -> list[tuple[int, ...]]:
    return [identity(path, by_content=True) for path in files]


def _is_wanted(key: str) -> bool:
    is_filter = key.startswith("filter.") and key.endswith(".required")
    return is_filter or key in _PASSED or key in _FILES or key in dict(_LFS)


def _passed(entries: list[Entry]) -> dict[str, str]:
    """A required filter stays required without its commands, so git fails and stages nothing."""
    found = {key: value for _, key, value in entries if key not in _FILES}
    if commands := [found[key] for key, _ in _LFS if found.get(key)]:
        skip = " --skip" if any("--skip" in command for command in commands) else ""
        found |= {key: command.format(skip) for key, command in _LFS}
        found["filter.lfs.required"] = "true"
    return found


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _format(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, has_subsection, name = rest.rpartition(".")
    heading = f"{section} {_quoted(subsection)}" if has_subsection else section
    return f"[{heading}]\n\t{name} = {_quoted(value)}\n"
