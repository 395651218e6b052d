"""What `run -d`, `exec -d` and `create` share."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from .. import Foreground, Run, SandboxError
from .._model.config import config_from
from .._model.options import Options
from . import printing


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
    on_notice = partial(printing.notify, quiet=options.quiet)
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
