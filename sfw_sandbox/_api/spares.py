"""`--warm`: taking the sandbox that an earlier run left booted, and leaving one for the next."""

from __future__ import annotations

import marshal
import os

from .._launch.handle import Handle
from .._launch.instance import BOOT_SECONDS, Instance
from .._launch.link import PROTOCOL, Link
from .._policy import host
from .._policy.errors import SandboxError
from .._policy.limits import Limits
from .._policy.plan import identity
from .._runtime import program
from . import detach
from .machine import Machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._launch.system import Flag
    from .._policy.plan import Plan
    from .._runtime.runsc import Runsc

_BOOT_LIMITS = ("memory_mib", "tmp_mib", "max_processes", "max_open_files")


def _recipe(runsc: Runsc, plan: Plan) -> dict[str, Any]:
    """All that a boot depends on, and nothing of a job's: a keeper holds no variable's value."""
    limits = Limits(**{name: getattr(plan.limits, name) for name in _BOOT_LIMITS})
    neutral = {"env": {}, "upstream": {}, "notices": [], "workdir": "/", "umask": 0}
    booted = plan.replace(limits=limits, stop_signal=0, kill_after=0, **neutral)
    # A sandbox inherits these from whoever starts it.
    surroundings = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user")]
    inherited = [os.getegid(), os.getgroups(), sorted(os.sched_getaffinity(0))]
    return {
        "runsc": runsc._asdict(),
        "plan": booted.pack(),
        "versions": [program.stamp(), identity(runsc.path, by_content=True)],
        "surroundings": [*surroundings, *inherited, host.read_text("/proc/self/cgroup")],
    }


def _spare_id(recipe: dict[str, Any]) -> str:
    """Only says where to ask: the keeper compares the whole recipe before it hands over."""
    plan = recipe["plan"]
    choices = [plan[name] for name in ("binds", "limits", "network", "cow", "allow_net", "python")]
    number = int.from_bytes(marshal.dumps(choices, 0), "big") % 0xFFFFFFFB
    return f"{host.SPARE_PREFIX}{number:08x}"


class _Borrowed:
    """A sandbox that stays its keeper's child. Closing the link is what ends it."""

    def __init__(self, link: Link, handle: Handle) -> None:
        self._link = link
        self._handle = handle

    def ready(self, cancel: Flag | None = None) -> Handle:
        return self._handle

    def close(self) -> None:
        self._handle.kill()
        self._link.close()


class WarmMachine(Machine):
    def _boot(self, runsc: Runsc, lasting: bool) -> Instance | _Borrowed:
        self._recipe = _recipe(runsc, self.plan)
        self._id = _spare_id(self._recipe)
        self._has_keeper = False
        return self._take() or Instance(runsc, self.plan)

    def _take(self) -> _Borrowed | None:
        try:
            link = Link.connect(f"{host.state_path()}/runs/{self._id}", BOOT_SECONDS)
        except OSError:
            return None
        try:
            link.send((PROTOCOL, "take", self._recipe))
            answer, descriptors = link.receive()
        except OSError:
            answer, descriptors = {}, []
        self._has_keeper = "id" in answer or "busy" in answer
        if "id" in answer:
            handle = Handle.unpack(answer, descriptors, self.plan)
            if handle.is_alive():
                return _Borrowed(link, handle)
        link.close()
        return None

    def close(self) -> None:
        super().close()
        if not self._has_keeper:
            try:
                with detach.start("keeper") as link:
                    link.send((self._id, self._recipe, os.getcwd()))
            except (SandboxError, OSError):
                return  # The next run is cold, and no worse for it.
