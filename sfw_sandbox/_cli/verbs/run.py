"""`sfw-sandbox run`. Options that were parsed before come straight to `run`, without click."""

from __future__ import annotations

import sys

from ... import SandboxError
from ..._config.config import config_from
from ..._config.options import Options
from ..._sys import system
from .. import recall
from ..jobs import in_foreground
from ..profiled import with_profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import click

    from ... import Foreground


def run(flags: Options, argv: list[str]) -> int:
    given = with_profile(flags)

    def work(foreground: Foreground) -> None:
        if given.id is not None:
            raise SandboxError("--id names a background run; add -d")
        foreground.run(argv, config_from(given), warm=given.wants_warm())

    if not (given.dry_run or given.detach):
        return in_foreground(given, work)
    system.accept_signals()
    if given.dry_run:
        from ..planview import show_plan

        return show_plan(given, argv)
    from functools import partial

    from ... import start
    from ..jobs import in_background

    return in_background(given, partial(start, argv))


def make_command() -> click.Command:
    import click

    from .. import options

    @click.command("run", cls=options.Grouped, context_settings=options.TAKES_COMMAND)
    @options.profile
    @options.sandbox()
    @options.foreground
    @options.named("detach")
    @options.run_id
    @options.named("warm")
    @options.named("dry_run")
    @options.captured_json
    @click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
    def command(argv: tuple[str, ...], **given: Any) -> int:
        """Run a command in a fresh sandbox.

        It sees the system, your toolchains and the working directory, all read-only, and a private
        /tmp. It has no network and few of your variables. Its output, exit code, signals and
        terminal pass through unchanged. No shell is added.
        """
        chosen = Options(**given)
        recall.remember(sys.argv[1:], chosen, list(argv))
        return run(chosen, list(argv))

    return command
