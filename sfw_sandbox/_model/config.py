"""What the user asks of a sandbox."""

from __future__ import annotations

import os

from .._wire.messages import HIGHEST_PASSED, MOST_PASSED
from . import units
from .errors import SandboxError
from .limits import Limits, parse_limit
from .value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .types import Argv, StrPath, Variables

_LARGEST_ID = 2**32 - 2
_DEFAULTED_BY_CALLS = ("stop_signal", "kill_after", "on_max_output")


class Mount(Value):
    """A host file or directory to show inside, at its own path unless `destination` is given."""

    source: StrPath
    destination: StrPath | None = None
    writable: bool = False

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        given["source"] = path_text(given["source"], "mount source")
        if given.get("destination") is not None:
            given["destination"] = path_text(given["destination"], "mount destination")
        _require_booleans(given, "writable")
        return given


def parse_mount(text: str, *, writable: bool) -> Mount:
    """Read `SRC[:DST]`. Text that names an existing path as a whole is not split."""
    if ":" not in text or os.path.lexists(text):
        return Mount(text, None, writable)
    cuts = [index for index, char in enumerate(text) if char == ":"]
    cut = next((cut for cut in reversed(cuts) if os.path.lexists(text[:cut])), cuts[0])
    source, destination = text[:cut], text[cut + 1 :]
    if destination.rpartition(":")[2] in ("ro", "rw"):
        raise SandboxError(f"mount {text!r} ends in a mode; choose that with --ro or --rw instead")
    return Mount(source, destination, writable)


