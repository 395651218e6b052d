"""Run untrusted commands under gVisor, with no Docker, image, root or daemon.

The names in `__all__`, and those of `sfw_sandbox.aio`, are the whole public interface. Each is
imported on first use, because the CLI and the worker both pass through here on every run.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.artifacts import Artifact, ArtifactRules
    from ._api.background import Run, prune, ps, start
    from ._api.changes import Changes
    from ._api.commands import run
    from ._api.files import FileInfo
    from ._api.machine import is_sandboxed
    from ._api.pool import Pool
    from ._api.reexec import reexec
    from ._api.sandbox import Sandbox
    from ._api.snippets import CodeResult, run_code
    from ._api.status import Status
    from ._policy.config import Config, Mount
    from ._policy.errors import (
        CommandError,
        ConflictError,
        SandboxError,
        UnknownIdError,
        WaitTimeoutError,
    )
    from ._policy.limits import Limits
    from ._policy.result import Result

_HOMES = {
    "_api.artifacts": ("Artifact", "ArtifactRules"),
    "_api.background": ("Run", "prune", "ps", "start"),
    "_api.changes": ("Changes",),
    "_api.commands": ("run",),
    "_api.files": ("FileInfo",),
    "_api.machine": ("is_sandboxed",),
    "_api.pool": ("Pool",),
    "_api.reexec": ("reexec",),
    "_api.sandbox": ("Sandbox",),
    "_api.snippets": ("CodeResult", "run_code"),
    "_api.status": ("Status",),
    "_policy.config": ("Config", "Mount"),
    "_policy.errors": (
        "CommandError",
        "ConflictError",
        "SandboxError",
        "UnknownIdError",
        "WaitTimeoutError",
    ),
    "_policy.limits": ("Limits",),
    "_policy.result": ("Result",),
}

__all__ = [
    "Artifact",
    "ArtifactRules",
    "Changes",
    "CodeResult",
    "CommandError",
    "Config",
    "ConflictError",
    "FileInfo",
    "Limits",
    "Mount",
    "Pool",
    "Result",
    "Run",
    "Sandbox",
    "SandboxError",
    "Status",
    "UnknownIdError",
    "WaitTimeoutError",
    "is_sandboxed",
    "prune",
    "ps",
    "reexec",
    "run",
    "run_code",
    "start",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
