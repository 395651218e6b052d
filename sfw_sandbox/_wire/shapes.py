"""The shapes of what the host marshals to the worker. Only the type checker imports this."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict


class HomeSetup(TypedDict):
    """See `Home` in _fs/home.py. Each place comes with the path that is mounted there.

    `fixed` are those of `carried` that no job can change. An image's own home counts as named.
    """

    path: bytes
    kind: Literal["scratch", "kept", "named"]
    size: int
    carried: dict[bytes, bytes]
    fixed: list[bytes]
    copied: list[bytes]
    layered: dict[bytes, bytes]
    programs: dict[bytes, bytes]


class ImageSetup(TypedDict):
    """places: the outermost mounts. files, links: ours, to be made in the image's layer.

    ways: the directories and links that lead to mounts, the innermost first.
    capabilities: root's. tmp_size: 0 unless `/tmp` is to have a limit of its own.
    """

    places: list[bytes]
    files: list[bytes]
    ways: list[bytes]
    links: dict[bytes, bytes]
    workdirs: list[bytes]
    tmp_size: int
    capabilities: list[int]
    allows_suid: bool


class Setup(TypedDict):
    """The channel's first packet."""

    user: tuple[int, int]
    capabilities: list[int]
    image: ImageSetup | None
    home: HomeSetup
    filter: bytes
    rlimits: dict[int, int]
    links: dict[bytes, bytes]
    copies: dict[bytes, bytes]
    home_files: dict[bytes, bytes]
    mounts: list[bytes]
    scratch: list[bytes]
    closed: list[bytes]
    is_long_lived: bool
    cow: dict[bytes, bytes]
    keep: list[bytes]
    covers: list[bytes]
    proxy: bool
    forwards: list[int]
    names: list[bytes]
    nat_table: bytes
    loopback: list[tuple[str, int]]
    probe: bool
    signals_resize: bool


class Order(TypedDict):
    """What starts a job."""

    argv: list[bytes]
    env: dict[bytes, bytes]
    workdir: bytes
    umask: int
    user: bytes
    is_only_job: bool
    task: Sequence[Any]
    directories: list[bytes]
    files: dict[bytes, bytes]
    watch: bytes | None
    terminal: tuple[bytes, bytes] | None
    stdin: str
    outputs: list[list[int]]
    stack: int
    # The numbers of further inputs, and where to start in each input that is a file.
    inputs: list[int]
    offsets: dict[int, int]
    # Tighter limits than the sandbox's, and whether nothing that it starts may outlive it.
    rlimits: dict[int, int]
    kills_leftovers: bool
    # Whether it stays, to take a later job; and what to tell such a process in place of a start.
    is_standby: bool
    handover: bytes
