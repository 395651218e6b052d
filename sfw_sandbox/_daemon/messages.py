"""What is said to a supervisor or a keeper.

A daemon outlives an upgrade, so no request or field may go or change its meaning.
"""

from typing import Literal, TypedDict

from .._model.types import Plain
from .._store.records import Fields

Request = (
    tuple[Literal["progress"], float]  # Since this moment on the monotonic clock.
    | tuple[Literal["signal"], int]
    | tuple[Literal["save"]]
    | tuple[Literal["attach"]]
    | tuple[Literal["before-job"]]
    | tuple[Literal["stdin"]]  # The reply has a descriptor, if that is open.
    | tuple[Literal["close-stdin"]]
    | tuple[Literal["take"], Plain]  # The `BootSpec` that is wanted.
    | tuple[Literal["retire"]]
)


class Reply(TypedDict, total=False):
    failure: str
    # To "progress". `ending` is the verdict, once the sandbox is being ended.
    cpu_seconds: float
    peak_memory_mib: float
    memory_mib: float
    denied_hosts: list[str] | None
    contacted_hosts: list[str] | None
    trace: Plain | None
    ending: Plain | None
    # To "before-job", which comes once the guards have caught up with the host.
    notices: list[str]
    masks: list[Plain]
    # To "save": the run is ending, and its record will have the final set.
    too_late: bool
    # To "attach" and "take", with the handle's descriptors. `runsc` is a pid.
    id: str
    runsc: int
    plan: Plain
    busy: bool


class Start(TypedDict):
    """The first message to a new supervisor."""

    record: Fields
    plan: Plain
    tied: bool
    stdin: bool
    is_on_terminal: bool
    report: str | None
