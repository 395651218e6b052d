"""From a config to a running sandbox: the one launch path that every feature uses."""

from __future__ import annotations

import os

from .._launch.instance import RunscProcess
from .._model.config import Config
from .._model.errors import SandboxError
from .._model.result import failed
from .._plan.caller import Caller
from .._plan.planner import make_plan
from .._runsc import runsc as runtimes
from .._wire import layout
from . import cancellation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Protocol

    from .._cow.recorder import Recorder
    from .._launch.foreground import Foreground
    from .._launch.handle import Handle
    from .._model.result import AnyResult
    from .._net.proxy import Proxy
    from .._plan.plan import Plan
    from .._runsc.runsc import Runsc
    from .._store.records import Record
    from .._sys.system import Flag

    class Booting(Protocol):
        def ready(self, cancel: Flag | None = None) -> Handle: ...

        def close(self) -> None: ...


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

    def __init__(
        self,
        runsc: Runsc,
        plan: Plan,
        *,
        lasting: bool = False,
        boot: Callable[[Runsc, Plan], Booting] | None = None,
    ) -> None:
        """`boot` may supply a sandbox that was started ahead."""
        self.plan = plan
        self._owner = os.getpid()
        self._instance = boot(runsc, plan) if boot else RunscProcess(runsc, plan, lasting=lasting)
        self._proxy: Proxy | None = None
        self.recorder: Recorder | None = None

    def ready(self, cancel: Flag | None = None) -> Handle:
        if self.plan.allow_net:
            from .._net.proxy import Proxy  # While the sandbox boots.
        if self.plan.cow:
            from .._cow import recorder  # noqa: F401

        handle = self._instance.ready(cancel or cancellation.current())
        if self.plan.limits.total_memory_mib and not handle.meter.memory_files:
            raise SandboxError(
                "cannot measure memory under this runsc, so its limit would not hold; "
                "run `sfw-sandbox setup --force`, or add -m none"
            )
        if self.plan.allow_net and not self._proxy:
            self._proxy = Proxy(handle)
        return handle

    def ready_in(self, foreground: Foreground) -> Handle:
        try:
            return self.ready(foreground.interrupted)
        finally:
            foreground.check()

    def denied_since(self, moment: float) -> list[str] | None:
        return self._proxy.routes.denied_since(moment) if self._proxy else None

    def begin(self, command: Sequence[str] = (), record: Record | None = None) -> None:
        """Call this when the job is about to start."""
        if self.plan.cow:
            from .._cow.recorder import Recorder

            self.recorder = Recorder(self.ready(), command, record)

    def conclude(self, result: AnyResult, *, since: float = 0) -> AnyResult:
        """Add the refused hosts to a finished job's result, and keep its changes."""
        from .execute import with_denials

        result = with_denials(result, self.denied_since(since))
        return self.recorder.conclude(result) if self.recorder else result

    def close(self) -> None:
        try:
            if self.recorder and not self.recorder.concluded and self._owner == os.getpid():
                self.recorder.conclude(failed("the run was interrupted"))
        finally:
            if self._proxy and self._owner == os.getpid():
                self._proxy.close()
            self._instance.close()

    def __enter__(self) -> Machine:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
