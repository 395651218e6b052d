"""`sfw-sandbox prune`."""

import click

from ... import prune
from .. import options, printing


@click.command("prune")
@click.option("--older-than", default="0", metavar="DURATION", help="Keep what ended since.")
@options.as_json
def command(older_than: str, as_json: bool) -> None:
    """Remove ended runs, change sets and spares, and print their ids."""
    removed = prune(older_than)
    if as_json:
        printing.print_json({"removed": removed})
    elif removed:
        print("\n".join(removed))
