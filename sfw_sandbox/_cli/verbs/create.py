"""`sfw-sandbox create`."""

from typing import Any

import click

from ... import create
from ..._model.options import Options
from .. import helpview, options
from ..background import in_background
from ..planview import show_plan
from ..profiled import with_profile


@click.command("create", cls=helpview.Grouped)
@options.run_id
@options.profile
@options.sandbox()
@options.named("report")
@options.quiet
@options.named("dry_run")
@options.as_json
def command(**given: Any) -> int:
    """Boot a sandbox for many commands, and print its id.

    Use it with exec and cp, and destroy it with rm --force. Here --timeout is its lifetime; the
    directory, variables and output cap are the defaults for each exec.
    """
    chosen = with_profile(Options(**given, detach=True))
    return show_plan(chosen, None) if chosen.dry_run else in_background(chosen, create)
