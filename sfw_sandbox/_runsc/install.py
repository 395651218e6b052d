"""Installing runsc into the user's data directory, without root."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .._config.caller import Caller
from .._config.errors import SandboxError, describe
from .._config.types import Progress
from .._sys.files import remove
from . import apt, runsc, upstream
from .plan import Runsc

# Boots a build, and raises SandboxError if that fails. If the machine is at fault and not the
# build, it returns the error instead.
Trial = Callable[[Runsc], SandboxError | None]


class Request:
    """Which builds will do, and where they may come from."""

    def __init__(self, source: str, release: str | int | None) -> None:
        if source not in ("auto", "apt", "upstream"):
            raise SandboxError(f"invalid source {source!r}: use auto, apt or upstream")
        if source == "apt" and release is not None:
            raise SandboxError("apt has only one release; drop --release, or --source apt")
        self._names_release = release is not None
        self._release = upstream.checked_release(release)
        self._source = "upstream" if self._names_release else source

    def is_met_by(self, present: Runsc) -> bool:
        if self._names_release:
            return present.is_supported and self._release in present.version
        return present.is_supported

    def routes(self) -> dict[str, Callable[[Path, Progress], Path]]:
        routes: dict[str, Callable[[Path, Progress], Path]] = {}
        if self._source == "apt" or (self._source == "auto" and apt.is_available()):
            routes["apt"] = apt.fetch
        if self._source != "apt":
            routes["upstream"] = partial(upstream.fetch, self._release)
        return routes

    def check(self, route: str, fetched: Runsc) -> None:
        """An untested build is taken only by name, or from a source that was named."""
        its = f"its runsc {fetched.version}"
        if fetched.date and not fetched.is_supported:
            raise SandboxError(f"{its} is too old")
        if route == "upstream" and upstream.date_of(self._release) not in (None, fetched.date):
            raise SandboxError(f"{its} is not {self._release}, so it needs --release latest")
        if route == "apt" and self._source == "auto" and not fetched.is_tested:
            raise SandboxError(f"{its} is untested, so it needs --source apt")


def install(request: Request, force: bool, progress: Progress, trial: Trial) -> tuple[Runsc, bool]:
    """A supported runsc that has booted, and whether it had to be fetched."""
    target = Path(runsc.installed_path())
    store = target.parent.parent.resolve()
    try:
        store.mkdir(parents=True, exist_ok=True)
        with open(store / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            present = _present(force)
            if present and not force and request.is_met_by(present):
                if obstacle := trial(present):
                    raise obstacle
                return present, False
            for leftover in store.glob("partial-*"):
                remove(str(leftover))
            with tempfile.TemporaryDirectory(prefix="partial-", dir=store) as staging:
                directory, obstacle = _fetch(request, Path(staging), progress, trial)
                if obstacle and (target.exists() or (present and present.is_supported)):
                    raise SandboxError(f"the present runsc was kept, because {obstacle}")
                _activate(directory, Path(staging), store)
    except OSError as error:
        raise SandboxError(
            f"cannot install runsc ({describe(error)}); set XDG_DATA_HOME to a writable directory"
        ) from None
    installed = runsc.inspect(str(target))
    # It replaced nothing, and an AppArmor profile or an image that is being built needs the file.
    # The second trial's advice has its final path.
    if obstacle and (obstacle := trial(installed)):
        raise SandboxError(f"runsc {installed.version} is installed but cannot boot: {obstacle}")
    return installed, True


def _present(force: bool) -> Runsc | None:
    caller = Caller()
    try:
        return runsc.find(caller)
    except SandboxError:
        if not force and caller.environ.get(runsc.VARIABLE, "").strip():
            raise  # Whatever was installed, the variable would still hide it.
        return None


def _fetch(
    request: Request, staging: Path, progress: Progress, trial: Trial
) -> tuple[Path, SandboxError | None]:
    """A directory with a verified runsc in it, and what on this machine kept it from booting."""
    failures = []
    for name, fetch in request.routes().items():
        (staging / name).mkdir()
        try:
            directory = fetch(staging / name, progress)
            fetched = runsc.inspect(str(directory / "runsc"))
            request.check(name, fetched)
            progress("Booting it", 0, None)
            return directory, trial(fetched)
        except SandboxError as error:
            failures.append(f"{name}: {error}")
    raise SandboxError(
        f"cannot get a working runsc, so nothing was changed ({'; '.join(failures)}); try again "
        f"or with another --release, or install gVisor yourself and set {runsc.VARIABLE}"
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
