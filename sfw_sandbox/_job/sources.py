"""Where a job's sandbox comes from.

`Cold` boots one. `Ready` (reserve.py) and `Warm` (_daemon/warm.py) take one that was booted ahead,
and `Attached` (_daemon/attached.py) joins a long-lived one.
"""

from __future__ import annotations

from .._config.caller import Caller
from .._config.config import caller_for, checked_config
from .._config.errors import SandboxError
from .._config.units import MIB
from .._explain.hinting import Hints
from .._runsc import cancellation, runsc
from .._runsc.lease import Attachment, Lease
from .._sys.system import ExitStack
from .._wire import layout
from .planner import Planner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from .._config.config import Config
    from .._image.stored import Image
    from .._runsc.boot import RunscProcess
    from .._runsc.handle import Handle
    from .._runsc.plan import BootSpec, Plan
    from .._store.records import Record


def prepare(
    config: Config | None,
    programs: Sequence[str] = (),
    caller: Caller | None = None,
    *,
    is_long_lived: bool = False,
    waits: bool = False,
    is_supervised: bool = False,
    is_dry_run: bool = False,
    image: Image | None = None,
) -> Plan:
    """`image` is for one that has no name, such as that of a build's step."""
    if layout.is_in_a_sandbox():
        raise SandboxError(
            "already inside a sandbox, and gVisor does not nest; run the command directly"
        )
    config = checked_config(config)
    caller = caller or caller_for(config)
    runtime = runsc.find(caller)
    kind = {"is_long_lived": is_long_lived, "waits": waits, "is_supervised": is_supervised}
    planner = Planner(config, caller, is_dry_run=is_dry_run, **kind)
    if config.image and not image:
        from .imagesystem import find_image

        image = find_image(config, is_dry_run=is_dry_run)
    plan = planner.in_image(runtime, image) if image else planner.on_host(runtime, programs)
    if plan.boot.workspace and (config.continue_ or config.from_id):
        from .._cow import stored

        plan = plan.replace(base=config.from_id or stored.latest(plan.boot.workspace.directory))
    return plan


class Source:
    def supply(self, exits: ExitStack) -> tuple[Plan, Callable[[], Handle]]:
        """The plan, and a function that waits for its sandbox. `exits` ends that or returns it."""
        raise NotImplementedError

    def acquire(self, command: Sequence[str] = (), record: Record | None = None) -> Lease:
        """A container for one job. Its changes go into `record`, or a new one for `command`."""
        exits, attachments = ExitStack(), list[Attachment]()
        try:
            plan, wait_for_boot = self.supply(exits)
            exits.callback(lambda: _close(attachments, failed=exits.failed))
            for attachment in _attachments(plan, command, record):
                attachments.append(attachment)  # One by one, so that each is closed.
            lease = Lease(plan, wait_for_boot(), exits)
            if plan.job.limits.total_memory_mib and not lease.handle.meter.memory_files:
                raise SandboxError(
                    "cannot measure memory under this runsc, so its limit would not hold; "
                    "run `sfw-sandbox setup --force`, or add -m none"
                )
            if plan.boot.has_layer and (plan.job.limits.disk or "disk" not in plan.job.chosen):
                meter = lease.handle.meter
                meter.layer_limit = (plan.job.limits.disk or 0) * MIB or meter.room_for_layer()
            for attachment in attachments:
                attachment.start(lease)
            lease.attachments += attachments
            lease.handle.catch_up()
            return lease
        except BaseException:
            exits.close(failed=True)
            raise


def _attachments(plan: Plan, command: Sequence[str], record: Record | None) -> Iterator[Attachment]:
    """In the order in which they start and close. Each is imported only by a run that uses it."""
    yield Hints()
    if plan.boot.workspace:
        from .._cow.recorder import Recorder

        # Loaded now, not after a failure: by then an upgrade may have replaced the package.
        from .._explain import hints, keptout  # noqa: F401

        yield (recorder := Recorder(plan, plan.without_values(command), record))
    if plan.boot.view().writable_mounts():
        from .._store.writers import Claim

        yield Claim(plan)
    if plan.guards_locks:
        from .locking import LockGuard

        yield LockGuard(plan)
    for top, source in plan.boot.removable_mounts().items():
        if plan.boot.scratch_above(top):
            from .rescue import Rescue

            is_workspace = plan.boot.workspace and top == plan.boot.workspace.directory
            yield Rescue(top, source, recorder.displaced if is_workspace else None)
    if plan.boot.process.is_traced:
        from .._explain.trace import Trace

        yield Trace()
    if plan.boot.network.has_proxy or plan.forward:
        from .._net.proxy import Proxy

        yield Proxy(plan, record.id if record else None)
    if plan.publish:
        from .._net.publisher import Publisher

        yield Publisher(plan.publish)


def _close(attachments: list[Attachment], *, failed: bool) -> None:
    if attachments:
        try:
            attachments.pop(0).close(failed=failed)
        finally:
            _close(attachments, failed=failed)


def start_sandbox(boot: BootSpec) -> RunscProcess:
    from .._runsc.boot import RunscProcess  # A warm run does without.

    listen = hold = None
    if boot.process.is_traced:
        from .._explain.trace import Sink

        listen = Sink
    if boot.image and boot.image.id:
        from .._image import stored

        hold = stored.hold(boot.image.stored)
    return RunscProcess(boot, listen, hold)


class Cold(Source):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def supply(self, exits: ExitStack) -> tuple[Plan, Callable[[], Handle]]:
        plan = _hold_home(self.plan, exits)
        process = start_sandbox(plan.boot)
        exits.callback(process.close)
        return plan, lambda: process.ready(cancellation.current())


def _hold_home(plan: Plan, exits: ExitStack) -> Plan:
    """Locks do not pass between sandboxes, so a second run gets the plan without its cache."""
    if not plan.kept_home:
        return plan
    from .._store.homes import HomeLock

    lock = HomeLock(plan.kept_home)
    exits.callback(lock.close)
    if lock.take(plan.advice.repository or plan.advice.cwd or "", plan.boot):
        return plan
    notice = "another run holds the cache, so this one has a throwaway home; see `cache list`"
    return plan.replace(
        boot=plan.boot.replace(
            mounts=[m for m in plan.boot.mounts if m.destination != layout.KEPT_HOME]
        ),
        advice=plan.advice.replace(notices=[*plan.advice.notices, notice]),
    )
