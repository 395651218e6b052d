"""Run untrusted commands under gVisor, with no Docker, root or daemon.

The names in `__all__`, and those of `sfw_sandbox.aio`, are the whole public interface. Each is
imported on first use, because the CLI and the worker both pass through here on every run.
"""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.background import (
        Run as Run,
        create as create,
        prune as prune,
        ps as ps,
        start as start,
    )
    from ._api.building import build_image as build_image
    from ._api.caches import list_caches as list_caches, remove_caches as remove_caches
    from ._api.calls import run as run, run_code as run_code
    from ._api.changes import Changes as Changes
    from ._api.doctor import doctor as doctor, setup as setup
    from ._api.dryrun import dry_run as dry_run
    from ._api.files import FileInfo as FileInfo
    from ._api.foreground import Foreground as Foreground
    from ._api.images import (
        export_image as export_image,
        import_image as import_image,
        list_images as list_images,
        pull_image as pull_image,
        remove_image as remove_image,
    )
    from ._api.pool import Pool as Pool
    from ._api.reexec import is_sandboxed as is_sandboxed, reexec as reexec
    from ._api.resuming import Resumed as Resumed
    from ._api.sandbox import Sandbox as Sandbox
    from ._api.session import Session as Session
    from ._api.shell import (
        find_shell as find_shell,
        start_shell as start_shell,
        stop_shell as stop_shell,
    )
    from ._api.status import Status as Status
    from ._code.artifacts import Artifact as Artifact, ArtifactRules as ArtifactRules
    from ._code.results import CodeResult as CodeResult
    from ._config.config import Config as Config, Mount as Mount, Secret as Secret
    from ._config.errors import (
        ConflictError as ConflictError,
        LauncherError as LauncherError,
        NoDirectoryError as NoDirectoryError,
        SandboxError as SandboxError,
        TooLargeError as TooLargeError,
        UnknownIdError as UnknownIdError,
        UnknownUserError as UnknownUserError,
        WaitTimeoutError as WaitTimeoutError,
    )
    from ._config.limits import Limits as Limits
    from ._config.result import CommandError as CommandError, Result as Result

# The public names of each module.
_HOMES = {
    "_api.background": "Run create prune ps start",
    "_api.building": "build_image",
    "_api.caches": "list_caches remove_caches",
    "_api.changes": "Changes",
    "_api.doctor": "doctor setup",
    "_api.dryrun": "dry_run",
    "_api.files": "FileInfo",
    "_api.foreground": "Foreground",
    "_api.images": "export_image import_image list_images pull_image remove_image",
    "_api.calls": "run run_code",
    "_api.pool": "Pool",
    "_api.reexec": "is_sandboxed reexec",
    "_api.resuming": "Resumed",
    "_api.sandbox": "Sandbox",
    "_api.session": "Session",
    "_api.shell": "find_shell start_shell stop_shell",
    "_api.status": "Status",
    "_code.artifacts": "Artifact ArtifactRules",
    "_code.results": "CodeResult",
    "_config.config": "Config Mount Secret",
    "_config.errors": "ConflictError LauncherError NoDirectoryError SandboxError TooLargeError "
    "UnknownIdError UnknownUserError WaitTimeoutError",
    "_config.limits": "Limits",
    "_config.result": "CommandError Result",
}

if not TYPE_CHECKING:
    __all__ = sorted(" ".join(_HOMES.values()).split())

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
