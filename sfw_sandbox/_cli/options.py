"""click's options, made from the table, and `--help` in groups."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from .._config import config  # noqa: F401 (It fills the table.)
from .._config.limits import LARGEST_POOL
from .._config.options import (
    CODE,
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
    SNIPPET,
    TABLE,
    WORKSPACE,
    in_scope,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# Options end at the command's first word.
TAKES_COMMAND = {"allow_interspersed_args": False}
# For completion only: the planner checks paths, with better messages.
PATH = click.Path(readable=False)


def complete_id(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from .. import ps

    return [entry.id for entry in ps() if entry.id.startswith(typed)]


def _find_id(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
    from .._api import serverstate

    if given:
        serverstate.follow(given if isinstance(given, str) else given[0])
    return given


def complete_profile(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from .._config import profiles

    return [name for name in profiles.names() if name.startswith(typed)]


def _all_of(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def named(name: str, help: str = "", default: str = "") -> Callable[[Function], Function]:
    """One option of the table, with this verb's own words for it or for its default."""
    option = TABLE[name]
    default = default or ("" if help else option.shown_default)
    facts: dict[str, Any] = {"multiple": option.is_list, "metavar": option.placeholder or None}
    if option.is_boolean:
        facts = {"is_flag": True, "default": option.unset}
    elif option.choices:
        facts["type"] = click.Choice(option.choices)
    else:
        facts["type"] = PATH if option.is_path else option.items[0]
        facts["shell_complete"] = {"from_id": complete_id, "profile": complete_profile}.get(name)
    help = (help or option.help) + (f"  [default: {default}]" if default else "")
    return click.option(*option.flags, name, help=help, **facts)


def of(*scopes: str, **defaults: str) -> Callable[[Function], Function]:
    """`defaults` describe those that are this verb's own."""
    names = [option.name for option in in_scope(*scopes)]
    return _all_of(*(named(name, default=defaults.get(name, "")) for name in names))


def sandbox(**defaults: str) -> Callable[[Function], Function]:
    """For a verb that boots one sandbox."""
    return of(SANDBOX, WORKSPACE, EXCLUSIVE, JOB, **defaults)


def flag(*names: str, help: str) -> Callable[[Function], Function]:
    return click.option(*names, is_flag=True, help=help)


as_json, quiet, profile, run_id = named("as_json"), named("quiet"), named("profile"), named("id")
captured_json = named("as_json", "Capture the output, and print it with the verdict as JSON.")
foreground = _all_of(of(FOREGROUND), named("report"), named("stats"), quiet)
job_limits = _all_of(*(named(o.name, o.job_help) for o in TABLE.values() if o.job_help))
_AS_ID: dict[str, Any] = {"shell_complete": complete_id, "callback": _find_id}
id_argument = click.argument("run_id", metavar="ID", **_AS_ID)
optional_id = click.argument("run_id", metavar="[ID]", required=False, **_AS_ID)
id_arguments = click.argument("ids", nargs=-1, required=True, metavar="ID...", **_AS_ID)
mode = click.option(
    "--mode",
    type=click.Choice(["auto", "call", "script"]),
    default="auto",
    help="Call main, or run the file as a script. auto does both, and never runs main twice.",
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
        mode,
        named("preload"),
        profile,
        of(SNIPPET, SANDBOX, total_memory_mib=memory),
        of(JOB, timeout="20m; 30s for code", max_output="100m; 1m for code"),
    )


Rows = list[tuple[str, str]]

_FIRST = ("cow", "rw", "ro", "allow_net", "env", "total_memory_mib", "timeout", "profile")
# Of the options that are not in the table. The others are common ones.
_GROUPS = {"python": CODE, "node": CODE, "mode": CODE, "help": REPORTING}
_FEW = 8


def groups(command: click.Command, context: click.Context) -> dict[str, Rows]:
    rows = {}
    for option in command.get_params(context):
        if isinstance(option, click.Option) and (row := option.get_help_record(context)):
            rows[str(option.name)] = row
    if len(rows) <= _FEW:
        return {"Options": list(rows.values())}
    found: dict[str, Rows] = {COMMON: [rows.pop(name) for name in _FIRST if name in rows]}
    found |= {title: [] for title in (FILES, NETWORK, LIMITS, PROCESS, CODE, REPORTING)}
    for name, row in rows.items():
        found[TABLE[name].group if name in TABLE else _GROUPS.get(name, COMMON)].append(row)
    return {title: listed for title, listed in found.items() if listed}


class Grouped(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in groups(self, ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows)
