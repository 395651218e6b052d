"""What `run -d` and `create` share."""

from functools import partial

from .. import Foreground, SandboxError, create, start
from .._model.options import Options
from . import printing


def in_background(options: Options, argv: list[str] | None) -> int:
    """With no `argv`, a long-lived sandbox."""
    try:
        if options.warm:
            raise SandboxError("--warm needs a foreground run; drop it, or drop -d")
        if options.stats:
            raise SandboxError(
                "--stats needs a foreground run; use `status --json` for the figures"
            )
        config = options.config()
    except SandboxError as error:
        report_failure(options.report, error)
        raise
    begin = create if argv is None else partial(start, argv)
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
