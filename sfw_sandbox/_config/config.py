"""What the user asks of a sandbox."""

from __future__ import annotations

import os

from .._sys import paths, system
from . import checks
from .caller import Caller
from .errors import SandboxError
from .limits import Limits, from_flags, parse_limit
from .options import (
    COMMON,
    EXCLUSIVE,
    FILES,
    FOREGROUND,
    JOB,
    LIMITS,
    NETWORK,
    PROCESS,
    REPORTING,
    SANDBOX,
    TABLE,
    VERB,
    WORKSPACE,
    Options,
    setting,
)
from .value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from .types import StrPath, Variables

_DEFAULTED_BY_CALLS = ("stop_signal", "kill_after", "on_max_output")
_IMPLIED = {"cache_key": "cache", "from_id": "cow", "continue_": "cow"}


class Mount(Value):
    """A host file or directory to show inside, at its own path unless `destination` is given."""

    source: StrPath
    destination: StrPath | None = None
    writable: bool = False

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        given["source"] = checks.path_text(given["source"], "mount source")
        if given.get("destination") is not None:
            given["destination"] = checks.path_text(given["destination"], "mount destination")
        checks.boolean(given.get("writable", False), "writable")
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


def _as_mount(item: Any) -> Mount:
    if isinstance(item, Mount):
        return item
    return parse_mount(checks.path_text(item, "entry of mounts"), writable=False)


class Secret(Value):
    """A variable whose value stays outside, and goes only into requests to these `hosts`.

    Without a `value`, it has that of the caller's variable, or one from `env_files`.
    """

    name: str
    hosts: Sequence[str]
    value: str | None = None

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """The name is not quoted until it is known to be one: it may be a value, typed in error."""
        name, hosts = given["name"], given["hosts"]
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise SandboxError(
                "a secret needs a variable's name, and never its value; write --secret NAME@HOST"
            )
        hosts = hosts.split(",") if isinstance(hosts, str) else checks.text_list(hosts, "hosts")
        given["hosts"] = tuple(filter(None, map(str.strip, hosts)))
        if not given["hosts"]:
            raise SandboxError("a secret needs the host that it is for; write --secret NAME@HOST")
        if not isinstance(given.get("value"), str | None):
            raise SandboxError(f"the value of the secret {name} must be a string")
        return given

    def __str__(self) -> str:
        return f"{self.name}@{','.join(self.hosts)}"

    def __repr__(self) -> str:
        return f"Secret({self.name!r}, {list(self.hosts)!r})"


def _as_secret(item: Any) -> Secret:
    return item if isinstance(item, Secret) else Secret(*str(item).partition("@")[::2])


def _secret_list(items: Any, what: str) -> tuple[Secret, ...]:
    if isinstance(items, str | bytes | dict | Secret):  # The usual message would quote it.
        raise SandboxError(f"{what} must be a list, such as ['NAME@HOST']")
    return tuple(map(_as_secret, checks.as_list(items, what)))


