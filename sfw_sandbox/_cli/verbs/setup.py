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
@click.option(
    "--release",
    metavar="DATE|latest",
    help="Take this release from upstream. By default, the newest that has been tested.",
)
@options.flag("--force", help="Fetch runsc even if a supported one is present.")
@options.as_json
def command(source: str, release: str | None, force: bool, as_json: bool) -> None:
    """Install gVisor's runsc for this user.

    It needs no root and is safe to repeat. The download is verified, and must boot a sandbox
    before it replaces the one in $XDG_DATA_HOME/sfw-sandbox.
    """
    with tables.progress(in_bytes=True) as progress:
        report = setup(source, release=release, force=force, progress=progress)
    if as_json:
        printing.print_json(report)
    else:
        verb = "Installed" if report["installed"] else "Keeping"
        untested = "" if report["tested"] else " (an untested build)"
        print(f"{verb} runsc {report['version']} at {report['path']}{untested}")
    if not report["in_use"]:
        printing.say("SFW_SANDBOX_RUNSC names another runsc; unset it to use this one")
