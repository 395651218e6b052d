"""What `run`, `exec` and `code` share: however the job ends, one verdict is said and reported."""

from __future__ import annotations

from .. import Foreground, SandboxError
from . import printing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .. import Result
    from .._model.options import Options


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
        from .._schema import encoding

        printing.print_json(encoding.with_output(foreground.result))
    return foreground.result.exit_code
