"""`sfw-sandbox doctor`."""

from __future__ import annotations

import click

from ..._api.doctor import examine
from ..._model.errors import printable
from .. import options, printing


@click.command("doctor")
@options.as_json
def command(as_json: bool) -> int:
    """Boot a real sandbox, and explain any failure.

    Exits with 0 if all is well, and with 1 otherwise.
    """
    report = examine()
    if as_json:
        printing.print_json(report)
    for check in () if as_json else report["checks"]:
        mark = click.style("ok  ", fg="green") if check["ok"] else click.style("FAIL", fg="red")
        click.echo(f"{mark}  {check['name']}: {printable(check['detail'])}")
        if check["fix"]:
            click.echo(f"      fix: {printable(check['fix'])}")
    return 0 if report["ok"] else 1
