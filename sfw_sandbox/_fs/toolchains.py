"""Finding the installations that the caller can run. Nothing is executed, only looked at.

The caller's PATH and variables are trusted. The project is not: whatever it points to is mounted
only if the target itself is recognisably an installation.
"""

from __future__ import annotations

import os
import sys

from .._config.caller import Caller
from .._config.errors import SandboxError
from .._sys import host, paths
from . import ecosystems, installed, system
from .companions import Companions
from .mounts import NEEDED
from .view import View

_MAX_CLIMB = 6
_MAX_LINKS_A_DIRECTORY = 2000


class Toolchains:
    """secrets: the resolved paths to keep out of what was mounted, each with the reason."""

    def __init__(self, view: View, caller: Caller) -> None:
        self._view = view
        self._caller = caller
        self._kinds: dict[str, ecosystems.Installation | None] = {}
        self._mounted: set[str] = set()
        self._scanned: set[str] = set()
        self._search = installed.Search(caller)
        self._search.in_system()
        self.secrets = self._search.found

    def expose_worker_python(self) -> str:
        """Mount the interpreter that the worker runs on, and return its path."""
        prefix = self._view.trace(sys.base_prefix)[0]
        version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        for candidate in (sys.executable, f"{prefix}/bin/{version}"):
            python = self._view.trace(candidate)[0]
            if paths.within(python, prefix) and os.path.isfile(python):
                break
        else:
            raise SandboxError(f"cannot find this Python's program in {prefix}; install normally")
        before = set(self._view.mounts)
        if not self._view.shows(python) and not self.follow(f"{sys.base_prefix}/bin/{version}"):
            # Installed straight into a directory such as ~/.local, which is never mounted whole.
            for path in (python, *host.matches(prefix, "lib/libpython3*")):
                self._view.expose(path, "Python")
        self._view.expose(os.path.dirname(os.__file__), "Python")
        for path in set(self._view.mounts) - before:
            self._view.expose(path, "the worker's Python", NEEDED)
        return python

    def expose_all(
        self, companions: Companions, *, offline: bool, may_go_online: bool
    ) -> dict[str, str]:
        """Mount every toolchain, and return the variables that locate them."""
        environ = self._caller.environ
        directories = [
            entry for entry in environ.get("PATH", "").split(":") if os.path.isabs(entry)
        ]
        for directory in directories:
            self._expose_path_entry(directory)
        # Where Debian's /usr/bin/java and the like lead.
        self._follow_links_in("/etc/alternatives", trusted=True)
        variables = {name: environ[name] for name in ecosystems.SELECTORS if name in environ}
        for name in ecosystems.LOCATORS:
            if os.path.isabs(environ.get(name, "")) and self.follow(environ[name]):
                variables[name] = _without_dots(environ[name])
        if "PATH" in environ:
            variables["PATH"] = ":".join(map(_without_dots, environ["PATH"].split(":")))
        companions.expose(directories, offline=offline, may_go_online=may_go_online)
        for environment in companions.environments():
            self.follow(environment)
        return variables | companions.variables

    def follow(self, path: str) -> bool:
        """Mount the installation that `path` leads into, if it leads into one."""
        real, links = self._view.trace(path)
        if not os.path.exists(real):
            return False
        if not paths.within_any(real, system.DIRECTORIES) and not self._mount_around(real):
            return False
        self._view.links.update(links)
        return True

    def _mount_around(self, real: str) -> bool:
        for store in ecosystems.STORES:
            if paths.within(real, store):
                self._view.expose(store, "package store")
                return True
        found = False
        for directory in (real, *paths.ancestors(real))[:_MAX_CLIMB]:
            if self._caller.is_broad(directory):
                break
            kind = self._recognise(directory)
            # A Homebrew package needs its neighbours; any other installation stands alone.
            if kind and (not found or "Cellar" in kind.markers):
                self._mount(directory, kind)
                found = True
            if found and "/Cellar/" not in directory + "/":
                break
        return found

    def _recognise(self, directory: str) -> ecosystems.Installation | None:
        if directory not in self._kinds:
            kinds = ecosystems.INSTALLATIONS if os.path.isdir(directory) else ()
            self._kinds[directory] = next(
                (kind for kind in kinds if all(host.matches(directory, m) for m in kind.markers)),
                None,
            )
        return self._kinds[directory]

    def _mount(self, root: str, kind: ecosystems.Installation) -> None:
        if root in self._mounted:
            return
        self._mounted.add(root)
        self._mount_installed(root, kind.name, kind.parts)
        if kind is ecosystems.VENV:
            for line in host.read_text(root + "/pyvenv.cfg").splitlines():
                key, _, value = line.partition("=")
                if key.strip() == "home" and os.path.isabs(value.strip()):
                    self.follow(value.strip())
            if self._view.trace(root + "/bin")[0] == root + "/bin":
                self._follow_links_in(root + "/bin", trusted=False)

    def _mount_installed(self, directory: str, reason: str, parts: tuple[str, ...] = ()) -> None:
        self._search.in_installation(directory)
        self._mount_without(directory, reason, parts, ecosystems.SECRETS)

    def _mount_without(
        self, directory: str, reason: str, parts: tuple[str, ...], secrets: tuple[str, ...]
    ) -> None:
        """Mount a directory whole if it holds nothing to leave out, and else entry by entry."""
        names = host.list_directory(directory)
        kept = [name for name in names if name not in secrets and (not parts or name in parts)]
        present = [
            s.partition("/") for s in secrets if "/" in s and os.path.lexists(f"{directory}/{s}")
        ]
        if kept == names and not present:
            self._view.expose(directory, reason)
            return
        for name in kept:
            path = f"{directory}/{name}"
            if (target := paths.read_link(path)) is not None:
                self._view.links[path] = target
            elif inner := tuple(rest for first, _, rest in present if first == name):
                self._mount_without(path, reason, (), inner)
            elif os.path.isdir(path) or os.path.isfile(path):
                self._view.expose(path, reason)

    def _expose_path_entry(self, entry: str) -> None:
        real, links = self._view.trace(entry)
        if not os.path.isdir(real):
            return
        trusted = not self._caller.in_project(real, *links)
        recognised = self.follow(entry)
        if not trusted or self._caller.is_broad(real) or paths.within(self._caller.cwd, real):
            return
        is_installed = recognised and self._view.shows(real)
        if not is_installed:
            self._expose_unknown(real)
            self._view.links.update(links)
        if paths.within_any(real, system.DIRECTORIES):
            self._search.in_installation(os.path.dirname(real))
        # The distribution's programs and a version manager's shims are many, and nobody's own.
        if real not in system.PROGRAMS and not real.endswith("/shims"):
            self._search.in_programs(real, is_installed=is_installed)
        self._follow_links_in(real, trusted=True)

    def _expose_unknown(self, real: str) -> None:
        """Mount a trusted directory of programs with the libraries that usually go with it."""
        parent, _, name = real.rpartition("/")
        if real.startswith("/opt/") and parent != "/opt":
            package = parent if name in ("bin", "sbin") else real
            self._mount_installed(package, "/opt package")
            return
        self._mount_installed(real, "on PATH")
        if name in ("bin", "sbin") and not self._caller.is_broad(parent or "/"):
            self._search.in_installation(parent)
            for part in ("lib", "lib64", "libexec", "include", "share"):
                if not os.path.islink(f"{parent}/{part}"):
                    self._view.expose(f"{parent}/{part}", "beside a directory on PATH")

    def _follow_links_in(self, directory: str, *, trusted: bool) -> None:
        """Follow the links that pipx, uv, npm and people leave in a directory of programs."""
        if directory in self._scanned:
            return
        self._scanned.add(directory)
        is_system = directory.startswith(("/usr/", "/etc/"))
        for name, target in _links_in(directory):
            # Most of the system's thousand links stay within it, and need no closer look.
            if is_system and (target[:1] != "/" or target.startswith(("/usr/", "/etc/", "/bin/"))):
                continue
            link = f"{directory}/{name}"
            if not self.follow(link) and trusted:
                self._expose_program(link)

    def _expose_program(self, link: str) -> None:
        real, links = self._view.trace(link)
        runnable = os.path.isfile(real) and os.access(real, os.X_OK)
        if runnable and not self._caller.in_project(real, *links):
            if real.startswith("/opt/") and real.count("/") > 2:
                self._expose_unknown(real.rpartition("/")[0])
            top, modules, _ = real.partition("/node_modules/")
            if modules:  # The program needs its package, and that needs its neighbours.
                self._mount_installed(top + "/node_modules", "npm packages")
            self._view.expose(link, "linked from PATH")
            self._search.in_program(real)

    def expose_store(self, path: str, reason: str) -> str | None:
        """Returns its resolved path, unless it may not be mounted."""
        real, links = self._view.trace(path)
        if self._caller.is_broad(real) or self._caller.in_project(*links):
            return None
        self._mount_installed(real, reason)
        self._view.links.update(links)
        return real


