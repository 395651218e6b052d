"""Turning a `Config` into a `Plan`. Every mistake in the request is found here, before boot."""

from __future__ import annotations

import os

from .._config import limits
from .._config.caller import Caller
from .._config.config import Config, job_choices, open_descriptors
from .._config.errors import SandboxError
from .._fs import cache, ecosystems, environment, git, places
from .._fs.home import Home
from .._fs.hostpath import untrusted_for
from .._fs.mounts import NEEDED, PROJECT, USER, Bind
from .._fs.named import NamedMounts
from .._fs.stores import credential_stores
from .._fs.toolchains import redirect_caches
from .._fs.view import View
from .._runsc.plan import (
    Advice,
    BootSpec,
    Guards,
    JobSpec,
    NetworkSpec,
    Plan,
    ProcessSpec,
    Runsc,
    Stamp,
    Workspace,
)
from .._runsc.roots import Root
from .._sys import host, paths
from .._sys.host import identity
from .._tools.toolcache import without_network
from .._tools.toolsettings import HOME_FILES, ToolSettings
from .._wire import layout
from .guarding import Guarding
from .hostsystem import HostSystem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._image.stored import Image
    from .._net.planning import Network
    from .hostsystem import System

_BOOT_LIMITS = ("total_memory_mib", "memory_mib", "tmp_mib", "max_processes", "max_open_files")


