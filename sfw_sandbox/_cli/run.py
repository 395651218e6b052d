"""`sfw-sandbox run`."""

from __future__ import annotations

from typing import Any

import click

from . import options, running


@click.command("run", context_settings=options.TAKES_COMMAND)
@options.sandbox()
@options.job()
@options.reporting
@options.flag("--dry-run", help="Show what would be exposed and why; run nothing.")
@options.flag("--json", "as_json", help="Print JSON, with --dry-run.")
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
def command(argv: tuple[str, ...], **given: Any) -> int:
    """Run a command in a fresh sandbox.

    It sees the system, your toolchains and the working directory, all read-only, and a private
    /tmp. It has no network and few of your variables. Its output, exit code, signals and
    terminal pass through unchanged. No shell is added.
    """
    return running.run(given, list(argv))
