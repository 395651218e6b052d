"""`sfw-sandbox wait`."""

import click

from ... import Run
from ..._model.errors import SandboxError, WaitTimeoutError
from ..._model.result import EXIT_CODES
from .. import options, printing


@click.command("wait")
@click.option("-t", "--timeout", metavar="DURATION", help="Give up with 124; the run goes on.")
@options.as_json
@options.id_argument
def command(run_id: str, timeout: str | None, as_json: bool) -> int:
    """Wait for a run to end, and exit with its code."""
    run = Run(run_id)
    try:
        result = run.wait(None if timeout == "none" else timeout, output=False)
        printing.explain(result, is_reported=as_json)
        code = result.exit_code
    except SandboxError as error:
        timed_out = isinstance(error, WaitTimeoutError)
        if not timed_out and run.status().status != "lost":
            raise
        printing.say(str(error))
        code = EXIT_CODES["timeout" if timed_out else "error"]
    if as_json:
        printing.print_json(run.status().to_dict())
    return code
