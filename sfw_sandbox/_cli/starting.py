"""What `run -d` and `create` do once their options are parsed."""

from __future__ import annotations

from typing import Any

from .._api.background import Run
from .._daemon import client
from .._engine.report import ReportFile
from .._engine.sources import prepare
from .._launch.foreground import accept_signals
from .._launch.job import checked_argv
from .._model.errors import SandboxError
from .._model.result import failed
from . import printing, running
from .settings import config_from


def start(options: dict[str, Any], argv: list[str] | None) -> int:
    """With no `argv`, a long-lived sandbox."""
    accept_signals()
    report = None if options["report"] is None else ReportFile.open(options["report"])
    try:
        if report and report.is_stream:
            raise SandboxError("a background run holds none of your streams; give --report a file")
        if options.get("warm"):
            raise SandboxError("--warm needs a foreground run; drop it, or drop -d")
        if options.get("stats"):
            raise SandboxError(
                "--stats needs a foreground run; use `status --json` for the figures"
            )
        command = [] if argv is None else checked_argv(argv)
        runsc, plan = prepare(config_from(options))
        if report:
            report.check_against(plan)
    except SandboxError as error:
        if report:
            report.write(failed(str(error)))
        raise
    running.announce(plan, options)
    record, link, notices = client.launch(runsc, plan, command, options["id"], report=report)
    if link:
        link.close()
    if not options["quiet"]:
        for notice in notices:
            printing.say(notice)
    if options["as_json"]:
        printing.print_json(Run(record.id).status().to_dict())
    else:
        print(record.id)
    return 0
