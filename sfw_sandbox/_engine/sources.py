"""Where a job's sandbox comes from.

`Cold` boots one. `Ready` (reserve.py) and `Warm` (_daemon/warm.py) take one that was booted ahead,
and `Attached` (_daemon/attached.py) joins a long-lived one.
"""

from __future__ import annotations

import os

from .._model.caller import Caller
from .._model.config import checked_config
from .._model.errors import SandboxError
from .._plan.planner import Planner
from .._runsc import runsc
from .._sys.exits import ExitStack
from .._wire import layout
from . import cancellation
from .container import Container, Hints

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._launch.handle import Handle
    from .._model.config import Config
    from .._plan.plan import Plan
    from .._store.records import Record
    from .rescue import Rescue


def prepare(
    config: Config | None,
    programs: Sequence[str] = (),
    caller: Caller | None = None,
    *,
    lasting: bool = False,
    waits: bool = False,
    is_dry_run: bool = False,
) -> Plan:
    if os.path.exists(layout.MARKER) and not os.access(layout.MARKER, os.W_OK):
        raise SandboxError(
            "already inside a sandbox, and gVisor does not nest; run the command directly"
        )
    caller = caller or Caller()
    config, runtime = checked_config(config), runsc.find(caller)
    plan = Planner(config, caller, is_dry_run).plan(runtime, programs, lasting=lasting, waits=waits)
    if plan.boot.workspace and (config.continue_ or config.from_id):
        from .._cow import stored

        plan = plan.replace(base=config.from_id or stored.latest(plan.boot.workspace.directory))
    return plan


class Source:
    def supply(self, exits: ExitStack) -> tuple[Plan, Callable[[], Handle]]:
        """The plan, and a function that waits for its sandbox. `exits` ends that or returns it."""
        raise NotImplementedError

    def acquire(self, command: Sequence[str] = (), record: Record | None = None) -> Container:
        """A container for one job. Its changes go into `record`, or a new one for `command`."""
        exits = ExitStack()
        try:
            return _attach(*self.supply(exits), exits, command, record)
        except BaseException:
            exits.close(failed=True)
            raise


def _attach(
    plan: Plan,
    wait_for_boot: Callable[[], Handle],
    exits: ExitStack,
    command: Sequence[str],
    record: Record | None,
) -> Container:
    # All that needs no sandbox happens while it boots.
    notices = _claim_writable_mounts(plan, exits)
    if plan.guards_locks:
        from .locking import LockGuard

        locks = LockGuard(plan)
        exits.callback(lambda: locks.close(may_still_run=exits.failed))
    rescues = _rescues(plan)
    if plan.allow_net or plan.forward:
        from .._net.proxy import Proxy
    if plan.publish:
        from .._net.publisher import Publisher

        publisher = Publisher()
        exits.callback(publisher.close)
        publisher.listen(plan.publish)
    if plan.boot.workspace:
        from .._cow.recorder import Recorder
        from .._cow.stacking import Base
        from . import tasks

        if base := Base(plan) if plan.base else None:
            exits.callback(base.close)
    container = Container(plan, wait_for_boot(), exits)
    container.notices += notices
    if plan.job.limits.total_memory_mib and not container.handle.meter.memory_files:
        raise SandboxError(
            "cannot measure memory under this runsc, so its limit would not hold; "
            "run `sfw-sandbox setup --force`, or add -m none"
        )
    if plan.boot.workspace and base:
        tasks.restore(container, base)
        container.notices += base.notices
    if container.handle.masks:
        container.handle.masks.catch_up()
    if plan.guards_locks:
        container.locks = locks
        container.notices += locks.start(container.handle)
    container.attachments.append(Hints(container))
    for rescue in rescues:
        rescue.attach(container)
    if container.handle.sink:
        from .._trace.sink import Trace

        container.trace = Trace(container.handle.sink, plan)
        container.attachments.append(container.trace)
    if plan.allow_net or plan.forward:
        container.proxy = Proxy(container.handle, plan)
        container.attachments.append(container.proxy)
        exits.callback(container.proxy.close)
    if plan.publish:
        publisher.start(container.handle)
        container.ports = publisher.ports
        container.notices += publisher.notices
    # Last, because it stores the result.
    if plan.boot.workspace:
        read_layer = tasks.layer_reader(container)
        container.recorder = Recorder(container.handle, plan, read_layer, command, record, base)
        container.attachments.append(container.recorder)
        exits.callback(container.recorder.close)
    return container


def _claim_writable_mounts(plan: Plan, exits: ExitStack) -> list[str]:
    """Notices about whoever else uses them."""
    if not plan.boot.view().writable_mounts():
        return []
    from .._store import writers

    claim = writers.Claim(plan)
    exits.callback(claim.close)
    return writers.notices(plan, claim) if plan.guards_locks else []


def _rescues(plan: Plan) -> list[Rescue]:
    tops = [
        bind.source
        for bind in plan.boot.view().writable_mounts()
        if bind.is_directory and bind.source == bind.destination
        if os.path.dirname(bind.source) in layout.SHARED_SCRATCH
    ]
    if not tops:
        return []
    from .rescue import Rescue

    return list(map(Rescue, tops))


class Cold(Source):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def supply(self, exits: ExitStack) -> tuple[Plan, Callable[[], Handle]]:
        from .._launch.boot import RunscProcess  # A warm run does without.

        plan = _hold_home(self.plan, exits)
        process = RunscProcess(plan.boot)
        exits.callback(process.close)
        return plan, lambda: process.ready(cancellation.current())


def _hold_home(plan: Plan, exits: ExitStack) -> Plan:
    """Locks do not pass between sandboxes, so a second run gets the plan without its cache."""
    if not plan.home:
        return plan
    from .._store.homes import Lease

    lease = Lease(plan.home)
    exits.callback(lease.close)
    if lease.take(plan.advice.repository or plan.advice.cwd or "", plan.boot):
        return plan
    notice = "another run holds the cache, so this one has a throwaway home; see `cache list`"
    return plan.replace(
        boot=plan.boot.replace(
            mounts=[m for m in plan.boot.mounts if m.destination != layout.HOME]
        ),
        advice=plan.advice.replace(notices=[*plan.advice.notices, notice]),
    )
