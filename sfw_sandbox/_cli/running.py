"""What `run` does once its options are parsed."""

from __future__ import annotations

from .._api.commands import run_in_foreground
from .._engine.sources import Machine, prepare
from .._launch.foreground import Foreground, Interrupted, accept_signals
from .._model.errors import SandboxError
from .._model.result import Result, failed
from . import printing
from .settings import config_from, wants_warm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._engine.sources import Booting
    from .._plan.plan import Plan
    from .._runsc.runsc import Runsc


def run(options: dict[str, Any], argv: list[str]) -> int:
    if options["dry_run"]:
        from . import dryrun

        return dryrun.show(options, argv)

    if options["detach"]:
        from . import starting

        return starting.start(options, argv)

    def work(foreground: Foreground) -> Result:
        if options["id"] is not None:
            raise SandboxError("--id names a background run; add -d")
        config = config_from(options)
        boot: Callable[[Runsc, Plan], Booting] | None = None
        if wants_warm(options):
            from .._daemon.warm import Spare

            boot = Spare
        require_command(argv)
        runsc, plan = prepare(config)
        plan = protect_report(plan, options)
        announce(plan, options)
        foreground.hold_signals()
        with Machine(runsc, plan, boot=boot) as machine:
            return run_in_foreground(argv, machine, foreground, captured=options["as_json"])

    return run_in_front(work, options)


def require_command(argv: list[str]) -> None:
    if not argv:
        raise SandboxError("no command was given; name one after --, as in: -- ls -l")


def protect_report(plan: Plan, options: dict[str, Any]) -> Plan:
    report = options.get("report_file")
    return report.protect(plan) if report else plan


def announce(plan: Plan, options: dict[str, Any]) -> None:
    """Say the plan's notices now, before the command runs, and not again as hints."""
    options["announced"] = plan.notices
    for notice in () if options["quiet"] else plan.notices:
        printing.say(notice)


def run_in_front(work: Callable[[Foreground], Result], options: dict[str, Any]) -> int:
    """Do a job in the foreground. However that ends, there is one verdict, said and reported."""
    report = None
    if options["report"] is not None:
        from .._engine.report import ReportFile

        report = options["report_file"] = ReportFile.open(options["report"])
    foreground = Foreground()
    try:
        try:
            accept_signals()
            result = work(foreground)
        finally:
            foreground.hold_signals()
    except Interrupted as interruption:
        result = Result(**interruption.verdict._asdict())
    except SandboxError as error:
        result = failed(str(error))
    unsaid = [hint for hint in result.hints if hint not in options.get("announced", ())]
    printing.explain(result.replace(hints=unsaid), stats=options["stats"], quiet=options["quiet"])
    if report:
        report.write(result)
    if options["as_json"]:
        from .._schema import encoding

        printing.print_json(encoding.with_output(result))
    return result.exit_code
