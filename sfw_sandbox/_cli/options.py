"""Options that several verbs share, so that each means the same everywhere."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from .._model.limits import LARGEST_POOL
from .._wire.messages import HIGHEST_PASSED

Function = TypeVar("Function", bound=Callable[..., Any])

# Options end at the command's first word.
TAKES_COMMAND = {"allow_interspersed_args": False}
# For completion only: the planner checks paths, with better messages.
PATH = click.Path(readable=False)


def _all_of(*options: Callable[[Any], Any] | None) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in filter(None, reversed(options)):
            function = option(function)
        return function

    return decorate


def _paths(*names: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, type=PATH, metavar=metavar, help=help)


def _value(*names: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, metavar=metavar, help=help)


def flag(*names: str, help: str) -> Callable[[Function], Function]:
    return click.option(*names, is_flag=True, help=help)


as_json = flag("--json", "as_json", help="Print JSON.")
captured_json = flag(
    "--json", "as_json", help="Capture the output, and print it with the verdict as JSON."
)
quiet = flag("-q", "--quiet", help="Drop notices and hints.")


def job(
    timeout: str = "20m", output: str = "none; 100m when kept"
) -> Callable[[Function], Function]:
    """What each command has of its own. The arguments describe the verb's defaults."""
    return _all_of(
        _value("-w", "--workdir", metavar="DIR", help="Start in this directory inside."),
        click.option(
            "-e",
            "--env",
            multiple=True,
            metavar="NAME[=VALUE]",
            help="Pass a variable, or set one. The command can read it.",
        ),
        _paths("--env-file", metavar="FILE", help="Read NAME=VALUE lines from a file."),
        _value("-t", "--timeout", metavar="DURATION", help=f"Wall time.  [default: {timeout}]"),
        _value(
            "--max-output", metavar="SIZE", help=f"stdout and stderr together.  [default: {output}]"
        ),
        click.option(
            "--on-max-output",
            type=click.Choice(["stop", "truncate"]),
            help="End the command there, or drop the rest and go on.  [default: stop]",
        ),
        _value("--stop-signal", metavar="NAME", help="Sent to every process at the timeout."),
        _value("--kill-after", metavar="DURATION", help="Time from the stop signal until KILL."),
    )


