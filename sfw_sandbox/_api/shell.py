"""A project's shell: one long-lived sandbox, which the first caller starts and the others join."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._config.caller import Caller
from .._config.config import Config, Mount, caller_for, checked_config, secrets_of
from .._config.errors import SandboxError, UnknownIdError
from .._config.limits import Limits
from .._config.options import EXCLUSIVE, SANDBOX, TABLE, WORKSPACE, in_scope
from .._config.types import Notifier, StrPath
from .._daemon import client
from .._daemon.attached import Attached, EndedError
from .._fs import environment, state, terminfo
from .._image.reader import Root
from .._job.commands import JobOptions
from .._job.sources import prepare
from .._store import resumes, shells
from .._store.records import Record
from .._store.registry import Registry
from .._sys import host, paths
from .._sys.forking import FileLock
from .._wire import layout

if TYPE_CHECKING:
    from .._runsc.plan import Plan
    from .status import Status

IDLE_SECONDS = 600.0
# These say only how it starts, so they mean nothing to one that runs.
_NOT_COMPARED = ("project", "repo", "continue_", "pull")


def join(config: Config, notify: Notifier) -> tuple[Record, Attached]:
    caller = caller_for(config)
    project = shells.project_of(caller)
    if record := shells.running(project):
        with suppress(EndedError, UnknownIdError):
            return record, _attach(record, config, caller)
    with FileLock(state.directory("resumes")) as lock:
        lock.acquire()
        if record := shells.running(project):
            with suppress(EndedError, UnknownIdError):
                return record, _attach(record, config, caller)
            client.wait(record, client.SAVING_PATIENCE)  # It is ending, and saving its work.
        record = _start(config, caller, notify)
    return record, Attached(record)


def _attach(record: Record, config: Config, caller: Caller) -> Attached:
    fields, wanted = record.read(), fixed_options(config, caller)
    had = {name: str(TABLE[name].default) for name in wanted} | fields["options"]
    other = [name for name, value in wanted.items() if had[name] != value]
    if "secrets" not in other and _tokens(config, caller) not in (None, had.get("tokens")):
        other.append("secrets")
    if fields.get("base") and config._given().get("continue_") is False:
        other.append("continue_")
    if other == ["allow_net"]:
        raise SandboxError(
            "this project's shell runs with other settings for --allow-net; leave that out to join "
            "it, and add a host with `sfw-sandbox allow HOST`"
        )
    if other:
        flags = ", ".join(f"--{TABLE[name].key}" for name in other)
        raise SandboxError(
            f"this project's shell runs with other settings for {flags}; leave those out to join "
            "it, or end it with `sfw-sandbox shell --stop`, which keeps its work, and start again"
        )
    return Attached(record)


def _tokens(config: Config, caller: Caller) -> str | None:
    """None if this caller has no values, as in a second terminal that only names the profile."""
    if not config.secrets:
        return None
    from .._net.secrets import fingerprint, value_of

    variables = {**caller.environ, **environment.asked_for(config, caller)[0]}
    try:
        values = {secret.name: value_of(secret, variables) for secret in secrets_of(config)}
    except SandboxError:
        return None
    return fingerprint(values, shells.project_of(caller))


def fixed_options(config: Config, caller: Caller) -> dict[str, Any]:
    """Those that were given and that a job cannot change, in a form that can be stored."""

    def plain(name: str, value: Any) -> Any:
        text = str(value)
        is_path = name in ("tmpfs", "ro", "rw") or (TABLE[name].is_path and "*" not in text)
        return os.path.normpath(caller.absolute(text)) if is_path else text

    given = config._given() | config.limits._given()
    for mount in config.mounts:
        assert isinstance(mount, Mount)
        place = f"{mount.source}:{mount.destination}" if mount.destination else mount.source
        given.setdefault("rw" if mount.writable else "ro", []).append(place)
    given |= {} if config.toolchains else {"no_toolchains": True}
    return {
        name: sorted({plain(name, item) for item in value})
        if option.is_list
        else plain(name, value)
        for option in (*in_scope(SANDBOX, WORKSPACE, EXCLUSIVE), TABLE["idle_timeout"])
        if (name := option.name) in given and name not in _NOT_COMPARED
        if (value := given[name]) != ()
    }


def settled(config: Config, caller: Caller) -> Config:
    """With a shell's own defaults, and without what is for the first job alone."""
    from .._store.homes import key_for

    given, project = config._given(), shells.project_of(caller)
    writable = [m for m in config.mounts if isinstance(m, Mount) and m.writable]
    sources = [
        os.path.realpath(caller.absolute(str(m.source))) for m in writable if not m.destination
    ]
    is_mounted = config.cwd is not False
    config = config.replace(
        repo=is_mounted and bool(caller.repository),
        cow=given.get("cow", is_mounted and not paths.within_any(project, sources)),
        idle_timeout=given.get("idle_timeout", IDLE_SECONDS),
        limits=config.limits.replace(timeout=None),
        workdir=None,
        pass_fds=(),
        continue_=False,
    )
    names_home = any(isinstance(m, Mount) and str(m.destination) == "~" for m in config.mounts)
    if given.get("cache", not names_home):
        # Not the home of one-off installs, whose scripts must not find an agent's login.
        config = config.replace(cache_key=f"{config.cache_key or key_for(caller)}.{shells.ROLE}")
    return config