class Config(Value):
    """What a sandbox can see and use. The defaults are those of `sfw-sandbox run`.

    mounts: `Mount`s, or paths and "SRC:DST" strings, which are read-only.
    workdir: where commands start, as a path inside.
    cwd: whether the caller's directory is mounted. By default it is, except for snippets.
    hide: paths, or patterns as in `.gitignore`, that appear empty inside.
    env: a mapping, or a list of "NAME" (the caller's value) and "NAME=VALUE".
    env_files: files of NAME=VALUE lines; `env` overrides them.
    toolchains: whether the installations on the caller's PATH are mounted.
    network: "none", or "host" for all that the host can reach.
    allow_net: "HOST[:PORT]" patterns that can be reached through a proxy.
    cow: make the caller's directory writable, keeping the writes as a change set.
    stop_signal, kill_after: what a timeout sends first, and how long until KILL follows.
    user: the "UID[:GID]" inside. By default the caller's, or 1000:1000 for root.
    tmpfs: paths inside for more private, writable, empty directories.
    repo: mount the top of the enclosing git repository in place of the caller's directory.
    pass_fds: descriptors of this process that the command gets under the same numbers.
    trace: report the paths that were refused, the programs run and the addresses dialled.
    forward: "PORT[:HOST:PORT]" entries: ports inside that lead to the host's loopback, or to HOST.
    publish: "[[ADDRESS:]HOST_PORT:]PORT" entries: ports inside that the host can reach.
    cache, cache_key: keep the home directory between runs, for this project or under a key.
    continue_, from_id: `cow`, on top of the latest change set here or of the one with that id.
    on_max_output: "stop" ends a job at its output limit, and "truncate" drops the rest instead.
    show: paths or patterns of secrets that are shown as they are, and not kept out.
    ignore_locks: leave the databases and locked files in writable mounts unguarded.
    clipboard: let a command on a terminal set and read the clipboard.
    """

    mounts: Sequence[Mount | StrPath] = ()
    workdir: StrPath | None = None
    limits: Limits = Limits()
    cwd: bool | None = None
    hide: Sequence[StrPath] = ()
    env: Variables = ()
    env_files: Sequence[StrPath] = ()
    toolchains: bool = True
    network: str = "none"
    allow_net: Sequence[str] = ()
    cow: bool = False
    stop_signal: str | int = "TERM"
    kill_after: float = 2.0
    user: str | int | None = None
    tmpfs: Sequence[StrPath] = ()
    repo: bool = False
    pass_fds: Sequence[int] = ()
    trace: bool = False
    forward: Sequence[str | int] = ()
    publish: Sequence[str | int] = ()
    cache: bool = False
    cache_key: str | None = None
    continue_: bool = False
    from_id: str | None = None
    on_max_output: str = "stop"
    show: Sequence[StrPath] = ()
    ignore_locks: bool = False
    clipboard: bool = False

    def _compared(self) -> object:
        return self._asdict(), self._given().keys() & _DEFAULTED_BY_CALLS

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        for name in ("mounts", "hide", "show", "env_files", "allow_net", "tmpfs"):
            if name in given:
                given[name] = tuple(_as_item(name, item) for item in as_list(given[name], name))
        for name in ("forward", "publish"):
            if name in given:
                given[name] = tuple(map(str, as_list(given[name], name)))
        if given.get("workdir") is not None:
            given["workdir"] = path_text(given["workdir"], "working directory")
        if "env" in given:
            given["env"] = variable_list(given["env"])
        if "kill_after" in given:
            given["kill_after"] = parse_limit("delay", given["kill_after"], "--kill-after")
        if "pass_fds" in given:
            given["pass_fds"] = descriptor_numbers(given["pass_fds"])
        truncates(given.get("on_max_output", "stop"))
        if given.get("user") is not None:
            parse_user(given["user"])
        if "stop_signal" in given:
            signal_number(given["stop_signal"], "--stop-signal")
        if not isinstance(given.get("limits", self.limits), Limits):
            raise SandboxError("limits must be a Limits object, such as Limits(timeout=30)")
        _require_booleans(given, "toolchains", "cow", "repo", "trace", "cache", "continue_")
        _require_booleans(given, "ignore_locks", "clipboard")
        for name, what, implied in (("cache_key", "cache key", "cache"), ("from_id", "id", "cow")):
            if given.get(name) is not None:
                from .ids import check_id

                check_id(given[name], what)
                given[implied] = True
        if given.get("continue_"):
            given["cow"] = True
        if not isinstance(given.get("cwd"), bool | None):
            raise SandboxError("cwd says whether to mount the caller's directory; set workdir")
        if given.get("network", "none") not in ("none", "host"):
            raise SandboxError(f"invalid --network {given['network']!r}: use none or host")
        if given.get("network") == "host" and given.get("allow_net"):
            raise SandboxError("--network host would bypass --allow-net; give only one of them")
        if given.get("network") == "host" and (given.get("forward") or given.get("publish")):
            raise SandboxError("--network host shares all ports; drop --forward and --publish")
        for name in ("cow", "repo"):
            if given.get(name) and given.get("cwd") is False:
                raise SandboxError(f"--{name} needs the working directory; drop --no-cwd")
        return given

    @classmethod
    def from_profile(cls, name: str) -> Config:
        """The settings that `sfw-sandbox profile save` stored under this name."""
        from . import profiles

        return profiles.load(name).config({})

    def __repr__(self) -> str:
        shown = self._asdict() | {"env": [entry.partition("=")[0] for entry in self.env]}
        return f"Config({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


def descriptor_numbers(numbers: Any) -> tuple[int, ...]:
    """Without 0, 1 and 2, which every command gets."""
    for number in (numbers := as_list(numbers, "pass_fds")):
        if type(number) is not int or not 0 <= number <= HIGHEST_PASSED:
            raise SandboxError(
                f"invalid --pass-fd {number!r}: give a descriptor's number, up to {HIGHEST_PASSED}"
            )
    if len(passed := sorted(set(numbers) - {0, 1, 2})) > MOST_PASSED:
        raise SandboxError(f"at most {MOST_PASSED} descriptors can be passed; mount files instead")
    return tuple(passed)


def open_descriptors(config: Config) -> list[int]:
    """Checked before a boot, whose own descriptors could take a number that is free."""
    for number in config.pass_fds:
        if not os.path.lexists(f"/proc/self/fd/{number}"):
            raise not_open(number)
    return list(config.pass_fds)


def not_open(number: int) -> SandboxError:
    return SandboxError(f"--pass-fd {number} is not open; redirect it, as in {number}>file")


def parse_user(user: str | int) -> tuple[int, int]:
    """The user's id and the group's, which is the same number unless it is given."""
    uid, has_group, gid = str(user).partition(":")
    try:
        ids = units.parse_count(uid), units.parse_count(gid if has_group else uid)
    except ValueError:
        ids = (-1, -1)
    if not all(0 <= number <= _LARGEST_ID for number in ids):
        raise SandboxError(f"invalid --user {user!r}: write numbers, such as 1000 or 1000:100")
    return ids


