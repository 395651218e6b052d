"""Finding an MCP server's sandboxes from the user's own shell.

Hosts pass a server few of their variables, so it keeps its records in the usual state directory
even if the user's shell names another. A command that is about one of those works there.
"""

import os
from contextlib import suppress

from .._config.checks import is_valid_id
from .._config.config import Config, caller_for
from .._config.errors import SandboxError
from .._fs import state
from .._store import resumes, shells
from .._store.records import Record


def follow(run_id: str | None, project: str | None = None) -> None:
    """With no id, it is about the latest change set in the project."""
    with suppress(SandboxError):
        usual = state.usual_path()
        if usual == state.path() or not os.path.isdir(usual):
            return
        if run_id is None:
            is_meant = _has_the_latest(usual, project)
        else:
            is_known = not is_valid_id(run_id) or os.path.lexists(f"{state.path()}/runs/{run_id}")
            is_meant = not is_known and _is_a_servers(usual, run_id)
        if is_meant:
            os.environ[state.VARIABLE] = usual


def _is_a_servers(usual: str, run_id: str) -> bool:
    return Record(f"{usual}/runs/{run_id}").read().get("role") == "mcp"


def _has_the_latest(usual: str, project: str | None) -> bool:
    from .._cow import stored

    caller = caller_for(Config(project=project))
    last = resumes.last("mcp", caller.cwd, usual)
    if not last or shells.running(top := shells.project_of(caller)):
        return False
    own_shells = [record.id for record in shells.all_of(top)]
    is_latest = all(began < last.started_at for began, _ in stored.runs_in(caller.cwd, own_shells))
    return is_latest and _is_a_servers(usual, last.id)
