"""`sfw-sandbox run`."""

from __future__ import annotations

import sys
from typing import Any

import click

from .. import options, recall, running


@click.command("run", context_settings=options.TAKES_COMMAND)
@options.sandbox()
@options.job()
@options.reporting
@options.flag("-d", "--detach", help="Run in the background, and print the id.")
@options.run_id
@click.option(
    "--warm/--no-warm",
    default=None,
    help="Use a sandbox that the last run left booted, and leave one for 5 minutes.",
)
@options.dry_run
@options.flag(
    "--json", "as_json", help="Capture the output, and print it with the verdict as JSON."
)
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
def command(argv: tuple[str, ...], **given: Any) -> int:
    """Run a command in a fresh sandbox.

    It sees the system, your toolchains and the working directory, all read-only, and a private
    /tmp. It has no network and few of your variables. Its output, exit code, signals and
    terminal pass through unchanged. No shell is added.
    """
    recall.remember(sys.argv[1:], given, list(argv))
    return running.run(given, list(argv))