def truncates(on_max_output: str) -> bool:
    if on_max_output not in ("stop", "truncate"):
        raise SandboxError(f"invalid --on-max-output {on_max_output!r}: use stop or truncate")
    return on_max_output == "truncate"


def job_choices(config: Config) -> dict[str, Any]:
    """What was chosen of how a job is limited and stopped."""
    chosen = {name: value for name, value in config._given().items() if name in _DEFAULTED_BY_CALLS}
    if "stop_signal" in chosen:
        chosen["stop_signal"] = signal_number(config.stop_signal, "--stop-signal")
    return chosen | config.limits._given()


def _require_booleans(given: dict[str, Any], *names: str) -> None:
    """Truthiness will not do: the text "false" would turn an option on."""
    for name in names:
        if not isinstance(given.get(name, False), bool):
            raise SandboxError(f"invalid {name} {given[name]!r}: give True or False")


def _as_item(field: str, item: Any) -> Mount | str:
    if field == "mounts" and isinstance(item, Mount):
        return item
    text = path_text(item, f"entry of {field}")
    return parse_mount(text, writable=False) if field == "mounts" else text


def as_list(items: Any, what: str) -> list[Any]:
    if isinstance(items, str | bytes | dict) or not hasattr(items, "__iter__"):
        raise SandboxError(f"{what} must be a list, such as [{items!r}]")
    return list(items)


def system_text(text: str | bytes | os.PathLike[str]) -> str:
    """Text that `os.fsencode` can take: in UTF-8, where this locale has no way to spell it."""
    try:
        return os.fsdecode(os.fsencode(text))
    except UnicodeEncodeError:
        pass
    try:
        return os.fsdecode(str(os.fspath(text)).encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise SandboxError(
            "an argument, path or variable holds a lone surrogate, which is not text; remove it"
        ) from None


def path_text(path: Any, what: str) -> str:
    text = system_text(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise SandboxError(f"invalid {what} {path!r}: give a non-empty path")
    return text


def variable_list(variables: Any) -> tuple[str, ...]:
    """Variables in the form of the `-e` flag, checked."""
    if hasattr(variables, "items"):
        for name, value in variables.items():
            if not isinstance(name, str | bytes) or "=" in os.fsdecode(name):
                raise SandboxError(f"invalid variable name {name!r}: give text without '='")
            if not isinstance(value, str | bytes | os.PathLike):
                raise SandboxError(f"the value of the variable {name!r} must be a string")
        variables = [f"{os.fsdecode(k)}={os.fsdecode(v)}" for k, v in variables.items()]
    entries = tuple(as_list(variables, "env"))
    for entry in entries:
        if not isinstance(entry, str) or not entry.partition("=")[0]:
            raise SandboxError("a variable has no name; write NAME or NAME=VALUE")
        if "\0" in entry:
            raise SandboxError(f"the variable {entry.partition('=')[0]!r} holds a NUL; remove it")
    return tuple(map(system_text, entries))


def signal_number(name: str | int, origin: str) -> int:
    try:
        return units.parse_signal(name)
    except ValueError as error:
        raise SandboxError(f"invalid {origin} {name!r}: {error}") from None


def checked_argv(argv: Argv) -> list[str]:
    words = as_list(argv, "the command")
    if not words:
        raise SandboxError("no command was given; name one, as in: sfw-sandbox run -- ls -l")
    if all(isinstance(word, str | bytes | os.PathLike) for word in words):
        words = list(map(system_text, words))
        if not any("\0" in word for word in words):
            return words
    raise SandboxError("each word of the command must be text without NUL; check the arguments")


def checked_config(config: Config | None) -> Config:
    if config is not None and not isinstance(config, Config):
        raise SandboxError("config must be a Config object, such as Config(limits=Limits(...))")
    return config or Config()


def input_bytes(data: str | bytes | None) -> bytes | None:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if data is not None and not isinstance(data, bytes | bytearray | memoryview):
        raise SandboxError("input must be bytes or str; read the file first")
    return data and bytes(data)
