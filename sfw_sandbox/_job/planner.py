"""Turning a `Config` into a `Plan`. Every mistake in the request is found here, before boot."""

from __future__ import annotations

import os
import sys

from .._config import limits
from .._config.caller import Caller
from .._config.checks import parse_user
from .._config.config import Config, job_choices, open_descriptors
from .._config.errors import SandboxError
from .._fs import ecosystems, environment, git, guards, ownfiles, places, state, system, terminfo
from .._fs.companions import Companions
from .._fs.gitconfig import GitSettings
from .._fs.home import Home, with_mounts
from .._fs.hostpath import Untrusted, untrusted_for
from .._fs.masking import Masking
from .._fs.mounts import NEEDED, PROJECT, USER, Bind
from .._fs.named import NamedMounts
from .._fs.stores import credential_stores
from .._fs.toolchains import Toolchains, redirect_caches
from .._fs.view import View
from .._runsc.plan import (
    Advice,
    BootSpec,
    Guards,
    HostRoot,
    JobSpec,
    NetworkSpec,
    Plan,
    ProcessSpec,
    Runsc,
    Stamp,
    Workspace,
)
from .._sys import host, paths
from .._sys.host import identity
from .._tools.toolcache import without_network
from .._tools.toolsettings import HOME_FILES, ToolSettings
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._net.planning import Network

