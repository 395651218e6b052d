"""The part of a plan that follows from taking an image as the root.

The view then holds only the job's own mounts. The worker boots on the host's Python, in a view of
its own, and leaves that behind when it moves into the image. See _worker/image.py.
"""

import os
import stat
from collections.abc import Iterator, Sequence

from .._config.caller import Caller
from .._config.checks import signal_number
from .._config.config import Config
from .._config.errors import SandboxError, printable, shortened
from .._config.limits import chosen_in
from .._fs import environment, places, system, terminfo
from .._fs.companions import Companions
from .._fs.gitconfig import format_setting
from .._fs.home import Home
from .._fs.mounts import Bind
from .._fs.toolchains import Toolchains
from .._fs.view import View
from .._image import stored
from .._image.reader import Root as ImageFiles
from .._runsc.plan import BootSpec, JobSpec
from .._runsc.roots import HostRoot, ImageRoot, Root
from .._sys import host, paths
from .._wire import layout

# These tools read the second place too, and nobody writes there.
_QUIET_PLACES = {"/etc/pip.conf": "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml": "/etc/xdg/uv/uv.toml"}
_LARGEST_SETTINGS = 4 << 20
# In a kept home, the image's files in these are shown one by one, so that new ones are kept.
_SHARED_IN_HOME = (".cache", ".config", ".local", ".local/bin", ".local/share", ".local/state")
_MOST_CARRIED = 200


def find_image(config: Config, *, is_dry_run: bool) -> stored.Image:
    assert config.image
    if (config.pull != "always" or is_dry_run) and (image := stored.find(config.image)):
        return image
    if is_dry_run:
        raise SandboxError(f"--dry-run pulls nothing; run `sfw-sandbox image pull {config.image}`")
    from .._image.pulling import ensure

    return ensure(config.image, config.pull)


