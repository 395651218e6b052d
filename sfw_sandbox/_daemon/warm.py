"""`--warm`: taking the sandbox that an earlier run left booted, and leaving one for the next."""

from __future__ import annotations

import marshal
import os

from .._config.errors import SandboxError
from .._config.value import pack
from .._fs import state
from .._job.sources import Cold
from .._runsc import meter
from .._runsc.handle import Handle
from .._store.connection import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._config.types import Plain
    from .._runsc.plan import Plan
    from .._sys.system import ExitStack

# A keeper answers once its sandbox has booted. After this long, booting our own is quicker.
_PATIENCE = 2.0


class Warm(Cold):
    """The keeper's sandbox, if it has the right one, and otherwise one booted now."""

    def supply(self, exits: ExitStack) -> tuple[Plan, Callable[[], Handle]]:
        # A spare's events would go to its keeper, it would hold the cache, and it would trust the
        # authority of another run.
        if self.plan.boot.process.is_traced or self.plan.kept_home or self.plan.swaps:
            return super().supply(exits)
        wanted = pack(self.plan.boot)
        spare_id = _spare_id(wanted)
        try:
            connection = Connection.connect(f"{state.path()}/runs/{spare_id}", _PATIENCE)
            # The sandbox stays the keeper's child, which destroys it when this closes.
            exits.callback(connection.close)
            if meter.is_stopped(connection.peer()):
                return super().supply(exits)
            reply, descriptors = connection.ask(("take", wanted))
        except TimeoutError:
            return super().supply(exits)
        except OSError:
            exits.callback(lambda: _start_keeper(spare_id, wanted))
            return super().supply(exits)
        if "id" in reply:
            handle = Handle.received(reply["id"], reply["runsc"], descriptors, self.plan.boot)
            exits.callback(handle.close)
            if handle.is_alive():
                return self.plan, lambda: handle
        return super().supply(exits)


def _spare_id(boot: Plain) -> str:
    """Only says where to ask: the keeper compares the whole spec before it hands over."""
    choices = [boot[name] for name in ("mounts", "workspace", "network", "process", "guards")]
    number = int.from_bytes(marshal.dumps(choices, 0), "big") % 0xFFFFFFFB
    return f"{state.SPARE_PREFIX}{number:08x}"


def _start_keeper(spare_id: str, boot: Plain) -> None:
    from . import detach

    try:
        with detach.start("keeper") as connection:
            connection.send((spare_id, boot, os.getcwd()))
    except (SandboxError, OSError):
        return  # The next run is cold, and no worse for it.
