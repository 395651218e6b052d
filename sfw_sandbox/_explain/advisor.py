"""Which flag would let a command read or write a path. The path is the command's, and untrusted."""

import os
import shlex
from contextlib import suppress

from .._config.caller import KERNEL_DIRECTORIES, Caller
from .._config.errors import SandboxError
from .._fs import git, system
from .._fs.masks import Mask
from .._fs.mounts import Scratch
from .._fs.places import is_reserved
from .._runsc.plan import Plan
from .._sys import paths

# Programs look around in these as a matter of course, and do without.
_SYSTEM = (*system.DIRECTORIES, *KERNEL_DIRECTORIES, "/etc", "/run", "/var/cache", "/var/lib/dbus")
_PROJECT_IS_READ_ONLY = (
    "the project is read-only; add --cow to review the changes before they land, "
    "or --rw {} to write directly"
)


class Advisor:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.view = plan.boot.view()
        self.cwd = plan.advice.cwd or plan.job.workdir
        self._caller: Caller | None = None
        with suppress(SandboxError):
            self._caller = Caller(self.cwd)

    def may_suggest(self, real: str) -> bool:
        """Never a flag that would expose a secret: the command may be fishing for one."""
        secrets = self._plan.advice.secrets
        risky = paths.within_any(real, secrets) or any(paths.within(s, real) for s in secrets)
        is_broad = self._caller is None or self._caller.is_broad(real)
        return not (risky or is_broad or paths.within_any(real, _SYSTEM))

    def is_worth_mounting(self, path: str) -> bool:
        # The kernel goes first: tracing a path that leads nowhere can take quadratic time.
        if not os.path.exists(path):
            return False
        real = paths.trace(path)[0]
        if self._plan.boot.image and not paths.within(
            real, self._plan.advice.repository or self.cwd
        ):
            return False  # The command means a file of the image's.
        mount = self.view.covering(real)
        is_covered = mount and (mount.is_fixed or not isinstance(mount, Scratch))
        is_seen = self.view.host_path(self.view.resolve(path)) or is_covered
        return not is_seen and self.may_suggest(real)

    def for_read(self, path: str) -> str:
        real, repository = paths.trace(path)[0], self._plan.advice.repository
        if repository and paths.within(real, repository) and self.view.shows(self.cwd):
            return f"{path} is in the repository, but not in the working directory; add --repo"
        return f"{path} is on the host but not mounted; add --ro {shlex.quote(real)}"

    def is_read_only(self, path: str) -> bool:
        """Whether a path lies in a mount of the host's that cannot be written."""
        bind = self.view.bind_over(path)
        return bool(bind and not bind.writable and not self._plan.boot.is_in_workspace(path))

    def for_write(self, path: str, *, is_directory: bool = False) -> str:
        repository = self._plan.advice.repository
        if isinstance(self.view.covering(path), Mask):
            return f"{path} is kept out, and so cannot be written"
        if repository and self._is_gits(path, repository):
            flags = "--rw " + self._relative(repository + "/.git")
            if not self.is_read_only(self.cwd):
                return (
                    f"git's directory is read-only; add {flags}, which lets the command set hooks"
                )
            return (
                f"the project is read-only; add --cow, or --rw {self._relative(repository)} "
                f"{flags}, which lets the command set hooks"
            )
        for top in filter(None, (self.cwd, repository)):
            if paths.within(path, top) and self.view.shows(top) and self.is_read_only(top):
                return _PROJECT_IS_READ_ONLY.format(self._relative(top))
        return self._for_write_elsewhere(path, is_directory)

    def _is_gits(self, path: str, repository: str) -> bool:
        directories = (repository + "/.git", git.outside_directory(repository))
        return paths.within_any(path, filter(None, directories))

    def _relative(self, path: str) -> str:
        return shlex.quote(os.path.relpath(path, self.cwd))

    def _for_write_elsewhere(self, path: str, is_directory: bool) -> str:
        # A mount follows symlinks, so what they lead to is what must be judged and named.
        path = paths.trace(path)[0]
        steps = [path, *paths.ancestors(path)]
        nearest = next(filter(os.path.isdir, steps), "/")
        missing = [step for step in steps if len(step) > len(nearest)]
        makes_directory = len(missing) > 1 or (missing and is_directory)
        if self.may_suggest(nearest) and (self.view.covering(path) or not makes_directory):
            return f"that path is read-only; write to /tmp, or add --rw {shlex.quote(nearest)}"
        wanted = missing[-1] if makes_directory else nearest
        if self.view.covering(wanted) or is_reserved(wanted) or wanted == "/etc":
            return "that path is read-only; write to /tmp instead"
        advice = f"{wanted} cannot be written; add --tmpfs {shlex.quote(wanted)} for an empty one"
        if self.may_suggest(wanted) and "/." not in wanted:
            advice += f", or make it on the host and add --rw {shlex.quote(wanted)} to keep it"
        return advice
