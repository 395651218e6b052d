"""`sfw-sandbox exec`."""

from typing import Any

import click

from ..._model.errors import SandboxError
from ..._model.options import Options
from .. import options
from ..foreground import in_foreground


@click.command("exec", context_settings={**options.TAKES_COMMAND, "allow_extra_args": True})
@options.job(output="the sandbox's")
@options.pass_fd
@options.reporting
@options.captured_json
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="ID [--] CMD [ARG]...")
@click.pass_context
def command(context: click.Context, /, words: tuple[str, ...], **given: Any) -> int:
    """Run a command in a long-lived sandbox.

    It has its own timeout, variables, directory, terminal and verdict, and several can run at
    once. A timeout ends all of its processes and no others.
    """
    if not words:
        raise SandboxError("no sandbox was named; write: sfw-sandbox exec ID -- CMD")
    # Options may follow the id too.
    later = command.make_context("exec", list(words[1:]), parent=context.parent).params
    argv = list(later.pop("words"))
    if not argv:
        raise SandboxError("no command was given; write: sfw-sandbox exec ID -- CMD")
    for name, value in later.items():
        given[name] = given[name] + value if isinstance(value, tuple) else value or given[name]

    chosen = Options(**given)
    return in_foreground(
        chosen, lambda foreground: foreground.exec(words[0], argv, chosen.config())
    )
