"""`sfw-sandbox doctor`."""

import click

from ... import doctor
from ..._model.errors import printable
from .. import options, printing, tables


@click.command("doctor")
@options.as_json
def command(as_json: bool) -> int:
    """Boot a real sandbox, and explain any failure.

    Exits with 0 if all is well, and with 1 otherwise.
    """
    report = doctor()
    if as_json:
        printing.print_json(report)
    else:
        for check in report["checks"]:
            mark = tables.paint("ok  ", "green") if check["ok"] else tables.paint("FAIL", "red")
            print(f"{mark}  {check['name']}: {printable(check['detail'])}")
            if check["fix"]:
                print(f"      fix: {printable(check['fix'])}")
    return 0 if report["ok"] else 1
