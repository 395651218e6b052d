"""`sfw-sandbox kill`."""

import click

from ... import Run
from ..._model.units import SIGNAL_NAMES
from .. import options, printing


@click.command("kill")
@click.option(
    "-s",
    "--signal",
    default="TERM",
    show_default=True,
    metavar="NAME",
    help=f"One of {', '.join(SIGNAL_NAMES)}.",
)
@options.as_json
@options.id_argument
def command(run_id: str, signal: str, as_json: bool) -> None:
    """Send a signal to every process of a run or sandbox."""
    delivered = Run(run_id).kill(signal)
    if as_json:
        printing.print_json({"id": run_id, "delivered": delivered})
    elif not delivered:
        printing.say(f"{run_id} has already ended")
