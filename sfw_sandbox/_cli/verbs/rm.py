"""`sfw-sandbox rm`."""

from typing import Any

import click

from ... import Run
from ..._model.errors import SandboxError
from .. import options, printing


@click.command("rm")
@options.flag("-f", "--force", help="End it if it is live; accept an id that has not started yet.")
@options.as_json
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=options.complete_id)
def command(ids: tuple[str, ...], force: bool, as_json: bool) -> int:
    """Remove runs, sandboxes or change sets.

    For 60 minutes a removed id starts nothing, so a late retry is harmless. Ending a live --cow
    sandbox keeps its changes; remove it again to discard them.
    """
    outcomes: list[dict[str, Any]] = []
    for run_id in ids:
        try:
            removed = Run(run_id).remove(force=force)
        except SandboxError as error:
            printing.say(str(error))
            outcomes.append({"id": run_id, "removed": False, **printing.failure_fields(error)})
            continue
        outcomes.append({"id": run_id, "removed": removed})
        if not removed:
            printing.announce_changes(Run(run_id).status().changes)
    if as_json:
        printing.print_json(outcomes)
    return 125 if any("error" in outcome for outcome in outcomes) else 0
