"""One job's use of a sandbox, with the host's side of each feature attached."""

from __future__ import annotations

from .._config.value import Value
from .._sys.system import ExitStack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._config.result import Result
    from .._config.types import Plain
    from .._fs.masks import Mask
    from .handle import Handle
    from .plan import JobSpec, Plan

# The order in which attachments add to a result.
NETWORK, EXPLAIN, COLLECT, OBSERVE, STORE = range(5)


class Ending(Value):
    """What is known of a job's end, besides its result.

    output: the last of it. left_files: whether the directory that it was to `watch` holds any.
    """

    spec: JobSpec
    output: bytes = b""
    could_not_start: bool = False
    left_files: bool = False


class Attachment:
    """The host's side of a feature. It is made while the sandbox boots, and needs none for that.

    In a long-lived sandbox it lives in the supervisor, which calls `before_job`, `status` and
    `save` on behalf of other processes.
    """

    order = OBSERVE

    def start(self, lease: Lease) -> None:
        """The sandbox is ready, and no job has run yet."""

    def before_job(self) -> list[str]:
        """Catch up with the host, and return any notices. Raising refuses the job."""
        return []

    def asides(self) -> list[str]:
        """What a person at a terminal should know, though nothing is amiss."""
        return []

    def status(self, since: float) -> Plain:
        """Its fields of a status, from that moment on the monotonic clock."""
        return {}

    def save(self) -> bool:
        """Store what must outlast a kill. False if the run is ending, which will do that."""
        return True

    def waiting(self) -> Plain | None:
        """The counts of the changes that have not been applied, if there are any."""
        return None

    def moved_out(self) -> list[str]:
        """The host's files whose content the workspace now holds only in scratch."""
        return []

    def finish(self, result: Result, ending: Ending) -> Result:
        """The result with this feature's part added."""
        return result

    def close(self, *, failed: bool) -> None:
        """This comes even if `start` never did, and before the sandbox ends."""


class Lease:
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
        # Whether the sandbox stays, once its job is over, until its changes can be saved.
        self.waits_for_room = False
        # The plan's notices, and those that hold for this moment only.
        self.notices = list(plan.advice.notices)
        # A long-lived sandbox may have gained some since its boot.
        self.supervisors_masks: list[Mask] = []

    def masks(self) -> list[Mask]:
        return self.supervisors_masks or self.handle.masks_in_force()

    def asides(self) -> list[str]:
        return [line for attachment in self.attachments for line in attachment.asides()]

    def status(self, since: float = 0.0) -> Plain:
        return {k: part for each in self.attachments for k, part in each.status(since).items()}

    def moved_out(self) -> list[str]:
        return [path for attachment in self.attachments for path in attachment.moved_out()]

    def waiting(self) -> Plain | None:
        return next(filter(None, (attachment.waiting() for attachment in self.attachments)), None)

    def conclude(self, result: Result, ending: Ending | None) -> Result:
        """Every result passes through here. Without an `ending` the launcher has failed, and the
        result is only stored.
        """
        for attachment in sorted(self.attachments, key=lambda attachment: attachment.order):
            if ending or attachment.order == STORE:
                result = attachment.finish(result, ending or Ending(self.plan.job))
        return result

    def bare(self, *, is_shared: bool = False) -> Lease:
        """The same sandbox for a step before, after or beside the job, without the attachments."""
        return Lease(self.plan, self.handle, is_shared=is_shared or self.is_shared)

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self.attachments.clear()  # Some refer back to us.
        self.exits.close(failed=kind is not None)