class Config(Value):
    """What a sandbox can see and use. Each field means what its flag does in `sfw-sandbox run`.

    mounts: `Mount`s, or paths and "SRC:DST" strings, which are read-only.
    cwd: whether the caller's directory is mounted. By default it is, except for snippets.
    env: a mapping, or a list of "NAME" (the caller's value) and "NAME=VALUE".
    secrets: `Secret`s, or "NAME@HOST" strings.
    toolchains: whether the installations on the caller's PATH are mounted.
    pass_fds: descriptors of this process that the command gets under the same numbers.
    """

    # fmt: off
    mounts: Sequence[Mount | StrPath] = ()
    workdir: StrPath | None = setting(
        None, "-w --workdir DIR", JOB, FILES, "Start in this directory inside.", checks.path_text
    )
    limits: Limits = Limits()
    cwd: bool | None = setting(
        None, "--cwd/--no-cwd", SANDBOX, FILES, "Mount the working directory, or not."
    )
    hide: Sequence[StrPath] = setting(
        (), "--hide PATH|GLOB", SANDBOX, FILES,
        "Make mounted files appear empty. Patterns are as in .gitignore.",
        checks.path_list, is_path=True,
    )
    env: Variables = setting(
        (), "-e --env NAME[=VALUE]", JOB, COMMON,
        "Pass a variable, or all that match 'PREFIX_*', or set one. The command can read it.",
        checks.variable_list,
    )
    env_files: Sequence[StrPath] = setting(
        (), "--env-file FILE", JOB, PROCESS, "Read NAME=VALUE lines from a file.",
        checks.path_list, is_path=True,
    )
    toolchains: bool = True
    network: str = setting(
        "none", "--network", SANDBOX, NETWORK,
        "With host, the command reaches all that you can, local services too.",
        choices=("none", "host"),
    )
    allow_net: Sequence[str] = setting(
        (), "--allow-net HOST[:PORT]", SANDBOX, COMMON,
        "Reach this host, *.domain or * for any. What it can read, it can send there.",
        checks.path_list,
    )
    cow: bool = setting(
        False, "--cow/--no-cow", WORKSPACE, COMMON,
        "Let it write in the working directory, for diff and apply.",
    )
    stop_signal: str | int = setting(
        "TERM", "--stop-signal NAME", JOB, LIMITS, "Sent to every process at the timeout.",
        lambda name, flag: checks.signal_number(name, flag) and name,
    )
    kill_after: float = setting(
        2.0, "--kill-after DURATION", JOB, LIMITS, "Time from the stop signal until KILL.",
        lambda delay, flag: parse_limit("delay", delay, flag),
    )
    user: str | int | None = setting(
        None, "--user USER[:GROUP]", SANDBOX, PROCESS,
        "The ids inside. In an image, these can be names of the image's.",
        checks.user_text, shown_default="yours; 1000 for root; an image's own",
        job_help="In an image, run as this user.",
    )
    tmpfs: Sequence[StrPath] = setting(
        (), "--tmpfs PATH", SANDBOX, FILES, "Add a private, writable, empty directory.",
        checks.path_list, is_path=True,
    )
    repo: bool = setting(
        False, "--repo", SANDBOX, FILES, "Mount the whole enclosing git repository, and start here."
    )
    pass_fds: Sequence[int] = setting(
        (), "--pass-fd N", FOREGROUND, PROCESS,
        "Relay this descriptor. One that an argument names as /dev/fd/N needs no flag.",
        checks.descriptor_numbers, items=(int,),
    )
    trace: bool = setting(
        False, "--trace", SANDBOX, REPORTING,
        "Report the paths refused, programs run and addresses dialled.",
    )
    forward: Sequence[str | int] = setting(
        (), "--forward PORT[:HOST:PORT]", SANDBOX, NETWORK,
        "Lead this port inside to the host's loopback, or to HOST.",
        checks.text_list, items=(str, int),
    )
    publish: Sequence[str | int] = setting(
        (), "-p --publish [[ADDRESS:]HOST_PORT:]PORT", EXCLUSIVE, NETWORK,
        "Open a port inside on the host: on 127.0.0.1 unless told. Host port 0 picks one.",
        checks.text_list, items=(str, int),
    )
    cache: bool = setting(
        False, "--cache/--no-cache", EXCLUSIVE, FILES, "Keep the sandbox's home for this project."
    )
    cache_key: str | None = setting(
        None, "--cache-key NAME", EXCLUSIVE, FILES, "Keep the sandbox's home under this name.",
        checks.check_id,
    )
    continue_: bool = setting(
        False, "--continue/--no-continue", EXCLUSIVE, FILES,
        "--cow, on top of the latest change set here.",
    )
    from_id: str | None = setting(
        None, "--from ID", WORKSPACE, FILES, "--cow, on top of this change set.", checks.check_id
    )
    on_max_output: str = setting(
        "stop", "--on-max-output", JOB, LIMITS,
        "End the command there, or drop the rest and go on.",
        choices=("stop", "truncate"), shown_default="stop",
    )
    show: Sequence[StrPath] = setting(
        (), "--show PATH|GLOB", SANDBOX, FILES, "Let the command read a secret, such as .env.",
        checks.path_list, is_path=True,
    )
    ignore_locks: bool = setting(
        False, "--ignore-locks", SANDBOX, FILES,
        "Do not guard the databases and locks in writable mounts.",
    )
    clipboard: bool = setting(
        False, "--clipboard", FOREGROUND, PROCESS,
        "Let the command set and read the terminal's clipboard.",
    )
    project: StrPath | None = setting(
        None, "--project DIR", SANDBOX, FILES, "Act as if this were the working directory.",
        checks.path_text, is_path=True,
    )
    secrets: Sequence[Secret | str] = setting(
        (), "--secret NAME@HOST[:PORT][,...]", SANDBOX, NETWORK,
        "Let it use your variable NAME at these hosts, and see only a placeholder.", _secret_list,
    )
    index_credentials: bool = setting(
        False, "--index-credentials", SANDBOX, NETWORK,
        "Let it read from allowed package indexes with your logins, which stay outside.",
    )
    idle_timeout: float | None = setting(
        None, "--idle-timeout DURATION", VERB, LIMITS, "End it once nothing has run for this long.",
        lambda seconds, flag: parse_limit("timeout", seconds, flag),
    )
    image: str | None = setting(
        None, "--image NAME", SANDBOX, COMMON,
        "Use this image, with real root, in place of the host's system.", checks.path_text,
    )
    pull: str = setting(
        "missing", "--pull", SANDBOX, FILES, "When to ask the image's registry for it.",
        choices=("missing", "always", "never"), shown_default="missing",
    )
    entrypoint: str | None = setting(
        None, "--entrypoint PROGRAM", SANDBOX, PROCESS,
        "Replace the image's entry point. '' removes it.",
        lambda program, flag: program if program == "" else checks.path_text(program, flag),
    )
    # fmt: on

    def _compared(self) -> object:
        return self._asdict(), self._given().keys() & _DEFAULTED_BY_CALLS

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        given |= {name: TABLE[name].checked(given[name]) for name in given if name in TABLE}
        given |= {implied: True for name, implied in _IMPLIED.items() if given.get(name)}
        if "mounts" in given:
            given["mounts"] = tuple(map(_as_mount, checks.as_list(given["mounts"], "mounts")))
        checks.boolean(given.get("toolchains", True), "toolchains")
        if not isinstance(given.get("limits", self.limits), Limits):
            raise SandboxError("limits must be a Limits object, such as Limits(timeout=30)")
        for name in ("allow_net", "secrets", "index_credentials"):
            if given.get("network") == "host" and given.get(name):
                raise SandboxError(
                    f"--network host would bypass --{TABLE[name].key}; give only one of them"
                )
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

        return config_from(profiles.load(name, check_options), {})

    def _shown(self) -> dict[str, Any]:
        """The fields, with only the names of variables."""
        names = [entry.partition("=")[0] for entry in self.env]
        return self._asdict() | {"env": names, "secrets": list(map(str, self.secrets))}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in self._shown().items())})"


