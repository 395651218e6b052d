"""`sfw-sandbox profile`."""

from typing import Any

import click

from ..._config import profiles
from ..._config.errors import SandboxError, printable
from ..._config.options import SNIPPET, Options
from .. import options, printing, tables
from ..planview import as_flags
from ..profiled import check_profile

_name = click.argument("name", shell_complete=options.complete_profile)


@click.group("profile", no_args_is_help=False)
def command() -> None:
    """Keep options under a name, for --profile.

    Each profile is a TOML file in $XDG_CONFIG_HOME/sfw-sandbox/profiles, whose keys are the long
    options. A flag beats a variable, which beats the profile; lists add up.
    """


@command.command("save", cls=options.Grouped)
@options.sandbox()
@options.foreground
@options.named("warm")
@options.named("idle_timeout")
@click.option(
    "--keep-value",
    multiple=True,
    metavar="NAME",
    help="Save this -e with its value: it is no secret.",
)
@options.of(SNIPPET)
@options.named("preload")
@options.as_json
@_name
def save(name: str, keep_value: tuple[str, ...], **given: Any) -> None:
    """Store these options, in place of any that the name had.

    A variable's value is saved only with --keep-value. Otherwise -e passes the one that you have
    at each run.
    """
    chosen = Options(**given)
    path = profiles.save(name, chosen, check_profile, keep_value)
    for variable, has_value, _ in (entry.partition("=") for entry in chosen.env):
        if has_value and variable not in keep_value:
            printing.say(
                f"the value of {variable} was not saved, so each run passes your own; if it is no "
                f"secret, add --keep-value {variable}"
            )
    if chosen.as_json:
        printing.print_json(_facts(name))
    else:
        print(f"Saved {printable(path)}")


@command.command("list")
@options.as_json
def list_all(as_json: bool) -> None:
    """List the profiles."""
    found = []
    for name in profiles.names():
        try:
            found.append(_facts(name))
        except SandboxError as error:
            found.append({"name": name, "path": profiles.path_of(name), "error": str(error)})
    if as_json:
        printing.print_json(found)
    else:
        rows = [[each["name"], each.get("error") or as_flags(each["options"])] for each in found]
        tables.show(["NAME", "OPTIONS"], rows)


@command.command("show")
@options.as_json
@_name
def show(name: str, as_json: bool) -> None:
    """Print a profile's path, and its options as flags."""
    facts = _facts(name)
    if as_json:
        printing.print_json(facts)
    else:
        print(printable(facts["path"]), printable(as_flags(facts["options"])), sep="\n")


@command.command("rm")
@options.as_json
@_name
def remove(name: str, as_json: bool) -> None:
    """Remove a profile."""
    profiles.remove(name)
    if as_json:
        printing.print_json({"name": name, "removed": True})


def _facts(name: str) -> dict[str, Any]:
    settings = profiles.settings_of(profiles.load(name, check_profile))
    return {"name": name, "path": profiles.path_of(name), "options": settings}
