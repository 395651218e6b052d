"""`sfw-sandbox status`."""

import click

from ... import Run
from ..._model.errors import printable
from ..._model.netrules import authority
from .. import options, printing
from .ps import state


@click.command("status")
@options.as_json
@options.id_argument
def command(run_id: str, as_json: bool) -> None:
    """Say whether a run is running, how it ended, or that it is lost."""
    status = Run(run_id).status()
    if as_json:
        printing.print_json(status.to_dict())
        return
    print(state(status))
    print(f"stdout {status.stdout_bytes} bytes, stderr {status.stderr_bytes} bytes")
    for link in status.ports or ():
        print(f"port {link['port']} is at {authority(link['host_address'], link['host_port'])}")
    for line in filter(None, (status.message, *(f"hint: {hint}" for hint in status.hints))):
        print(printable(line))