def secrets_of(config: Config) -> list[Secret]:
    return list(map(_as_secret, config.secrets))


def config_from(options: Options, environ: Mapping[str, str] = os.environ) -> Config:
    mounts = [parse_mount(text, writable=False) for text in options.ro]
    mounts += [parse_mount(text, writable=True) for text in options.rw]
    for number in options.pass_fds:
        if number > 2 and not system.is_inherited(number):
            raise _not_open(number)
    given = vars(options)
    for name, implied in _IMPLIED.items():
        if given.get(name) and given.get(implied) is False:
            raise SandboxError(f"--{TABLE[name].key} needs --{implied}; drop --no-{implied}")
    for name in (_as_secret(text).name for text in options.secrets):
        if any(entry.startswith(name + "=") for entry in options.env):
            raise SandboxError(
                f"-e puts the value of the secret {name} where other users can read it; export "
                "it, or use --env-file"
            )
    parts = {"toolchains": not options.no_toolchains, "limits": from_flags(given, environ)}
    return Config._from_fields(given, mounts=mounts, **parts)


def check_options(options: Options) -> None:
    """For a profile, whose descriptors need not be open yet."""
    config_from(options.replace(pass_fds=()), {}).replace(pass_fds=options.pass_fds)


def open_descriptors(config: Config) -> list[int]:
    """Checked before a boot, whose own descriptors could take a number that is free."""
    for number in config.pass_fds:
        if not os.path.lexists(f"/proc/self/fd/{number}"):
            raise _not_open(number)
    return list(config.pass_fds)


def _not_open(number: int) -> SandboxError:
    return SandboxError(f"--pass-fd {number} is not open; redirect it, as in {number}>file")


def job_choices(config: Config) -> dict[str, Any]:
    """What was chosen of how a job is limited and stopped."""
    chosen = {name: value for name, value in config._given().items() if name in _DEFAULTED_BY_CALLS}
    if "stop_signal" in chosen:
        chosen["stop_signal"] = checks.signal_number(config.stop_signal, "--stop-signal")
    return chosen | config.limits._given()


def caller_for(config: Config) -> Caller:
    if config.project is None:
        return Caller()
    directory = os.path.expanduser(config.project)
    if not os.path.isdir(directory):
        raise SandboxError(f"--project {config.project} is not a directory; check the path")
    here, (real, links) = Caller(), paths.trace(os.path.abspath(directory))
    if here.in_project(*links) and not here.in_project(real):
        raise SandboxError(
            f"--project {config.project} follows an untrusted link to {real}; if you mean that, "
            "name the target itself"
        )
    return Caller(real)


def checked_config(config: Config | None) -> Config:
    if config is not None and not isinstance(config, Config):
        raise SandboxError("config must be a Config object, such as Config(limits=Limits(...))")
    return config or Config()
