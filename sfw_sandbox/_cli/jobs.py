"""Running a job for a verb. However it ends, one verdict is said and reported."""

from __future__ import annotations

import os

from .. import Foreground, SandboxError
from .._config.config import config_from
from . import printing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from .. import Result, Run
    from .._config.options import Options


def in_foreground(options: Options, work: Callable[[Foreground], object]) -> int:
    said: list[str] = []

    def say_now(notice: str) -> None:
        said.append(notice)
        printing.notify(notice, quiet=options.quiet)

    def explain(result: Result) -> None:
        unsaid = [hint for hint in result.hints if hint not in said]
        printing.explain(
            result.replace(hints=unsaid),
            stats=options.stats,
            quiet=options.quiet,
            is_reported=options.as_json or options.report is not None,
        )

    foreground = Foreground(capture=options.as_json, report=options.report, on_notice=say_now)
    try:
        with foreground:
            work(foreground)
    except SandboxError:
        explain(foreground.result)  # The report could not be written, but the verdict stands.
        raise
    explain(foreground.result)
    if options.as_json:
        from .._serve import encoding

        printing.print_json(encoding.with_output(foreground.result))
    return foreground.result.exit_code


def in_background(
    options: Options, begin: Callable[..., Run], environ: Mapping[str, str] = os.environ
) -> int:
    try:
        if options.warm:
            raise SandboxError("--warm needs a foreground run; drop it, or drop -d")
        if options.stats:
            raise SandboxError(
                "--stats needs a foreground run; use `status --json` for the figures"
            )
        config = config_from(options, environ)
    except SandboxError as error:
        report_failure(options.report, error)
        raise

    def on_notice(notice: str) -> None:
        printing.notify(notice, quiet=options.quiet)

    run = begin(config, id=options.id, report=options.report, on_notice=on_notice)
    if options.as_json:
        printing.print_json(run.status().to_dict())
    else:
        print(run.id)
    return 0


def report_failure(report: str | None, error: SandboxError) -> None:
    """Bad usage is an outcome too."""
    with Foreground(report=report):
        raise error
