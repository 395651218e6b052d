"""`sfw-sandbox prune`."""

import click

from ... import prune
from .. import options, printing


@click.command("prune")
@click.option("--older-than", default="0", metavar="DURATION", help="Keep what ended since.")
@options.flag("-f", "--force", help="Also remove change sets that were not applied.")
@options.as_json
def command(older_than: str, force: bool, as_json: bool) -> None:
    """Remove ended runs, applied change sets and spares, and print their ids.

    A change set with work that was not applied is kept and named, unless you add --force.
    """
    kept: list[str] = []
    removed = prune(older_than, force=force, on_kept=kept.append)
    if as_json:
        printing.print_json({"removed": removed, "kept": kept})
        return
    if removed:
        print("\n".join(removed), flush=True)
    why = "for work that was not applied; `apply` it, `rm` it, or add --force"
    printing.say_some("kept", [f"{kept_id} {why}" for kept_id in kept])
