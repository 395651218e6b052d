"""`sfw-sandbox setup`."""

import click

from ... import setup
from .. import options, printing, tables


@click.command("setup")
@click.option(
    "--source",
    type=click.Choice(["auto", "apt", "upstream"]),
    default="auto",
    help="Debian's signed package, or gVisor's release tarball. By default, the first that works.",
)
@options.flag("--force", help="Fetch runsc even if a supported one is present.")
@options.as_json
def command(source: str, force: bool, as_json: bool) -> None:
    """Install gVisor's runsc for this user.

    It needs no root and is safe to repeat. The download is verified, and goes to
    $XDG_DATA_HOME/sfw-sandbox.
    """
    with tables.progress(in_bytes=True) as progress:
        report = setup(source, force=force, progress=progress)
    if as_json:
        printing.print_json(report)
    else:
        verb = "Installed" if report["installed"] else "Keeping"
        print(f"{verb} runsc {report['version']} at {report['path']}")
