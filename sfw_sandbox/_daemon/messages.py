"""What is said to a supervisor or a keeper.

A daemon outlives an upgrade, so each request starts with the sender's `BUILD`. Another build may
not run jobs in its sandbox, but "progress", "signal" and "save" serve any, and must stay as they
are: an upgrade is to strand nobody's work.
"""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypedDict

from .._config.errors import SandboxError
from .._config.types import Plain
from .._store.records import Fields

# A checksum of the source, so that two installations of the same code can share a sandbox.
BUILD = sum(zlib.crc32(path.read_bytes()) for path in Path(__file__).parents[1].glob("_*/*.py"))

Request = (
    tuple[Literal["progress"], float]  # Since this moment on the monotonic clock.
    | tuple[Literal["signal"], int]
    | tuple[Literal["save"]]
    | tuple[Literal["allow"], list[str], bool]  # Hosts, and whether to remove them.
    | tuple[Literal["moved-out"]]
    | tuple[Literal["waiting"]]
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
    secrets: Plain
    network_hints: list[str]
    trace: Plain | None
    ending: Plain | None
    message: str
    # To "before-job", which comes once the guards have caught up with the host.
    notices: list[str]
    masks: list[Plain]
    refusal: str
    layer: tuple[float, int]
    # To "allow", and to both of the above.
    allow_net: list[str]
    # To "save" and "before-job": the run is ending, and its record will have the final set.
    too_late: bool
    # To "moved-out" and "waiting". See `Attachment`.
    moved_out: list[str]
    changes: Plain | None
    # To "attach" and "take", with the handle's descriptors. `runsc` is a pid.
    build: int
    id: str
    runsc: int
    plan: Plain
    busy: bool


def other_build(sandbox_id: str) -> SandboxError:
    return SandboxError(
        f"{sandbox_id} was started by another version of sfw-sandbox; end it with "
        f"`sfw-sandbox rm --force {sandbox_id}`, which keeps its changes, and start a new one"
    )


class Start(TypedDict):
    """The first message to a new supervisor."""

    build: int
    record: Fields
    plan: Plain
    vault: Mapping[str, object]
    tied: bool
    stdin: bool
    is_on_terminal: bool
    report: str | None
