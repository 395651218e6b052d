"""`sfw-sandbox run`."""

from __future__ import annotations

from typing import Any

import click

from . import options, running


@click.command("run", context_settings=options.TAKES_COMMAND)
@options.sandbox()
@options.job()
@options.reporting
@options.flag("-d", "--detach", help="Run in the background, and print the id.")
@options.run_id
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
    return running.run(given, list(argv))
