"""`sfw-sandbox exec`."""

from __future__ import annotations

import time
from typing import Any

import click

from ..._api.sandbox import Sandbox
from ..._engine import execute
from ..._launch.foreground import Foreground
from ..._model.config import signal_number
from ..._model.errors import SandboxError
from ..._model.result import Result
from ..._plan import environment
from ..._plan.caller import Caller
from .. import options, running
from ..settings import config_from


@click.command("exec", context_settings={**options.TAKES_COMMAND, "allow_extra_args": True})
@options.job(output="the sandbox's")
@options.reporting
@options.flag(
    "--json", "as_json", help="Capture the output, and print it with the verdict as JSON."
)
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
    for name, value in later.items():
        given[name] = given[name] + value if isinstance(value, tuple) else value or given[name]

    def work(foreground: Foreground) -> Result:
        config = config_from(given)
        running.require_command(argv)
        variables = environment.asked_for(config, Caller())
        box = Sandbox.connect(words[0])
        if report := given.get("report_file"):
            report.watch(box._live_handle().plan)
        order = box._job(argv, variables, config.workdir, config.limits)
        if given["stop_signal"]:
            order = order.replace(stop_signal=signal_number(config.stop_signal, "--stop-signal"))
        if given["kill_after"]:
            order = order.replace(kill_after=config.kill_after)
        foreground.hold_signals()
        began = time.monotonic()
        process = execute.start_in(foreground, box._live_handle(), order, given["as_json"])
        result = execute.finish_in(foreground, process)
        return box._conclude(result, began)

    return running.run_in_front(work, given)
