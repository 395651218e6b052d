"""Run untrusted commands under gVisor, with no Docker, image, root or daemon.

The names in `__all__`, and those of `sfw_sandbox.aio`, are the whole public interface. Each is
imported on first use, because the CLI and the worker both pass through here on every run.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.background import Run, prune, ps, start
    from ._api.changes import Changes
    from ._api.commands import run
    from ._api.files import FileInfo
    from ._api.pool import Pool
    from ._api.reexec import reexec
    from ._api.sandbox import Sandbox
    from ._api.status import Status
    from ._code.artifacts import Artifact, ArtifactRules
    from ._code.snippets import CodeResult, run_code
    from ._engine.sources import is_sandboxed
    from ._model.config import Config, Mount
    from ._model.errors import (
        CommandError,
        ConflictError,
        SandboxError,
        UnknownIdError,
        WaitTimeoutError,
    )
    from ._model.limits import Limits
    from ._model.result import Result

_HOMES = {
    "_code.artifacts": ("Artifact", "ArtifactRules"),
    "_api.background": ("Run", "prune", "ps", "start"),
    "_api.changes": ("Changes",),
    "_api.commands": ("run",),
    "_api.files": ("FileInfo",),
    "_engine.sources": ("is_sandboxed",),
    "_api.pool": ("Pool",),
    "_api.reexec": ("reexec",),
    "_api.sandbox": ("Sandbox",),
    "_code.snippets": ("CodeResult", "run_code"),
    "_api.status": ("Status",),
    "_model.config": ("Config", "Mount"),
    "_model.errors": (
        "CommandError",
        "ConflictError",
        "SandboxError",
        "UnknownIdError",
        "WaitTimeoutError",
    ),
    "_model.limits": ("Limits",),
    "_model.result": ("Result",),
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
