"""`sfw-sandbox setup` and `doctor`."""

import click

from ... import doctor, setup
from ..._config.errors import printable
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
def setup_command(source: str, release: str | None, force: bool, as_json: bool) -> None:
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


@click.command("doctor")
@options.as_json
def doctor_command(as_json: bool) -> int:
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
