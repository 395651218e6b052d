"""`sfw-sandbox apply`."""

from __future__ import annotations

import click

from .._api.changes import Changes
from .._policy.errors import printable
from . import options, printing


@click.command("apply")
@click.option(
    "--only", multiple=True, metavar="GLOB", help="Apply just these paths, and all below."
)
@options.flag("-f", "--force", help="Overwrite files that changed on the host since the run began.")
@options.as_json
@options.optional_id
def command(run_id: str | None, only: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Write a --cow run's changes to the host.

    Without ID, it takes the latest run in this directory. After a conflict nothing is written. An
    interrupted apply can be run again. Changes to .git and to hidden paths are left out unless
    --only spells them out. The set stays until rm or prune.
    """
    changes = Changes(run_id)
    outcome = changes.apply(only, force=force)
    if as_json:
        printing.print_json(outcome)
        return
    printing.say_some("left out", [f"{i['path']}: {i['reason']}" for i in outcome["left_out"]])
    count = len(outcome["applied"])
    print(f"Applied {count} change{'s' * (count != 1)} to {printable(changes.directory)}")
