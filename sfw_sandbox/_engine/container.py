"""A booted sandbox as one job has it, with the host's side of each feature attached."""

from __future__ import annotations

import os

from .._sys.exits import ExitStack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from .._cow.recorder import Recorder
    from .._launch.handle import Handle
    from .._launch.inputs import Input
    from .._launch.outputs import Output
    from .._launch.running import RunningJob
    from .._model.result import Result
    from .._net.proxy import Proxy
    from .._plan.masks import Mask
    from .._plan.plan import Plan
    from .._trace.sink import Trace
    from .locking import LockGuard

    class Attachment(Protocol):
        def after_job(self, result: Result, job: RunningJob) -> Result:
            """The result with this feature's part added."""


class Container:
    """`is_shared` says that other jobs may be running in the same sandbox.

    Whatever must be closed is put on `exits` as it is made, the sandbox itself first.
    """

    def __init__(
        self, plan: Plan, handle: Handle, exits: ExitStack | None = None, *, is_shared: bool = False
    ) -> None:
        self.plan = plan
        self.handle = handle
        self.exits = exits or ExitStack()
        self.is_shared = is_shared
        self.attachments: list[Attachment] = []
        # Streams that attachments want from the job, besides stdout and stderr.
        self.outputs: list[Output] = []
        self.inputs: dict[int, Input] = {}
        # The plan's notices, and those that hold for this moment only.
        self.notices = list(plan.advice.notices)
        # A long-lived sandbox may have gained some since its boot.
        self.supervisors_masks: list[Mask] = []
        # A supervisor answers for these while the job runs.
        self.trace: Trace | None = None
        self.proxy: Proxy | None = None
        self.recorder: Recorder | None = None
        self.locks: LockGuard | None = None
        self.ports: list[dict[str, object]] | None = None

    def masks(self) -> list[Mask]:
        return self.supervisors_masks or self.handle.masks_in_force()

    def asides(self) -> list[str]:
        """What a person at a terminal should know, though nothing is amiss."""
        claims = self.locks.claims() if self.locks else []
        if not (masks := self.masks()):
            return claims
        from .._plan import keptout

        return keptout.summary(self.plan, masks) + claims

    def bare(self) -> Container:
        """The same sandbox for a step before or after the job, without the attachments."""
        return Container(self.plan, self.handle, is_shared=self.is_shared)

    def __enter__(self) -> Container:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self.attachments.clear()  # Some refer back to us.
        self.exits.close(failed=kind is not None)


class Hints:
    """The attachment that adds the notices, and after a failure the flags that may help."""

    def __init__(self, container: Container) -> None:
        self._plan = container.plan
        self._notices = container.notices
        self._masks = container.masks
        self._locks = container.locks

    def after_job(self, result: Result, job: RunningJob) -> Result:
        found = [*self._notices, *self._plan.advice.remarks]
        output = b"\n".join(stream.tail for stream in job.outputs)
        program = job.spec.argv[0] if job.could_not_start and job.spec.argv else None
        lacks_settings = any(self._plan.advice.left_out.values())
        if not result.ok and (output.strip() or program or result.signal or lacks_settings):
            from .._plan import hints

            plan = self._plan.replace(job=job.spec)
            found += hints.for_failure(plan, program, os.fsdecode(output), result.signal)
        if self._locks and not result.ok:
            found += [text for text in self._locks.late_notices() if text not in found]
        masks = self._masks()
        if masks and not result.ok and result.status in ("exited", "signaled"):
            from .._plan import keptout

            found += keptout.ways_to_show(self._plan, masks, f"{program} {os.fsdecode(output)}")
        return result.replace(hints=found, kept_out=sorted(m.hides for m in masks) or None)
