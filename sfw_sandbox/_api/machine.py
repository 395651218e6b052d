"""From a config to a running sandbox: the one launch path that every feature uses."""

from __future__ import annotations

import os

from .._launch.instance import Instance
from .._policy.caller import Caller
from .._policy.config import Config
from .._policy.errors import SandboxError
from .._policy.planner import make_plan
from .._runtime import runsc as runtimes
from .._wire import layout
from . import cancellation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._launch.foreground import Foreground
    from .._launch.handle import Handle
    from .._launch.system import Flag
    from .._policy.plan import Plan
    from .._policy.result import AnyResult
    from .._runtime.runsc import Runsc
    from .._store.records import Record


def is_sandboxed() -> bool:
    """Whether this process runs inside sfw-sandbox. A stray `SFW_SANDBOX_ID` is not enough."""
    return layout.marker_matches(os.fsencode(os.environ.get(layout.ID_VARIABLE, "")))


def checked_config(config: Config | None) -> Config:
    if config is not None and not isinstance(config, Config):
        raise SandboxError("config must be a Config object, such as Config(limits=Limits(...))")
    return config or Config()


def prepare(
    config: Config | None, programs: Sequence[str] = (), caller: Caller | None = None
) -> tuple[Runsc, Plan]:
    if os.path.exists(layout.MARKER) and not os.access(layout.MARKER, os.W_OK):
        raise SandboxError(
            "already inside a sandbox, and gVisor does not nest; run the command directly"
        )
    caller = caller or Caller()
    runsc = runtimes.find(caller)
    return runsc, make_plan(checked_config(config), caller, runsc.path, programs)


class Machine:
    """A sandbox with the host-side parts that its plan adds. Making it starts the boot."""

    def __init__(self, runsc: Runsc, plan: Plan, *, lasting: bool = False) -> None:
        self.plan = plan
        self._instance = Instance(runsc, plan, lasting=lasting)

    def ready(self, cancel: Flag | None = None) -> Handle:
        return self._instance.ready(cancel or cancellation.current())

    def ready_in(self, foreground: Foreground) -> Handle:
        try:
            return self.ready(foreground.interrupted)
        finally:
            foreground.check()

    def denied_since(self, moment: float) -> list[str] | None:
        return None

    def save_changes(self, record: Record) -> None:
        return None

    def conclude(
        self,
        result: AnyResult,
        *,
        command: Sequence[str] = (),
        since: float = 0,
        record: Record | None = None,
    ) -> AnyResult:
        """Add to a job's result what only the host's side knows."""
        return result

    def close(self) -> None:
        self._instance.close()

    def __enter__(self) -> Machine:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
