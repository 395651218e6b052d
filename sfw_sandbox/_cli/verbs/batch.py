"""`sfw-sandbox batch`."""

from __future__ import annotations

import os
import signal
from contextlib import closing
from typing import Any

import click

from ..._api.pool import LARGEST_SIZE
from ..._batch.stream import Batch, Executor, LocalExecutor
from ..._schema.encoding import json_pieces
from ..._schema.requests import Settings
from ..._wire.writing import write_all
from .. import options, tables
from ..settings import config_from
from .code import artifact_rules


def _executor(given: dict[str, Any]) -> Executor:
    settings = Settings(given["python"], given["node"], artifact_rules(given))
    arguments = (config_from(given), settings, given["jobs"], given["reuse"])
    if given["scheduler"] is None:
        return LocalExecutor(*arguments)
    from ..._batch.cluster import ClusterExecutor

    return ClusterExecutor(given["scheduler"], *arguments)


@click.command("batch")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, LARGEST_SIZE),
    metavar="N",
    help="At once.  [default: CPUs]",
)
@click.option(
    "--reuse",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Run up to N jobs in each sandbox. They must trust each other.",
)
@options.flag("--unordered", help="Write results as they finish.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
@click.option("--python", default="python3", metavar="PROGRAM", help="For Python snippets.")
@click.option("--node", default="node", metavar="PROGRAM", help="For JavaScript snippets.")
@options.artifact_rules
@options.sandbox(memory="3/4 of the host's; 512 for code", cow=False)
@options.job(timeout="20m; 30s for code", output="100m; 1m for code")
@options.flag("-q", "--quiet", help="Show no progress.")
@options.flag("--json", "as_json", help="Accepted for uniformity; the results are always JSON.")
@click.argument("file", type=options.PATH, default="-")
def command(file: str, **given: Any) -> int:
    """Run many jobs from JSON Lines, with one result a line.

    They come from FILE or stdin. A job has an id, and argv or code (with lang and args), and may
    have stdin, env, timeout and files. Each line is answered without waiting for the end of input.
    The exit code is 0 if every line was answered, whatever the verdicts.
    """
    # Never closed: the reading thread may be blocked on it when we are interrupted.
    source = options.open_input(file, config_from(given))
    received = []
    with closing(_executor(given)) as executor:
        batch = Batch(source, executor, ordered=not given["unordered"])

        def interrupt(number: int, frame: object) -> None:
            received.append(number)
            batch.interrupt()
            signal.signal(number, signal.SIG_DFL)  # A second one ends even a stalled write.

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        # Results on the same terminal are progress enough, and would break the bar.
        with tables.progress(
            in_bytes=False, enabled=not given["quiet"] and not os.isatty(1)
        ) as show:
            for count, answer in enumerate(batch.answers(), 1):
                for piece in json_pieces(answer):
                    write_all(1, piece.encode())
                show("Jobs", count, batch.total)
    return 128 + received[0] if received else 0
