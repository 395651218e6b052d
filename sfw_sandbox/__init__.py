"""Run untrusted commands under gVisor, with no Docker, image, root or daemon.

The names in `__all__`, and those of `sfw_sandbox.aio`, are the whole public interface. Each is
imported on first use, because the CLI and the worker both pass through here on every run.
"""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.background import Run, create, prune, ps, start
    from ._api.caches import list_caches, remove_caches
    from ._api.calls import run, run_code
    from ._api.changes import Changes
    from ._api.doctor import doctor, setup
    from ._api.dryrun import dry_run
    from ._api.files import FileInfo
    from ._api.foreground import Foreground
    from ._api.pool import Pool
    from ._api.reexec import is_sandboxed, reexec
    from ._api.sandbox import Sandbox
    from ._api.session import Session
    from ._api.status import Status
    from ._code.artifacts import Artifact, ArtifactRules
    from ._code.results import CodeResult
    from ._config.config import Config, Mount
    from ._config.errors import (
        ConflictError,
        LauncherError,
        SandboxError,
        TooLargeError,
        UnknownIdError,
        WaitTimeoutError,
    )
    from ._config.limits import Limits
    from ._config.result import CommandError, Result

# The public names of each module.
_HOMES = {
    "_api.background": "Run create prune ps start",
    "_api.caches": "list_caches remove_caches",
    "_api.changes": "Changes",
    "_api.doctor": "doctor setup",
    "_api.dryrun": "dry_run",
    "_api.files": "FileInfo",
    "_api.foreground": "Foreground",
    "_api.calls": "run run_code",
    "_api.pool": "Pool",
    "_api.reexec": "is_sandboxed reexec",
    "_api.sandbox": "Sandbox",
    "_api.session": "Session",
    "_api.status": "Status",
    "_code.artifacts": "Artifact ArtifactRules",
    "_code.results": "CodeResult",
    "_config.config": "Config Mount",
    "_config.errors": "ConflictError LauncherError SandboxError TooLargeError UnknownIdError "
    "WaitTimeoutError",
    "_config.limits": "Limits",
    "_config.result": "CommandError Result",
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
    "Foreground",
    "LauncherError",
    "Limits",
    "Mount",
    "Pool",
    "Result",
    "Run",
    "Sandbox",
    "SandboxError",
    "Session",
    "Status",
    "TooLargeError",
    "UnknownIdError",
    "WaitTimeoutError",
    "create",
    "doctor",
    "dry_run",
    "is_sandboxed",
    "list_caches",
    "prune",
    "ps",
    "reexec",
    "remove_caches",
    "run",
    "run_code",
    "setup",
    "start",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