_BOOT_LIMITS = ("total_memory_mib", "memory_mib", "tmp_mib", "max_processes", "max_open_files")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Planner:
    def __init__(self, config: Config, caller: Caller, is_dry_run: bool) -> None:
        if config.repo and not caller.repository:
            raise SandboxError(f"--repo finds no git repository around {caller.cwd}; drop it")
        self._config = config
        self._limits = limits.in_force(limits.chosen_in(config.limits))
        self._caller = caller
        # The directory that is mounted unasked, and that `--cow` covers.
        self._top = (config.repo and caller.repository) or caller.cwd
        self._view = View()
        self._untrusted = untrusted_for(config, caller)
        self._named = NamedMounts(self._view, caller, self._untrusted, makes=not is_dry_run)
        self._env = environment.base(caller.environ)
        self._notices: list[str] = []
        self._watched: list[str] = []
        self._guarded: list[str] = []
        self._secrets: dict[str, str] = {}
        self._absent_secrets: dict[str, str] = {}
        self._masking = Masking(self._view, config, caller, self._top)
        self._git_entries: dict[str, list[str]] = {}
        self._covers: dict[str, str] = {}
        self._scratch_copies: dict[str, str] = {}
        self._is_dry_run = is_dry_run
        self._home = Home()
        self._kept_home: str | None = None
        if config.cache:
            from .._store.homes import home_for

            self._kept_home = home_for(caller, config.cache_key)

    def plan(
        self,
        runsc: Runsc,
        programs: Sequence[str],
        *,
        is_long_lived: bool,
        waits: bool,
        is_supervised: bool,
    ) -> Plan:
        """`programs` are host paths to make runnable besides the toolchains, such as interpreters.

        `waits` is for a sandbox in which an interpreter starts long before its job comes.
        One that `is_supervised` has an id, by which its allow-list can be changed.
        """
        config, caller, view = self._config, self._caller, self._view
        self._check_open_files()
        self._asked_env, secret_files = environment.asked_for(config, caller)
        self._find_secrets(secret_files)
        system.expose(view)
        toolchains = Toolchains(view, caller)
        python = toolchains.expose_worker_python()
        online = config.network == "host" or bool(config.allow_net or config.secrets)
        projects = [self._top, caller.cwd] if config.cwd is not False and config.toolchains else []
        self._companions = Companions(caller, projects, self._kept_home, toolchains.expose_store)
        if config.toolchains:
            self._env |= toolchains.expose_all(
                self._companions, offline=not online, may_go_online=is_supervised
            )
        for program in programs:
            toolchains.follow(os.path.dirname(program))
            toolchains.follow(program)
        self._secrets |= self._masking.unshown(toolchains.secrets)
        installed = view.binds()
        self._mount_project()
        self._home = self._named.add_paths(config)
        self._drop_redundant()
        self._named.add_scratch(config, self._home)
        self._guard(python, runsc.path)
        workdir = self._workdir()
        workspace = None
        if config.cow:
            top = places.checked_for_cow(view, self._top)
            workspace = Workspace(top, places.git_for_cow(view, top))
        network = self._set_up_network(is_supervised)
        tools = self._tool_settings(network)
        terminal = self._terminal_files()
        self._finish_environment(network)
        copied = [path for path in system.copied_files(config.network) if view.is_free(path)]
        user = system.default_user() if config.user is None else parse_user(config.user)
        git_settings = self._git_settings()
        writable_indexes = self._hide_from_git(git_settings.files, workspace)
        generated = (
            system.generated_files(caller, self._named.env["HOME"], *user) | git_settings.files
        )
        generated |= {**terminal, **tools.files, **(network.files if network else {})}
        generated = {p: t for p, t in generated.items() if p not in copied and view.is_free(p)}
        watched = [*self._watched, *(bind.source for bind in view.binds())]
        self._mount_kept_home()
        links = places.needed_links(view, [*view.mounts, *copied, *generated])
        identities = {path: identity(path) for path in watched}
        read = [*copied, *git_settings.watched, *self._scratch_copies.values()]
        read += [*tools.read, *(network.trust.read if network else ())]
        identities |= {path: identity(path, by_content=True) for path in read}
        # A long-lived sandbox must see what the host installs between its jobs. A dev server or a
        # waiting interpreter must at least see a toolchain's new packages.
        if not is_long_lived:
            stays = waits or config.publish
            cached = [bind for bind in installed if bind.source == "/usr" or not stays]
            places.cache_installations(view, cached)
        has_chosen_memory = bool(limits.chosen_in(config.limits).get("total_memory_mib"))
        boot = BootSpec(
            runsc,
            HostRoot(links, generated, self._scratch_copies, self._home_files(tools), copied),
            view.in_order(),
            ProcessSpec(
                python, user, self._boot_limits(), has_chosen_memory, is_long_lived, config.trace
            ),
            workspace,
            network.spec if network else NetworkSpec(),
            Guards(
                self._masking.rules,
                self._covers,
                writable_indexes,
                self._has_setgid(),
                credential_stores(caller) if config.trace else (),
            ),
            Stamp(
                identities | self._named.sources, self._git_entries, host.inherited_by_children()
            ),
        )
        home = with_mounts(self._home, view, boot.removable_trees(), self._companions.written)
        boot = boot.replace(home=home)
        job = JobSpec((), self._env, workdir, caller.umask, self._limits)
        job = job.with_choices(job_choices(config) | self._chosen_workdir(workdir)).replace(
            limits=self._limits, pass_fds=open_descriptors(config), clipboard=config.clipboard
        )
        advice = Advice(self._notices, list(self._secrets), caller.repository, caller.cwd)
        found = [path for path in self._masking.masks if path not in self._guarded]
        untrusted = Untrusted(self._untrusted.trees_of(self._caller), [*self._guarded, *found])
        advice = advice.replace(remarks=tools.remarks, left_out=tools.left_out_with(git_settings))
        advice = advice.replace(unused_logins=tools.unused_logins)
        plan = Plan(boot, job, advice, self._asked(), untrusted, kept_home=self._kept_home)
        plan = plan.replace(idle_timeout=config.idle_timeout if is_long_lived else None)
        plan = plan.replace(guards_locks=bool(view.writable_mounts()) and not config.ignore_locks)
        return network.added_to(plan) if network else plan

    def _chosen_workdir(self, workdir: str) -> dict[str, str]:
        return {} if self._config.workdir is None else {"workdir": workdir}

    def _terminal_files(self) -> dict[str, str]:
        if not (found := terminfo.own_description(self._caller)):
            return {}
        self._env["TERMINFO"] = layout.TERMINFO
        return {f"{layout.TERMINFO}/{found[0]}": os.fsdecode(found[1])}

    def _searched_trees(self) -> list[str]:
        """As much of the project, and of what is as untrusted, as the user's own mounts show."""
        own = list(filter(None, (self._top, git.outside_directory(self._top))))
        return [
            max(tree, bind.source, key=len)
            for tree in (*self._untrusted.trees_of(self._caller), *own[1:])
            for bind in self._view.binds()
            if bind.is_directory and (bind.origin == USER or bind.source in own)
            if paths.overlap(tree, bind.source)
        ]

    def _hide_from_git(
        self, files: dict[str, str], workspace: Workspace | None
    ) -> dict[str, list[str]]:
        if not self._masking.masks:
            return {}
        from .._fs.hiddengit import HiddenFromGit

        hidden = HiddenFromGit(self._view, files, workspace.tops().values() if workspace else ())
        hidden.add(self._masking.masks.values())
        return hidden.writable_indexes

    def _git_settings(self) -> GitSettings:
        """The user's name is nobody's business where none of the user's directories is shown."""

        def may_copy(path: str) -> bool:
            real, links = self._view.trace(path)
            untrusted = self._untrusted.trees_of(self._caller)
            is_steered = any(paths.within_any(step, untrusted) for step in (real, *links))
            return not is_steered and not paths.within_any(real, self._guarded)

        is_wanted = self._config.cwd is not False or self._config.mounts
        settings = GitSettings(self._caller, may_copy if is_wanted else None)
        if settings.unread and self._caller.repository:
            self._notices.append(
                f"git cannot read {settings.unread[0]}, so its settings do not apply inside; "
                "see `git config --list`"
            )
        return settings

    def _has_setgid(self) -> bool:
        shown = filter(self._view.shows, (self._top, self._caller.cwd))
        return any(map(host.is_setgid_directory, (*shown, *self._named.sources)))

    def _boot_limits(self) -> limits.Limits:
        return limits.Limits(**{name: getattr(self._limits, name) for name in _BOOT_LIMITS})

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
        if config.toolchains:
            described.append("toolchains")
        if self._kept_home:
            described.append(f"cache {self._kept_home}")
        if config.continue_ or config.from_id:
            described.append(f"from {config.from_id or 'the latest'}")
        ports = [f"forward {text}" for text in config.forward]
        ports += [f"publish {text}" for text in config.publish]
        ports += [f"secret {secret}" for secret in config.secrets]
        ports += ["index credentials"] * config.index_credentials
        rules = self._masking.rules
        masks = {path for path in self._guarded if paths.within_any(path, sources)}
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

    def _find_secrets(self, env_files: list[str]) -> None:
        stores = dict.fromkeys(credential_stores(self._caller), "credentials")
        stores[state.directory()] = "the launcher's state"
        stores |= ownfiles.directories()
        stores |= dict.fromkeys(env_files, "the value of a --secret")
        for path, reason in stores.items():
            self._watched.append(path)
            if os.access(path, os.F_OK):
                path = self._view.trace(path)[0]
                self._secrets[path] = reason
            else:
                self._absent_secrets[path] = reason
            self._guarded.append(path)

    def _mount_project(self) -> None:
        caller, view, top = self._caller, self._view, self._top
        if (
            self._config.cwd is False
            or caller.is_broad(top)
            or paths.within_any(top, self._secrets)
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

    def _guard(self, python: str, runsc: str) -> None:
        view = self._view
        needed = (python, view.trace(os.__file__)[0])
        self._secrets |= ownfiles.protect(view, makes=not self._is_dry_run)
        guards.hide_kernel_directories(view)
        self._masking.apply(self._searched_trees(), self._secrets, self._absent_secrets)
        self._notices += self._masking.notices
        self._watched += [self._caller.absolute(str(path)) for path in self._config.hide]
        self._guarded += self._masking.rules.hidden.paths
        self._git_entries = guards.git_entries(view.writable_trees())
        self._covers, replaceable = guards.protect_git(view, self._git_entries)
        for link in replaceable:
            self._notices.append(f"warning: git relies on {link}, which the command can replace")
        self._notices += ownfiles.check_links(view)
        self._notices += ownfiles.protect_programs(view, (sys.prefix, _PACKAGE, python, runsc))
        guards.pin_ancestors(view, self._covers)
        for path in needed:
            if not view.shows(path):
                raise SandboxError(
                    f"a mount or --hide would replace the worker's {path}; choose another path"
                )
        for mount in view.mounts.values():
            if not (isinstance(mount, Bind) and mount.source in self._named.missing):
                self._watched += places.checked_mount_point(view, mount)

    def _workdir(self) -> str:
        config, caller, view = self._config, self._caller, self._view
        start = caller.cwd if view.shows(caller.cwd) else self._home.path
        if config.workdir is not None:
            return os.path.normpath(os.path.join(start, self._home.expanded(str(config.workdir))))
        if not view.shows(caller.cwd) and config.cwd is not False:
            if elsewhere := view.places_of(caller.cwd):
                return elsewhere[0]
            fix = "--ro .:/work" if places.is_reserved(caller.cwd) else "--ro ."
            self._notices.append(
                f"the working directory {caller.cwd} is not mounted, so the command starts in "
                f"an empty home; change to a project directory, or add {fix}"
            )
        return start

    def _set_up_network(self, is_supervised: bool) -> Network | None:
        config = self._config
        is_wanted = config.allow_net or config.secrets or config.index_credentials or is_supervised
        if config.network == "none" and not (is_wanted or config.forward or config.publish):
            return None
        from .._net.planning import Network

        return Network(
            config, self._caller, self._view, self._asked_env, is_adjustable=is_supervised
        )

    def _tool_settings(self, network: Network | None) -> ToolSettings:
        config = self._config
        if not (config.toolchains or config.index_credentials):
            return ToolSettings()
        if network and network.may_be_online:
            from .._tools.online import with_network

            tools = with_network(self._caller, network, uses_logins=config.index_credentials)
        else:
            tools = without_network(self._caller)
        if not config.toolchains:
            return ToolSettings(read=tools.read)
        self._env |= tools.env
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
        if store := self._companions.pnpm_store():
            files[".config/pnpm/rc"] = f"store-dir={store}\n"
        mounts = {f"{self._home.path}/{name}": name for name in files}
        return {
            path: files[name]
            for path, name in mounts.items()
            if not (mount := self._view.covering(path)) or mount.origin != USER
        }

    def _finish_environment(self, network: Network | None) -> None:
        if network:
            network.finish()
            self._env |= network.env
        home = self._named.env["HOME"]
        self._env |= {
            name: home + value[1:] if value.startswith("~/") else value
            for name, value in self._for_tools().items()
        }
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
            found = self._companions.for_writable_project()
        elif bind and self._config.toolchains:
            found, self._scratch_copies = redirect_caches(self._view, self._caller)
        if store := self._companions.pnpm_store():
            found["pnpm_config_store_dir"] = store  # Since version 11. Earlier ones read a file.
        if self._kept_home:
            found |= {k: v for k, v in ecosystems.KEPT_REDIRECTS.items() if k in found}
            found |= ecosystems.KEPT | (ecosystems.KEPT_BESIDE_COW if cow else {})
        return found