def program_path(path: str) -> str:
    """The absolute path by which a sandbox can start a program of the host."""
    return os.path.abspath(_without_dots(path if os.path.isabs(path) else f"{os.getcwd()}/{path}"))


def _without_dots(path: str) -> str:
    """Resolve an absolute path up to its last `..`: the directories that it leaves are not mounted.

    Later symlinks stay, since a virtual environment is known by the symlink that starts it.
    """
    head, dots, tail = f"{path}/".rpartition("/../")
    if not dots or not os.path.isabs(path):
        return path
    return os.path.normpath(os.path.join(paths.trace(head + dots)[0], tail.lstrip("/")))


def _links_in(directory: str) -> list[tuple[str, str]]:
    """Names and targets. By descriptor, since every run reads a thousand of them."""
    try:
        fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            names = [entry.name for entry in os.scandir(fd) if entry.is_symlink()]
            return [(name, os.readlink(name, dir_fd=fd)) for name in names[:_MAX_LINKS_A_DIRECTORY]]
        finally:
            os.close(fd)
    except OSError:
        return []


def redirect_caches(view: View, caller: Caller) -> tuple[dict[str, str], dict[str, str]]:
    """Variables that keep tools from failing on a read-only project, and the files to copy."""
    directories = dict.fromkeys((caller.cwd, caller.repository or caller.cwd))
    variables: dict[str, str] = {}
    copies: dict[str, str] = {}
    is_marked = {
        markers: any(host.matches(top, marker) for marker in markers for top in directories)
        for markers in {redirect.markers for redirect in ecosystems.REDIRECTS}
    }
    for redirect in ecosystems.REDIRECTS:
        defaults = [f"{top}/{redirect.default}" for top in directories]
        is_writable = any(map(view.is_writable, defaults))
        if not is_writable and is_marked[redirect.markers]:
            variables |= redirect.variables
            if redirect.is_read and os.path.isfile(defaults[0]):
                copies |= dict.fromkeys(redirect.variables.values(), defaults[0])
    return variables, copies
