"""`sfw-sandbox apply`."""

import os

import click

from ... import Changes
from ..._model.errors import ConflictError, printable
from .. import options, printing
from .diff import remark_on


@click.command("apply")
@options.selection
@options.flag(
    "-f", "--force", help="Overwrite what changed on the host, or write an incomplete set."
)
@click.option("--digest", metavar="DIGEST", help="Apply only the set that diff --json gave this.")
@options.as_json
@options.optional_id
def command(
    run_id: str | None,
    only: tuple[str, ...],
    exclude: tuple[str, ...],
    force: bool,
    digest: str | None,
    as_json: bool,
) -> None:
    """Write a --cow run's changes to the host.

    Without ID, it takes the latest --cow run in this directory. After a conflict nothing is
    written. An interrupted apply can be run again. Changes to .git and to hidden paths are left
    out unless --only spells them out. Files get the times that the run gave them.
    """
    changes = Changes(run_id)
    if digest is None and (os.isatty(0) or os.isatty(1)) and changes.changed_since_review:
        raise ConflictError(
            f"{changes.id} has changed since the last diff, so nothing was written; "
            f"see `sfw-sandbox diff {changes.id}` first"
        )
    outcome = changes.apply(only, force=force, digest=digest, exclude=exclude)
    if as_json:
        printing.print_json(outcome)
        return
    remark_on(changes.to_dict() | {"already_applied": outcome["already_applied"]})
    printing.say_some("left out", [f"{i['path']}: {i['reason']}" for i in outcome["left_out"]])
    count = len(outcome["applied"])
    print(
        f"Applied {count} {'change' if count == 1 else 'changes'} to {printable(changes.directory)}"
    )
