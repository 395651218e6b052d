"""`sfw-sandbox exec`."""

import os
from functools import partial
from typing import Any

import click

from ... import Foreground, SandboxError, start
from ..._model.config import config_from
from ..._model.options import JOB, Options
from .. import helpview, options
from ..background import in_background
from ..foreground import in_foreground

# The variables of the other limits are meant for the whole sandbox.
_VARIABLES = ("SFW_SANDBOX_TIMEOUT", "SFW_SANDBOX_MAX_OUTPUT", "SFW_SANDBOX_STACK_MIB")


@click.command(
    "exec",
    cls=helpview.Grouped,
    context_settings={**options.TAKES_COMMAND, "allow_extra_args": True},
)
@options.named("detach", "Run in the background, and print the job's id.")
@options.run_id
@options.of(JOB, timeout="20m; none with -d", max_output="the sandbox's")
@options.job_limits
@options.foreground
@options.captured_json
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="ID [--] CMD [ARG]...")
@click.pass_context
def command(context: click.Context, /, words: tuple[str, ...], **given: Any) -> int:
    """Run a command in a long-lived sandbox.

    It has its own timeout, variables, directory, terminal and verdict, and several can run at
    once. A timeout ends all of its processes and no others. With -d it outlives this call, and
    status, logs, wait, kill and rm take its id.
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
    environ = {name: value for name, value in os.environ.items() if name in _VARIABLES}
    if chosen.detach:
        return in_background(chosen, partial(start, argv, sandbox=words[0]), environ)

    def work(foreground: Foreground) -> None:
        if chosen.id is not None:
            raise SandboxError("--id names a background job; add -d")
        foreground.exec(words[0], argv, config_from(chosen, environ))

    return in_foreground(chosen, work)
