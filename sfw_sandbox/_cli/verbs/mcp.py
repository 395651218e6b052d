"""`sfw-sandbox mcp`."""

from functools import cache, partial
from typing import Any

import click

from ... import dry_run
from ..._config.config import caller_for, config_from
from ..._config.errors import require_extra
from ..._config.options import Options
from ..._sys import paths
from .. import options, printing
from ..planview import show_plan
from ..profiled import with_profile


@click.command("mcp", cls=options.Grouped)
@options.named("id", "Name the sandbox and its change set.")
@options.profile
@options.sandbox(max_output="100m", continue_="on")
@options.quiet
@options.named("dry_run")
@options.named("as_json", "With --dry-run, print JSON.")
def command(**given: Any) -> int:
    """Give an agent one sandbox, as an MCP server on stdio.

    These options are its policy, which no tool can widen. The project is copy-on-write unless you
    give --no-cow or --rw .; review with diff and apply, also after the server has gone. A new
    connection goes on from the unapplied work of the last one here. --timeout is the most for each
    command.
    """
    chosen = with_profile(Options(**given, detach=True))
    facts = dry_run(None, config_from(chosen))
    here = caller_for(config_from(chosen)).cwd
    if chosen.cow is None and any(_is_read_only_project(here, mount) for mount in facts["mounts"]):
        chosen = chosen.replace(cow=True)
    if chosen.dry_run:
        return show_plan(chosen, None)
    require_extra("mcp", "mcp")
    from ..._serve.mcp.server import serve

    # Cached, so that a sandbox that replaces another repeats none of them.
    say_once = cache(partial(printing.notify, quiet=chosen.quiet))
    for changes in serve(config_from(chosen), chosen.id, say_once):
        printing.announce_changes(changes)
    return 0


def _is_read_only_project(workdir: str, mount: dict[str, str]) -> bool:
    return (
        mount["origin"] == "project"
        and mount["mode"] == "ro"
        and paths.within(workdir, mount["destination"])
    )
