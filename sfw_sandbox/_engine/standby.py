"""The interpreter that waits in a pool's sandbox: starting it, and making way for another job."""

import time

from .._launch.handle import Handle
from .._launch.io import Io
from .._launch.outputs import Capture
from .._model.errors import SandboxError, printable
from .._model.text import parse_json
from .._model.units import MIB
from .._plan.imports import Imports
from .._plan.plan import JobSpec
from . import cancellation, tasks
from .container import Container
from .execute import execute

_FREEING_SECONDS, _PAUSE = 0.25, 0.005


def start(container: Container, spec: JobSpec) -> None:
    """It takes the place of any other, and lists its imports on descriptor 3."""
    handle, listing, began = container.handle, Capture(3), time.time_ns()
    handle.standby = handle.imports = None
    result = execute(container, spec, Io(None, [Capture(1), Capture(2), listing]))
    if not result.ok:
        said = result.message or result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(f"cannot preload ({printable(said[:300])}); check the modules' names")
    try:
        handle.imports = Imports(handle.boot.view(), began, **parse_json(listing.value()))
    except (ValueError, TypeError, AttributeError):
        raise SandboxError(
            "cannot tell what was preloaded; leave out any module that uses descriptor 3"
        ) from None
    handle.standby = spec


def dismiss(container: Container) -> None:
    container.handle.standby = container.handle.imports = None
    tasks.run_task(container, ("dismiss",), lambda reader: None)
    await_freed_memory(container.handle)


def await_freed_memory(handle: Handle) -> None:
    """gVisor frees memory in its own time, and the next job would be charged for it."""
    deadline, before = time.monotonic() + _FREEING_SECONDS, float("inf")
    while (now := handle.meter.memory_bytes()) < before - MIB and time.monotonic() < deadline:
        before = now
        cancellation.sleep(_PAUSE)
