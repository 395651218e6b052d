"""The verbs of a long-lived sandbox: `create`, `exec`, `cp`, `allow` and `commit`."""

import os
from functools import partial
from typing import Any

import click

from ... import Foreground, Run, Sandbox, create, find_shell, start
from ..._config.checks import is_valid_id
from ..._config.config import config_from
from ..._config.errors import SandboxError, UnknownIdError
from ..._config.limits import parse_limit
from ..._config.options import JOB, Options
from .. import options, printing, tables
from ..jobs import in_background, in_foreground
from ..planview import show_plan
from ..profiled import with_profile


@click.command("create", cls=options.Grouped)
@options.run_id
@options.profile
@options.sandbox()
@options.named("idle_timeout", default="none")
@options.named("report")
@options.quiet
@options.named("dry_run")
@options.as_json
def create_command(**given: Any) -> int:
    """Boot a sandbox for many commands, and print its id.

    Use it with exec and cp, and destroy it with rm --force. Here --timeout is its lifetime; the
    directory, variables and output cap are the defaults for each exec.
    """
    chosen = with_profile(Options(**given, detach=True))
    return show_plan(chosen, None) if chosen.dry_run else in_background(chosen, create)


# The variables of the other limits are meant for the whole sandbox.
_VARIABLES = ("SFW_SANDBOX_TIMEOUT", "SFW_SANDBOX_MAX_OUTPUT", "SFW_SANDBOX_STACK_MIB")


@click.command(
    "exec",
    cls=options.Grouped,
    context_settings={**options.TAKES_COMMAND, "allow_extra_args": True},
)
@options.named("detach", "Run in the background, and print the job's id.")
@options.run_id
@options.of(JOB, timeout="20m; none with -d", max_output="the sandbox's")
@options.job_limits
@options.foreground
@options.captured_json
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="ID [--] CMD [ARG]...")
@click.pass_context
def exec_command(context: click.Context, /, words: tuple[str, ...], **given: Any) -> int:
    """Run a command in a long-lived sandbox.

    It has its own timeout, variables, directory, terminal and verdict, and several can run at
    once. A timeout ends all of its processes and no others. With -d it outlives this call, and
    status, logs, wait, kill and rm take its id.
    """
    if not words:
        raise SandboxError("no sandbox was named; write: sfw-sandbox exec ID -- CMD")
    # Options may follow the id too.
    later = exec_command.make_context("exec", list(words[1:]), parent=context.parent).params
    argv = list(later.pop("words"))
    if not argv:
        raise SandboxError("no command was given; write: sfw-sandbox exec ID -- CMD")
    for name, value in later.items():
        given[name] = given[name] + value if isinstance(value, tuple) else value or given[name]

    chosen = Options(**given)
    environ = {name: value for name, value in os.environ.items() if name in _VARIABLES}
    if chosen.detach:
        return in_background(chosen, partial(start, argv, sandbox=words[0]), environ)

    def work(foreground: Foreground) -> None:
        if chosen.id is not None:
            raise SandboxError("--id names a background job; add -d")
        foreground.exec(words[0], argv, config_from(chosen, environ))

    return in_foreground(chosen, work)


@click.command("allow")
@options.flag("--remove", help="Take these off the list, and cut their connections.")
@options.as_json
@options.optional_id
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
def allow_command(run_id: str | None, hosts: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """Change the allow-list of a running sandbox, and print it.

    Without ID, it takes this project's shell. A host is written as for --allow-net. This also
    works on a background run, and on a sandbox that began with no network.
    """
    if not (run_id and _is_known(run_id)) and (shell := find_shell()):
        run_id, hosts = shell, (*filter(None, [run_id]), *hosts)
    if not run_id or not is_valid_id(run_id) or not (hosts or _is_known(run_id)):
        raise UnknownIdError(
            "no shell is running here, and no known id was given; write: sfw-sandbox allow ID HOST"
        )
    allowed = Run(run_id).allow(*hosts, remove=remove)
    if as_json:
        printing.print_json({"id": run_id, "allow_net": allowed})
    else:
        print(*allowed, sep="\n", end="\n" * bool(allowed))


def _is_known(word: str) -> bool:
    try:
        return is_valid_id(word) and bool(Run(word).status())
    except UnknownIdError:
        return False


@click.command("commit")
@options.as_json
@click.argument("words", nargs=-1, metavar="[ID] NAME", shell_complete=options.complete_id)
def commit_command(words: tuple[str, ...], as_json: bool) -> None:
    """Save a running sandbox's root as an image, and print its id.

    The sandbox must have been started with --image. Without ID, it takes this project's shell.
    Mounts, the project among them, are not saved.
    """
    sandbox_id = words[0] if len(words) == 2 else find_shell() if len(words) == 1 else None
    if not sandbox_id:
        raise SandboxError("name a sandbox and the new image; write: sfw-sandbox commit ID NAME")
    image = Sandbox.connect(sandbox_id).commit(words[-1])
    if as_json:
        printing.print_json(image)
    else:
        for path in image["left_out"]:
            printing.say(
                f"{path} is a kept home, and so is not in the image; --no-cache keeps none"
            )
        print(image["id"])


def _split(side: str) -> tuple[str | None, str]:
    sandbox_id, colon, path = side.partition(":")
    return (sandbox_id, path or ".") if colon and is_valid_id(sandbox_id) else (None, side)


@click.command("cp")
@click.option("--max-size", default="1g", show_default=True, metavar="SIZE", help="Refuse more.")
@click.option("--max-files", default="100000", show_default=True, metavar="N", help="Refuse more.")
@options.as_json
@click.argument("source", type=options.PATH, metavar="SRC")
@click.argument("destination", type=options.PATH, metavar="DST")
def cp_command(source: str, destination: str, max_size: str, max_files: str, as_json: bool) -> None:
    """Copy files or directories into or out of a long-lived sandbox.

    One side is ID:PATH; write ./a:b for a local name with a colon. An existing directory is copied
    into, and DIR/. means its contents. Special files, and on the way out links that lead out of
    the copy, are left out and named.
    """
    (from_id, origin), (to_id, target) = _split(source), _split(destination)
    if (from_id is None) == (to_id is None):
        raise SandboxError("exactly one side must be ID:PATH, as in: sfw-sandbox cp a.txt ID:/tmp")
    max_bytes = parse_limit("bytes", max_size, "--max-size")
    max_count = parse_limit("count", max_files, "--max-files")
    files = Sandbox.connect(from_id or to_id or "").files
    copied = 0
    with tables.progress(in_bytes=True) as show:

        def progress(done: int, total: int | None) -> None:
            nonlocal copied
            copied = done
            show("Copying", done, total)

        copy = files.download if from_id else files.upload
        left_out = copy(origin, target, max_bytes=max_bytes, max_files=max_count, progress=progress)
    if as_json:
        printing.print_json({"bytes": copied, "left_out": left_out})
    else:
        printing.say_some("left out", left_out)
