"""`sfw-sandbox shell`."""

from typing import Any

import click

from ... import stop_shell
from ..._config.config import config_from
from ..._config.errors import SandboxError
from ..._config.options import Options
from ..._sys import system
from .. import options, printing
from ..jobs import in_foreground
from ..profiled import with_profile


@click.command("shell", cls=options.Grouped, context_settings=options.TAKES_COMMAND)
@options.profile
@options.flag("--stop", help="End this project's shell, and keep its work.")
@options.sandbox(timeout="none", cow="on", cache="on, apart from that of run", continue_="on")
@options.named("idle_timeout", default="10m")
@options.foreground
@options.named("dry_run")
@options.captured_json
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[[--] CMD [ARG]...]")
def command(argv: tuple[str, ...], stop: bool, **given: Any) -> int:
    """Work in this project's sandbox, from as many terminals as you like.

    The first call starts it, copy-on-write on top of any unapplied work and with a home that is
    kept. Later calls join it. CMD is your shell unless you name another. Review with diff, and
    keep with apply, at any time.
    """
    if stop:
        system.accept_signals()
        if argv:
            raise SandboxError("--stop runs no command; give only one of them")
        return _stop(Options(**given))
    chosen = with_profile(Options(**given))
    if chosen.dry_run:
        from ..planview import show_plan

        system.accept_signals()
        return show_plan(chosen, None, shell=True)
    return in_foreground(chosen, lambda foreground: foreground.shell(argv, config_from(chosen)))


def _stop(chosen: Options) -> int:
    status = stop_shell(project=chosen.project)
    if chosen.as_json:
        printing.print_json(status and status.to_dict())
    elif status is None:
        printing.notify("no shell is running for this project", quiet=chosen.quiet)
    else:
        if status.message:
            printing.say(status.message)
        printing.announce_changes(status.changes)
    return 0
