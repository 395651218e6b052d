"""`--warm`: taking the sandbox that an earlier run left booted, and leaving one for the next."""

from __future__ import annotations

import marshal
import os

from .._launch import meter, recipe
from .._launch.handle import Handle
from .._launch.instance import RunscProcess
from .._model.errors import SandboxError
from .._sys import host
from . import detach
from .connection import PROTOCOL, Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._plan.plan import Plan
    from .._runsc.runsc import Runsc
    from .._sys.system import Flag

# A keeper answers once its sandbox has booted. After this long, booting our own is quicker.
_PATIENCE = 2.0


def _spare_id(wanted: dict[str, Any]) -> str:
    """Only says where to ask: the keeper compares the whole recipe before it hands over."""
    plan = wanted["plan"]
    choices = [plan[name] for name in ("binds", "limits", "network", "cow", "allow_net", "python")]
    number = int.from_bytes(marshal.dumps(choices, 0), "big") % 0xFFFFFFFB
    return f"{host.SPARE_PREFIX}{number:08x}"


class Spare:
    """The keeper's sandbox, if it has the right one, and otherwise one booted now."""

    def __init__(self, runsc: Runsc, plan: Plan) -> None:
        self._recipe = recipe.of(runsc, plan)
        self._id = _spare_id(self._recipe)
        self._has_keeper = False
        self._link: Connection | None = None
        self._sandbox = self._take(plan) or RunscProcess(runsc, plan)

    def _take(self, plan: Plan) -> Handle | None:
        try:
            self._link = Connection.connect(f"{host.state_path()}/runs/{self._id}", _PATIENCE)
            if meter.is_stopped(self._link.peer()):
                raise TimeoutError
            self._link.send((PROTOCOL, "take", self._recipe))
            answer, descriptors = self._link.receive()
        except OSError as error:
            self._has_keeper = isinstance(error, TimeoutError)
            return None
        self._has_keeper = "id" in answer or "busy" in answer
        handle = Handle.unpack(answer, descriptors, plan) if "id" in answer else None
        return handle if handle and handle.is_alive() else None

    def ready(self, cancel: Flag | None = None) -> Handle:
        return self._sandbox if isinstance(self._sandbox, Handle) else self._sandbox.ready(cancel)

    def close(self) -> None:
        """A borrowed sandbox stays its keeper's child, which destroys it when the link closes."""
        self._sandbox.close()
        if self._link:
            self._link.close()
        if not self._has_keeper:
            try:
                with detach.start("keeper") as link:
                    link.send((self._id, self._recipe, os.getcwd()))
            except (SandboxError, OSError):
                return  # The next run is cold, and no worse for it.