class ImageSystem:
    """See `System` in hostsystem.py. `files` are the image's."""

    def __init__(
        self,
        view: View,
        config: Config,
        caller: Caller,
        projects: Sequence[str],
        image: stored.Image,
        files: ImageFiles,
    ) -> None:
        self._view, self._config, self._caller = view, config, caller
        self._image, self._files = image, files
        self._workers_view = View()
        for directory in system.DIRECTORIES:
            self._workers_view.expose(directory, "the worker's system")
        self.python = Toolchains(self._workers_view, caller).expose_worker_python()
        self.companions = Companions(caller, projects, None, lambda path, reason: None)
        self._env = dict(image.env)
        self.secrets: dict[str, str] = {}
        self.read: list[str] = []
        self._user = image.user if config.user is None else str(config.user)
        self._ids, self._users_home = self._account()
        self._is_swapped = False

    def certificate_lists(self) -> dict[str, str]:
        return {path: text for path in self._bundles() if (text := self._text(path))}

    def _bundles(self) -> list[str]:
        return [self._files.resolve(path) for path in system.CERTIFICATE_BUNDLES]

    def _text(self, path: str) -> str:
        return os.fsdecode(self._files.read(path, _LARGEST_SETTINGS) or b"")

    def _is_directory(self, path: str) -> bool:
        return bool((inode := self._files.lookup(path)) and stat.S_ISDIR(inode.mode))

    def _account(self) -> tuple[tuple[int, int], str]:
        try:
            return self._files.account(self._user)
        except LookupError as error:
            name = printable(shortened(os.fsdecode(error.args[0]), 100))
            raise SandboxError(
                f"the image has no user or group {name}; give --user one that it has, or a number"
            ) from None

    def place_home(self, *, is_named: bool) -> tuple[Home, str]:
        """It is the image's own, unless something is to be mounted where nothing can be."""
        named = self._env.get("HOME") or self._users_home
        path = self._files.resolve(os.path.join("/", named))
        is_covered = is_named or self._config.cache
        if is_covered and not self._can_cover(path):
            named = path = self._env["HOME"] = layout.SPARE_HOME
        return Home(path, is_named or bool(self._view.bind_over(path))), named

    def _can_cover(self, path: str) -> bool:
        is_system = paths.within_any(path, ("/etc", "/bin", "/sbin", "/usr/bin", "/usr/sbin"))
        is_unfit = self._files.lookup(path) and not self._is_directory(path)
        return not (places.is_reserved(path) or is_system or is_unfit or self._view.bind_over(path))

    def add_scratch(self, home: Home) -> Sequence[str]:
        return ("/dev/shm",)

    def check_mounts(self) -> None:
        view = self._view
        for place in view.outermost():
            real, found = self._files.resolve(place), self._files.lookup(place)
            if real != place and (places.is_reserved(real) or view.covering(real)):
                problem = f"a link there leads to {printable(real)}"
            elif found and self._is_directory(place) != view.mounts[place].is_directory:
                problem = "a file and a directory cannot replace each other"
            elif any(self._is_file(above) for above in paths.ancestors(real)):
                problem = "it has a file on the way"
            else:
                continue
            raise SandboxError(
                f"cannot mount at {place} in this image: {problem}; choose another place, as "
                "with --no-cwd --ro .:/work"
            )

    def _is_file(self, path: str) -> bool:
        return bool(self._files.lookup(path)) and not self._is_directory(path)

    def start_without_project(self, home: Home) -> str:
        return os.path.normpath("/" + self._image.workdir.lstrip("/"))

    def terminal_description(self) -> tuple[str, bytes] | None:
        return terminfo.description(self._caller, searches_system=True)

    def environment(self, for_tools: dict[str, str], home: str) -> dict[str, str]:
        """The worker sets `HOME` for each job's user, unless the image has set it."""
        for_tools = {name: _QUIET_PLACES.get(value, value) for name, value in for_tools.items()}
        return environment.image_base(self._caller.environ) | for_tools | self._env

    def user(self) -> tuple[int, int]:
        return self._ids if self._is_swapped else (0, 0)

    def root(self, parts: Root, home: str, workdir: str, authority: str, *, makes: bool) -> Root:
        config, image, view = self._config, self._image, self._view
        # The caller's files are those of gVisor's user 0, and must look like the default user's.
        self._is_swapped = self._ids != (0, 0) and bool(view.mounts or config.cache)
        path = image.root
        if self._is_swapped and makes:
            from .._image.variants import with_ids_swapped

            path = with_ids_swapped(image, *self._ids)
        generated, links = self._own_files(parts.generated)
        links |= places.needed_links(view, [*view.mounts, *generated])
        entrypoint = image.entrypoint if config.entrypoint is None else [config.entrypoint]
        worker, workers_mounts = self._workers_root()
        return ImageRoot(
            {link: to for link, to in links.items() if not self._has(link)},
            generated,
            parts.scratch_copies,
            {file: text for file, text in parts.home_files.items() if not self._has(file)},
            name=config.image or "",
            id=image.id,
            stored=image.root,
            path=path,
            entrypoint=list(filter(None, entrypoint)),
            command=image.command if config.entrypoint is None else [],
            healthcheck=image.config["config"].get("Healthcheck"),
            workdirs=[self.start_without_project(Home()), *filter(view.is_free, [workdir])],
            ways=self._ways(home),
            limits_tmp="tmp_mib" in chosen_in(config.limits),
            authority=authority,
            worker=worker,
            workers_mounts=workers_mounts,
        )

    def _has(self, path: str) -> bool:
        return self._files.lookup(path, follow=False) is not None

    def _ways(self, home: str) -> list[str]:
        view, found = self._view, set[str]()
        kept_home = [home] if self._config.cache else []
        for place in (place for place in (*view.mounts, *kept_home) if not view.above(place)):
            real, links = paths.trace(place, self._files.readlink)
            found.update(links, *map(paths.ancestors, (real, *links)))
        return sorted((path for path in found if not places.is_provided(path)), reverse=True)

    def _own_files(self, wanted: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """Files and links. The user's settings are behind links, so that no commit can keep them.

        They give way to the image's own.
        """
        files, links = system.network_files(self._config.network), {}
        self.read += system.HOSTS_NETWORK_FILES if self._config.network == "host" else ()
        for path, text in wanted.items():
            if path in files or paths.within(path, layout.PRIVATE):
                files[path] = text
            elif path == "/etc/gitconfig":
                if self._view.binds():
                    files[layout.SETTINGS + path] = text
                    include = "\n" + format_setting("include.path", layout.SETTINGS + path)
                    files[path] = self._text(path).replace(include, "") + include
            elif path in self._bundles() and self._text(path):
                files[path] = text
            elif not self._has(path):
                files[layout.SETTINGS + path] = text
                links[_QUIET_PLACES.get(path, path)] = layout.SETTINGS + path
        is_free = self._view.is_free
        return (
            {path: text for path, text in files.items() if is_free(path)},
            {path: target for path, target in links.items() if is_free(path)},
        )

    def _workers_root(self) -> tuple[HostRoot, list[Bind]]:
        view = self._workers_view
        for place in sorted(view.mounts, key=len):
            if view.above(place):
                del view.mounts[place]
        places.cache_installations(view, view.binds())
        copied = host.matches("/etc", "ld.so.cache")
        links = places.needed_links(view, [*view.mounts, *copied]) | {layout.INIT: self.python}
        return HostRoot(links, copied=copied), view.binds()

    def cache_installations(self, *, must_see_toolchains: bool) -> None:
        """An image never changes, and gVisor reads it without asking the host."""

    def finished_home(self, boot: BootSpec, planned: Home) -> Home:
        """A kept home shows the mounts below it, and what the image has in its own home."""
        if not self._config.cache:
            return planned
        below = {place for place in self._view.mounts if paths.within(place, planned.path)}
        ways = {way for place in below for way in paths.ancestors(place)}
        below |= {w for w in ways if paths.within(w, planned.path) and not planned.is_open(w)}
        own = list(self._entries_of_home(planned.path, ""))
        if len(own) > _MOST_CARRIED:
            raise SandboxError(
                f"the image has over {_MOST_CARRIED} files directly in {planned.path}, too many "
                "to show in a kept home; add --no-cache"
            )
        copied = [path for path in own if not self._is_real_directory(path) and path not in below]
        below = below.union(own).difference(copied, [planned.path])
        carried = sorted(place for place in below if below.isdisjoint(paths.ancestors(place)))
        return planned.replace(carried=carried, copied=copied)

    def _entries_of_home(self, home: str, directory: str) -> Iterator[str]:
        if self._is_directory(f"{home}/{directory}"):
            for leaf in self._files.list(f"{home}/{directory}"):
                name = f"{directory}/{leaf}".lstrip("/")
                path = f"{home}/{name}"
                if name in _SHARED_IN_HOME and self._is_real_directory(path):
                    yield from self._entries_of_home(home, name)
                else:
                    yield path

    def _is_real_directory(self, path: str) -> bool:
        return self._is_directory(path) and self._files.readlink(path) is None

    def with_defaults(self, job: JobSpec) -> JobSpec:
        job = job.replace(user=self._user)
        if not self._image.stop_signal:
            return job
        try:
            return job.with_defaults(stop_signal=signal_number(self._image.stop_signal, ""))
        except SandboxError:
            return job  # Such as systemd's SIGRTMIN+3, which no job of ours is sent.