def _start(given: Config, caller: Caller, notify: Notifier) -> Record:
    project, config = shells.project_of(caller), settled(given, caller)
    if config.cow and caller.is_broad(project):
        raise SandboxError(f"{project} holds too much to be a project; change to a project first")
    earlier = shells.all_of(project)
    if config.cow and not config.from_id and given._given().get("continue_", True):
        config = _on_unapplied_work(config, project, notify)
    plan = prepare(config, is_long_lived=True, is_supervised=True)
    options = fixed_options(config, caller) | fixed_options(given, caller) | {"project": project}
    options["tokens"] = _tokens(config, caller)
    record, connection = client.launch(
        plan,
        [],
        shells.id_prefix(project) + host.new_id()[:6],
        on_notice=notify,
        notes={"role": shells.ROLE, "options": options},
    )
    if connection:
        connection.close()
    if config.cow:
        resumes.note(shells.ROLE, project, record.id)
    for old in earlier:
        with suppress(SandboxError):
            if not old.holds_final_changes():
                Registry().delete(old, tombstone=False)
    return record


def _on_unapplied_work(config: Config, project: str, notify: Notifier) -> Config:
    from .resuming import go_on_from, unapplied_work

    if not (record := unapplied_work(shells.ROLE, project, or_latest=True)):
        return config
    return config.replace(from_id=go_on_from(record, project, notify)[0])


def job_options(source: Attached, config: Config) -> JobOptions:
    """A job gets the terminal, directory and time limit of whoever starts it."""
    caller, plan = caller_for(config), source.plan
    asked = plan.asked["variables"]
    passed = environment.passed(caller.environ, to_image=bool(plan.boot.image))
    env = {name: text for name, text in passed.items() if name not in ("PATH", *asked)}
    env["SHELL"] = plan.job.env.get("SHELL") or default_shell(plan, caller)
    found = terminfo.description(caller, searches_system=bool(plan.boot.image))
    if found and f"{layout.TERMINFO}/{found[0]}" not in plan.boot.root.generated:
        env["TERMINFO"] = "hex:" + found[1].hex()  # The root cannot be written any more.
    job = plan.job.replace(env={**plan.job.env, **env}).with_defaults(timeout=None)
    view = plan.boot.view()
    if view.shows(caller.cwd) or caller.cwd in view.mounts:
        job = job.replace(workdir=caller.cwd)
    source.plan = plan.replace(job=job)
    own = {k: v for k, v in config.limits._given().items() if TABLE[k].scope != SANDBOX}
    return source.options_from(config.replace(limits=Limits(**own)))


def default_shell(plan: Plan, caller: Caller) -> str:
    view = plan.boot.view()
    for path in filter(os.path.isabs, (caller.environ.get("SHELL", ""), "/bin/bash")):
        if plan.boot.image:
            with Root(plan.boot.image.path) as image:
                if image.lookup(path):
                    return path
        elif os.access(view.host_path(view.resolve(path)) or "", os.X_OK):
            return path
    return "/bin/sh"


def start_shell(config: Config | None = None, *, on_notice: Notifier | None = None) -> str:
    """The id of this project's shell, for `Sandbox.connect`. It is started if need be."""
    return join(checked_config(config), on_notice or client.log)[0].id


def find_shell(*, project: StrPath | None = None) -> str | None:
    """The id of this project's shell, if it runs."""
    record = shells.running(shells.project_of(caller_for(Config(project=project))))
    return record.id if record else None


def stop_shell(*, project: StrPath | None = None) -> Status | None:
    """End this project's shell, and keep its work. None if none runs."""
    from .._cow.standing import holds_work
    from .._daemon import ending
    from . import status

    if not (shell_id := find_shell(project=project)):
        return None
    ending.close(record := Registry().record(shell_id))
    final = status.of(record)
    # Once its commits are applied, git's logs of them are all that is left in the set.
    is_done = final.changes and not final.changes.get("incomplete") and not holds_work(record)
    return final.replace(changes=None) if is_done else final
