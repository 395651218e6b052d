"""`sfw-sandbox batch`."""

import os
import signal
from contextlib import closing
from typing import Any

import click

from ... import dry_run
from ..._config.config import config_from
from ..._config.options import Options
from ..._fs.hostpath import open_input
from ..._serve.batch import Batch, Executor, LocalExecutor
from ..._serve.encoding import json_pieces
from ..._serve.requests import Settings
from ..._wire.writing import write_all
from .. import options, printing, tables
from ..planview import announce
from ..profiled import for_pool, with_profile
from .code import artifact_rules, compile_limits


def settings_for(chosen: Options, python: str, node: str, mode: str) -> Settings:
    rules = artifact_rules(chosen)
    return Settings(python, node, rules, chosen.preload, mode, compile_limits(chosen))


@click.command("batch", cls=options.Grouped)
@options.pooled(memory="3/4 of the host's; 512 for code")
@options.flag("--unordered", help="Write results as they finish.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
@options.named("quiet", "Show no progress.")
@click.argument("file", type=options.PATH, default="-")
def command(
    file: str,
    jobs: int | None,
    reuse: int,
    unordered: bool,
    scheduler: str | None,
    python: str,
    node: str,
    mode: str,
    **given: Any,
) -> int:
    """Run many jobs from JSON Lines, with one result a line.

    They come from FILE or stdin. A job has an id, and argv or code (with lang and args), and may
    have stdin, env, timeout, limits, files and fetch. Each line is answered without waiting for the
    end of input. The exit code is 0 if every line was answered, whatever the verdicts.
    """
    chosen = for_pool(with_profile(Options(**given)))
    config = config_from(chosen)
    settings = settings_for(chosen, python, node, mode)
    # Never closed: the reading thread may be blocked on it when we are interrupted.
    source = open_input(file, config)
    executor: Executor
    if scheduler is None:
        executor = LocalExecutor(config, settings, jobs, reuse)
        if os.isatty(2):  # Or the hints of each answer are enough.
            announce(dry_run(["true"], config), chosen)
    else:
        from ..._serve.cluster import ClusterExecutor

        executor = ClusterExecutor(scheduler, config, settings, jobs, reuse, printing.say)
    received = []
    with closing(executor):
        batch = Batch(source, executor, ordered=not unordered)

        def interrupt(number: int, frame: object) -> None:
            received.append(number)
            batch.interrupt()
            signal.signal(number, signal.SIG_DFL)  # A second one ends even a stalled write.

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        # Results on the same terminal are progress enough, and would break the bar.
        with tables.progress(in_bytes=False, enabled=not chosen.quiet and not os.isatty(1)) as show:
            for count, answer in enumerate(batch.answers(), 1):
                for piece in json_pieces(answer):
                    write_all(1, piece.encode())
                show("Jobs", count, batch.total)
    return 128 + received[0] if received else 0