class Planner:
    """`waits` is for a sandbox in which an interpreter starts long before its job comes.

    One that `is_supervised` has an id, by which its allow-list can be changed.
    """

    def __init__(
        self,
        config: Config,
        caller: Caller,
        *,
        is_long_lived: bool,
        waits: bool,
        is_supervised: bool,
        is_dry_run: bool,
    ) -> None:
        if config.repo and not caller.repository:
            raise SandboxError(f"--repo finds no git repository around {caller.cwd}; drop it")
        self._config, self._caller = config, caller
        self._is_long_lived, self._waits = is_long_lived, waits
        self._is_supervised, self._makes = is_supervised, not is_dry_run
        self._limits = limits.in_force(limits.chosen_in(config.limits))
        self._check_open_files()
        # The directory that is mounted unasked, and that `--cow` covers.
        self._top = top = (config.repo and caller.repository) or caller.cwd
        self._projects = [top, caller.cwd] if config.cwd is not False and config.toolchains else []
        self._view = View()
        untrusted = untrusted_for(config, caller)
        self._named = NamedMounts(self._view, caller, untrusted, makes=self._makes)
        self._asked_env, secret_files = environment.asked_for(config, caller)
        self._guarding = Guarding(self._view, config, caller, top, untrusted, secret_files)
        self._notices = self._guarding.notices
        self._env: dict[str, str] = {}
        self._scratch_copies: dict[str, str] = {}
        self._home = Home()
        self._kept_home = self._find_kept_home() if config.cache else None

    def _find_kept_home(self) -> str:
        from .._store.homes import home_for, key_for

        key, image = self._config.cache_key, self._config.image
        if image:  # What was installed for one system seldom runs on another.
            key = f"{key or key_for(self._caller)}.image-{cache.checksum(os.fsencode(image)):x}"
        return home_for(self._caller, key)

    def on_host(self, runsc: Runsc, programs: Sequence[str]) -> Plan:
        """`programs` are host paths to make runnable besides the toolchains, such as Python."""
        parts = (self._view, self._config, self._caller, self._projects, programs, self._kept_home)
        return self._plan(runsc, HostSystem(*parts, may_go_online=self._is_supervised))

    def in_image(self, runsc: Runsc, image: Image) -> Plan:
        from .._image.reader import Root as ImageFiles
        from .imagesystem import ImageSystem

        with ImageFiles(image.root) as files:
            parts = (self._view, self._config, self._caller, self._projects, image, files)
            return self._plan(runsc, ImageSystem(*parts))

    def _plan(self, runsc: Runsc, system: System) -> Plan:
        config, caller, view, guarding = self._config, self._caller, self._view, self._guarding
        self._system = system
        self._mount_all(runsc)
        workdir = self._workdir()
        workspace = None
        if config.cow:
            top = places.checked_for_cow(view, self._top)
            workspace = Workspace(top, places.git_for_cow(view, top))
        network = self._set_up_network()
        tools = self._tool_settings(network)
        terminal = self._terminal_files()
        self._finish_environment(network, tools)
        git_settings = guarding.git_settings()
        writable_indexes = guarding.hide_from_git(git_settings.files, workspace)
        generated = {**git_settings.files, **terminal, **tools.files}
        generated |= network.files if network else {}
        watched = [*guarding.watched, *(bind.source for bind in view.binds())]
        self._mount_kept_home()
        parts = Root({}, generated, self._scratch_copies, self._home_files(tools))
        authority = network.trust.authority if network else ""
        root = system.root(parts, self._home_variable, workdir, authority, makes=self._makes)
        identities = {path: identity(path) for path in watched}
        read = [*system.read, *git_settings.watched, *self._scratch_copies.values()]
        read += [*tools.read, *(network.trust.read if network else ())]
        identities |= {path: identity(path, by_content=True) for path in read}
        # A long-lived sandbox must see what the host installs between its jobs. A dev server or a
        # waiting interpreter must at least see a toolchain's new packages.
        if not self._is_long_lived:
            system.cache_installations(must_see_toolchains=self._waits or bool(config.publish))
        boot = BootSpec(
            runsc,
            root,
            view.in_order(),
            self._process(),
            workspace,
            network.spec if network else NetworkSpec(),
            Guards(
                guarding.masking.rules,
                guarding.covers,
                writable_indexes,
                self._has_setgid(),
                credential_stores(caller) if config.trace else (),
            ),
            Stamp(
                identities | self._named.sources, guarding.git_entries, host.inherited_by_children()
            ),
        )
        boot = boot.replace(home=system.finished_home(boot, self._home))
        advice = Advice(self._notices, list(guarding.secrets), caller.repository, caller.cwd)
        advice = advice.replace(remarks=tools.remarks, left_out=tools.left_out_with(git_settings))
        advice = advice.replace(unused_logins=tools.unused_logins)
        plan = Plan(boot, self._job(workdir), advice, self._asked(), guarding.untrusted()).replace(
            kept_home=self._kept_home,
            idle_timeout=config.idle_timeout if self._is_long_lived else None,
            guards_locks=bool(view.writable_mounts()) and not config.ignore_locks,
        )
        return network.added_to(plan) if network else plan

    def _mount_all(self, runsc: Runsc) -> None:
        view, system, guarding = self._view, self._system, self._guarding
        guarding.secrets |= guarding.masking.unshown(system.secrets)
        self._mount_project()
        self._home, self._home_variable = self._named.add_paths(self._config, system.place_home)
        self._drop_redundant()
        self._named.add_scratch(self._config, self._home, system.add_scratch(self._home))
        guarding.apply(system.python, runsc.path, makes=self._makes)
        system.check_mounts()
        for mount in view.mounts.values():
            if not (isinstance(mount, Bind) and mount.source in self._named.missing):
                guarding.watched += places.checked_mount_point(view, mount)

    def _process(self) -> ProcessSpec:
        return ProcessSpec(
            self._system.python,
            self._system.user(),
            limits.Limits(**{name: getattr(self._limits, name) for name in _BOOT_LIMITS}),
            bool(limits.chosen_in(self._config.limits).get("total_memory_mib")),
            self._is_long_lived,
            self._config.trace,
        )

    def _job(self, workdir: str) -> JobSpec:
        config = self._config
        chosen = job_choices(config) | ({} if config.workdir is None else {"workdir": workdir})
        job = JobSpec((), self._env, workdir, self._caller.umask, self._limits)
        return self._system.with_defaults(job.with_choices(chosen)).replace(
            limits=self._limits, pass_fds=open_descriptors(config), clipboard=config.clipboard
        )

    def _terminal_files(self) -> dict[str, str]:
        if not (found := self._system.terminal_description()):
            return {}
        self._env["TERMINFO"] = layout.TERMINFO
        return {f"{layout.TERMINFO}/{found[0]}": os.fsdecode(found[1])}

    def _has_setgid(self) -> bool:
        shown = filter(self._view.shows, (self._top, self._caller.cwd))
        return any(map(host.is_setgid_directory, (*shown, *self._named.sources)))

    def _asked(self) -> dict[str, list[str]]:
        """The access that was requested, which unlike the mounts does not move with the files."""
        config, top = self._config, self._top
        mounts = [
            (bind.source, bind.destination, "rw" if bind.writable else "ro")
            for bind in self._view.binds()
            if bind.origin == USER
        ]
        if config.cwd is not False and self._view.shows(top):
            mounts.append((top, top, "cow" if config.cow else "ro"))
        sources = [source for source, _, _ in mounts]
        described = sorted(set(map(repr, mounts)))
        described += sorted(f"tmpfs {path}" for path in config.tmpfs)
        if config.image:
            described.append(f"image {config.image}")
        elif config.toolchains:
            described.append("toolchains")
        if self._kept_home:
            described.append(f"cache {self._kept_home}")
        if config.continue_ or config.from_id:
            described.append(f"from {config.from_id or 'the latest'}")
        ports = [f"forward {text}" for text in config.forward]
        ports += [f"publish {text}" for text in config.publish]
        ports += [f"secret {secret}" for secret in config.secrets]
        ports += ["index credentials"] * config.index_credentials
        rules = self._guarding.masking.rules
        masks = {path for path in self._guarding.guarded if paths.within_any(path, sources)}
        masks |= {f"show {path}" for path in rules.shown.paths}
        return {
            "mounts": described,
            "masks": sorted(masks),
            "variables": sorted(self._asked_env),
            "network": sorted({config.network, *config.allow_net, *ports}),
        }

    def _check_open_files(self) -> None:
        wanted, allowed = self._config.limits.max_open_files, limits.host_open_files()
        if wanted and wanted > allowed:
            raise SandboxError(
                f"--max-open-files {wanted} is more than this host allows; the most is {allowed}"
            )

    def _mount_project(self) -> None:
        caller, view, top = self._caller, self._view, self._top
        if (
            self._config.cwd is False
            or caller.is_broad(top)
            or paths.within_any(top, self._guarding.secrets)
        ):
            return
        reason = "--repo" if self._config.repo else "working directory"
        view.expose(top, reason, PROJECT)
        # Arguments such as "$PWD/file" name the directory the way the shell reached it.
        real, links = view.trace(caller.environ.get("PWD", ""))
        if real == caller.cwd:
            view.links.update(links)
        if self._config.toolchains and (directory := git.outside_directory(top)):
            view.expose(directory, "this worktree's git directory", PROJECT)

    def _drop_redundant(self) -> None:
        """Drop each unasked mount under another mount: the outer one shows it, or replaces it."""
        view = self._view
        for destination in sorted(view.mounts, key=len):
            if view.above(destination) and view.mounts[destination].origin != USER:
                del view.mounts[destination]

    def _workdir(self) -> str:
        config, caller, view = self._config, self._caller, self._view
        start = caller.cwd
        if not view.shows(start):
            start = self._system.start_without_project(self._home)
        if config.workdir is not None:
            return os.path.normpath(os.path.join(start, self._home.expanded(str(config.workdir))))
        if not view.shows(caller.cwd) and config.cwd is not False:
            if elsewhere := view.places_of(caller.cwd):
                return elsewhere[0]
            fix = "--ro .:/work" if places.is_reserved(caller.cwd) else "--ro ."
            self._notices.append(
                f"the working directory {caller.cwd} is not mounted, so the command starts in "
                f"{start if config.image else 'an empty home'}; change to a project directory, or "
                f"add {fix}"
            )
        return start

    def _set_up_network(self) -> Network | None:
        config, is_supervised = self._config, self._is_supervised
        is_wanted = config.allow_net or config.secrets or config.index_credentials or is_supervised
        if config.network == "none" and not (is_wanted or config.forward or config.publish):
            return None
        from .._net.planning import Network

        return Network(
            config, self._caller, self._view, self._asked_env, is_adjustable=is_supervised
        )

    def _tool_settings(self, network: Network | None) -> ToolSettings:
        config = self._config
        may_be_online = network and network.may_be_online
        if not (config.toolchains or config.index_credentials) or (
            config.image and not may_be_online
        ):
            return ToolSettings()
        if network and may_be_online:
            from .._tools.online import with_network

            tools = with_network(self._caller, network, uses_logins=config.index_credentials)
        else:
            tools = without_network(self._caller)
        if not config.toolchains:
            return ToolSettings(read=tools.read)
        return tools

    def _mount_kept_home(self) -> None:
        """Last, and unchecked: what it holds can only be looked at once the run has its lock."""
        if self._kept_home:
            if self._home.is_named:
                raise SandboxError("--cache and a mount both cover the home; keep one")
            bind = Bind.of(self._kept_home, "--cache", NEEDED, layout.KEPT_HOME, writable=True)
            self._view.add(bind)
            from .._store.homes import was_filled_in_tmp

            if self._home.path != layout.SPARE_HOME and was_filled_in_tmp(self._kept_home):
                self._view.links[layout.SPARE_HOME] = self._home.path

    def _home_files(self, tools: ToolSettings) -> dict[str, str]:
        """A kept home may have some from an earlier run. One that the user mounts is left alone."""
        files = dict.fromkeys(HOME_FILES if self._kept_home else (), "") | dict(tools.home_files)
        if store := self._pnpm_store():
            files[".config/pnpm/rc"] = f"store-dir={store}\n"
        mounts = {f"{self._home.path}/{name}": name for name in files}
        return {
            path: files[name]
            for path, name in mounts.items()
            if not (mount := self._view.covering(path)) or mount.origin != USER
        }

    def _pnpm_store(self) -> str | None:
        return None if self._config.image else self._system.companions.pnpm_store()

    def _finish_environment(self, network: Network | None, tools: ToolSettings) -> None:
        home, system = self._home_variable, self._system
        for_tools = {
            name: home.rstrip("/") + value[1:] if value.startswith("~/") else value
            for name, value in self._for_tools().items()
        }
        self._env |= system.environment({**tools.env, **for_tools}, home)
        if network:
            network.finish(system.certificate_lists)
            self._env |= network.env
        if self._kept_home:
            # Last, so that nothing which an earlier run left there can stand in for `git` or `ls`.
            own = [f"{home}/{name}" for name in ecosystems.HOME_PROGRAMS]
            entries = self._env["PATH"].split(":")
            self._env["PATH"] = ":".join([*entries, *(p for p in own if p not in entries)])
        self._env |= self._named.env | self._asked_env
        if network:
            self._env = network.without_values(self._env)

    def _for_tools(self) -> dict[str, str]:
        """The variables that say where tools may write."""
        cow, bind = self._config.cow, self._view.covering(self._caller.cwd)
        found: dict[str, str] = {}
        if bind and (bind.writable or cow):
            found = self._system.companions.for_writable_project()
        elif bind and self._config.toolchains:
            found, self._scratch_copies = redirect_caches(self._view, self._caller)
        if store := self._pnpm_store():
            found["pnpm_config_store_dir"] = store  # Since version 11. Earlier ones read a file.
        if self._kept_home:
            found |= {k: v for k, v in ecosystems.KEPT_REDIRECTS.items() if k in found}
            found |= ecosystems.KEPT | (ecosystems.KEPT_BESIDE_COW if cow else {})
        return found