def complete_id(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from .. import ps

    return [entry.id for entry in ps() if entry.id.startswith(typed)]


def complete_profile(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from .._model import profiles

    return [name for name in profiles.names() if name.startswith(typed)]


profile = click.option(
    "--profile",
    metavar="NAME",
    shell_complete=complete_profile,
    help="Start from the options that `profile save` stored.",
)
warm = click.option(
    "--warm/--no-warm",
    default=None,
    help="Use a sandbox that the last run left booted, and leave one for 5 minutes.",
)
# What belongs to one sandbox alone, and so not to a pool.
_unshared = _all_of(
    click.option(
        "--cow/--no-cow",
        default=None,
        help="Let it write in the working directory, for diff and apply.",
    ),
    flag("--continue", "continue_", help="--cow, on top of the latest change set here."),
    click.option(
        "--from",
        "from_id",
        metavar="ID",
        shell_complete=complete_id,
        help="--cow, on top of this change set.",
    ),
    click.option(
        "--cache/--no-cache", default=None, help="Keep the sandbox's home for this project."
    ),
    _value("--cache-key", metavar="NAME", help="Keep the sandbox's home under this name."),
    click.option(
        "-p",
        "--publish",
        multiple=True,
        metavar="[[ADDRESS:]HOST_PORT:]PORT",
        help="Open a port inside on the host: on 127.0.0.1 unless told. Host port 0 picks one.",
    ),
)


def sandbox(
    memory: str = "3/4 of the host's", *, is_pooled: bool = False
) -> Callable[[Function], Function]:
    """What is fixed when a sandbox boots."""
    return _all_of(
        _paths("--ro", metavar="SRC[:DST]", help="Mount a path read-only."),
        _paths(
            "--rw",
            metavar="SRC[:DST]",
            help="Mount a path writable, or make one in the project: writes reach the host.",
        ),
        _paths(
            "--hide",
            metavar="PATH|GLOB",
            help="Make mounted files appear empty. Patterns are as in .gitignore.",
        ),
        _paths("--show", metavar="PATH|GLOB", help="Let the command read a secret, such as .env."),
        flag("--ignore-locks", help="Do not guard the databases and locks in writable mounts."),
        _paths("--tmpfs", metavar="PATH", help="Add a private, writable, empty directory."),
        click.option("--cwd/--no-cwd", default=None, help="Mount the working directory, or not."),
        flag("--repo", help="Mount the whole enclosing git repository, and start here."),
        None if is_pooled else _unshared,
        flag("--no-toolchains", help="Do not mount the installations on PATH."),
        click.option(
            "--allow-net",
            multiple=True,
            metavar="HOST[:PORT]",
            help="Reach this host, *.domain or * for any. What it can read, it can send there.",
        ),
        click.option(
            "--forward",
            multiple=True,
            metavar="PORT[:HOST:PORT]",
            help="Lead this port inside to the host's loopback, or to HOST.",
        ),
        click.option(
            "--network",
            type=click.Choice(["none", "host"]),
            help="With host, the command reaches all that you can, local services too.",
        ),
        _value(
            "--user", metavar="UID[:GID]", help="The ids inside.  [default: yours; 1000 for root]"
        ),
        flag("--trace", help="Report the paths refused, programs run and addresses dialled."),
        _value(
            "-m",
            "--total-memory-mib",
            metavar="SIZE",
            help=f"Memory of the whole sandbox, polled.  [default: {memory}]",
        ),
        _value(
            "--memory-mib",
            metavar="SIZE",
            help="Address space of each process.  [default: none, while -m holds]",
        ),
        _value("--stack-mib", metavar="SIZE", help="Stack size, up to 128.  [default: yours]"),
        _value("--tmp-mib", metavar="SIZE", help="Size of /tmp, and of any file.  [default: 2048]"),
        _value("--cpu-time", metavar="DURATION", help="CPU time of the whole sandbox, polled."),
        _value("--max-processes", metavar="N", help="Processes and threads.  [default: 1024]"),
        _value("--max-open-files", metavar="N", help="For each process.  [default: 4096]"),
    )


id_argument = click.argument("run_id", metavar="ID", shell_complete=complete_id)
optional_id = click.argument("run_id", metavar="[ID]", required=False, shell_complete=complete_id)
run_id = _value("--id", metavar="ID", help="Name it. Starting the same id again starts nothing.")
pass_fd = click.option(
    "--pass-fd",
    multiple=True,
    type=click.IntRange(0, HIGHEST_PASSED),
    metavar="N",
    help="Relay this descriptor. One that an argument names as /dev/fd/N needs no flag.",
)
clipboard = flag("--clipboard", help="Let the command set and read the terminal's clipboard.")
dry_run = flag("--dry-run", help="Show what would be exposed and why; run nothing.")
report = click.option("--report", type=PATH, metavar="FILE", help="Write the verdict as JSON.")
reporting = _all_of(
    report, flag("--stats", help="Print time, memory and output figures on stderr."), quiet
)
job_limits = _all_of(
    _value("-m", "--total-memory-mib", metavar="SIZE", help="Memory of this job's processes."),
    _value("--cpu-time", metavar="DURATION", help="CPU time of this job's processes."),
    _value("--memory-mib", metavar="SIZE", help="Address space of each, below the sandbox's."),
    _value("--stack-mib", metavar="SIZE", help="Stack size, up to 128."),
    _value("--max-processes", metavar="N", help="Below the sandbox's. Other jobs' count too."),
    _value("--max-open-files", metavar="N", help="For each process, below the sandbox's."),
)
mode = click.option(
    "--mode",
    type=click.Choice(["auto", "call", "script"]),
    default="auto",
    help="Call main, or run the file as a script. auto does both, and never runs main twice.",
)
preload = click.option(
    "--preload", multiple=True, metavar="MODULE", help="Import this before a Python job arrives."
)
snippet_rules = _all_of(
    _value("--compile-timeout", metavar="DURATION", help="For a compiler.  [default: 2m]"),
    _value("--max-artifacts", metavar="N", help="Refuse more.  [default: 20]"),
    _value("--max-artifact-size", metavar="SIZE", help="Refuse larger ones.  [default: 10m]"),
    _value(
        "--artifact-types",
        metavar="LIST",
        help="Accepted endings, or *.  [default: csv,html,jpeg,jpg,json,pdf,png,svg]",
    ),
)
selection = _all_of(
    click.option("--only", multiple=True, metavar="GLOB", help="Just these paths, and all below."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Not these, nor any below."),
)


def pooled(memory: str) -> Callable[[Function], Function]:
    """For the verbs that answer many jobs from a pool."""
    return _all_of(
        click.option(
            "-j",
            "--jobs",
            type=click.IntRange(1, LARGEST_POOL),
            metavar="N",
            help="At once.  [default: CPUs]",
        ),
        click.option(
            "--reuse",
            type=click.IntRange(1),
            default=1,
            metavar="N",
            help="Run up to N jobs in each sandbox. They must trust each other.",
        ),
        click.option("--python", default="python3", metavar="PROGRAM", help="For Python snippets."),
        click.option("--node", default="node", metavar="PROGRAM", help="For JavaScript snippets."),
        snippet_rules,
        mode,
        preload,
        profile,
        sandbox(memory, is_pooled=True),
        job(timeout="20m; 30s for code", output="100m; 1m for code"),
    )
