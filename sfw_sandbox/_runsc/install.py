"""Installing runsc into the user's data directory, without root."""

import fcntl
import os
import tempfile
from pathlib import Path

from .._model.caller import Caller
from .._model.errors import SandboxError, describe
from .._plan.plan import Runsc
from .._sys.removal import remove
from . import apt, runsc, upstream
from .upstream import Progress


def install(source: str, force: bool, progress: Progress) -> tuple[Runsc, bool]:
    """A supported runsc, and whether it had to be fetched."""
    target = Path(runsc.installed_path())
    store = target.parent.parent.resolve()
    try:
        store.mkdir(parents=True, exist_ok=True)
        with open(store / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not force and (present := _already_there()):
                return present, False
            for leftover in store.glob("partial-*"):
                remove(str(leftover))
            with tempfile.TemporaryDirectory(prefix="partial-", dir=store) as staging:
                _activate(_fetch(source, Path(staging), progress), Path(staging), store)
    except OSError as error:
        raise SandboxError(
            f"cannot install runsc ({describe(error)}); set XDG_DATA_HOME to a writable directory"
        ) from None
    return runsc.inspect(str(target)), True


def _already_there() -> Runsc | None:
    caller = Caller()
    try:
        found = runsc.find(caller)
    except SandboxError:
        if caller.environ.get(runsc.VARIABLE, "").strip():
            raise  # Whatever was installed, the variable would still hide it.
        return None
    return found if found.is_supported else None


def _fetch(source: str, staging: Path, progress: Progress) -> Path:
    """A directory with a verified, supported runsc in it."""
    routes = {"apt": apt.fetch, "upstream": upstream.fetch}
    if source != "auto":
        routes = {source: routes[source]}
    elif not apt.is_available():
        del routes["apt"]
    failures = []
    for name, fetch in routes.items():
        (staging / name).mkdir()
        try:
            directory = fetch(staging / name, progress)
            fetched = runsc.inspect(str(directory / "runsc"))
            if fetched.date and not fetched.is_supported:
                raise SandboxError(f"its runsc {fetched.version} is too old")
        except SandboxError as error:
            failures.append(f"{name}: {error}")
        else:
            return directory
    raise SandboxError(
        f"cannot get runsc ({'; '.join(failures)}); try again, "
        f"or install gVisor yourself and set {runsc.VARIABLE}"
    )


def _activate(directory: Path, staging: Path, store: Path) -> None:
    """Switch the `current` link in one step. The last build stays, for sandboxes still booting."""
    current = store / "current"
    previous = current.resolve()
    with open(directory / "runsc", "rb") as binary:
        os.fsync(binary.fileno())
    build = directory.rename(store / f"build-{os.urandom(4).hex()}")
    (staging / "link").symlink_to(build.name)
    (staging / "link").rename(current)
    for old in store.glob("build-*"):
        if old.resolve() not in (build.resolve(), previous):
            remove(str(old))
