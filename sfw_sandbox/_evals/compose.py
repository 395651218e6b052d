"""Turning a compose file of one service into a recipe."""

from __future__ import annotations

import os
import platform
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .. import Mount, SandboxError
from .._config.errors import printable, shortened
from .._config.units import MIB, parse_duration, parse_size
from . import documents, schema
from .health import Health
from .recipe import PUBLIC, Build, Recipe
from .schema import Refusal

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LARGEST_STACK_MIB = 128


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, ValueError) as error:
        raise SandboxError(printable(f"cannot use {name}: {shortened(str(error))}")) from None


def confined(path: str, task: str | None) -> str:
    """The path, unless it leads out of `task`, a resolved directory."""
    real = os.path.realpath(path)
    # At a loop of links, the rest of a path is left unresolved.
    if task and not (Path(real).is_relative_to(task) and os.path.realpath(real) == real):
        raise SandboxError(
            printable(f"{shortened(path)} leads out of the task; copy what it needs into {task}")
        )
    return path


class Compose:
    """`variables` are laid over this process's. Relative paths start at `directory`.

    With `task`, the file is a stranger's. It can only read, only in that directory, and gets
    none of this process's variables.

    It is checked as it is made, but for what `recipe` finds.
    """

    def __init__(
        self,
        text: str,
        name: str,
        directory: str,
        variables: Mapping[str, str],
        task: str | None = None,
    ) -> None:
        self._name, self._directory, self._task = name, directory, task
        with _reading(name):
            beside, given = self._path(".env"), {**({} if task else os.environ), **variables}
            defaults = documents.read_variables(beside, given) if os.path.isfile(beside) else {}
            self._variables = {**defaults, **given}
            self._file = schema.checked(documents.parse(text, self._variables))
        ((self.service_name, self._service),) = self._file.services.items()

    @staticmethod
    def text_of(path: str) -> str:
        with _reading(path):
            return documents.read_text(path)

    @classmethod
    def at(cls, path: str, variables: Mapping[str, str], task: str | None = None) -> Compose:
        text = cls.text_of(confined(path, task))
        return cls(text, path, os.path.dirname(os.path.abspath(path)), variables, task)

    def recipe(self, provided: Collection[str] = ()) -> Recipe:
        """`provided` are directories that the framework sees to, whatever is mounted there."""
        service, own = self._service, self._file.x_sfw
        with _reading(self._name):
            _check_machine(service)
            memory = service.mem_limit or service.deploy.resources.limits.memory
            size = _quantity("the memory limit", parse_size, memory or "0", bare_unit=1)
            show = tuple(self._path(path) for path in own.show)
            recipe = Recipe(
                image=service.image,
                build=self._build(show),
                pull=service.pull_policy
                if service.pull_policy in ("always", "never")
                else "missing",
                entrypoint=_words("entrypoint", service.entrypoint),
                command=_words("command", service.command),
                keeps_stdin=service.tty or service.stdin_open,
                health=_health(service.healthcheck),
                workdir=service.working_dir,
                user=service.user,
                env=self._environment(),
                hosts=self._hosts(),
                show=show,
                toolchains=own.toolchains,
                memory_mib=-(-int(size) // MIB) if size > 0 else None,
                limits=_limits(service),
            )
            return self._with_volumes(recipe, provided)

    def _path(self, text: str) -> str:
        path = os.path.normpath(os.path.join(self._directory, os.path.expanduser(text)))
        return confined(path, self._task)

    def _filled(self, given: schema.Variables) -> dict[str, str]:
        """A name without a value has the caller's, if there is one."""
        if isinstance(given, list):
            parts = (entry.partition("=") for entry in given)
            given = {name: value if equals else None for name, equals, value in parts}
        return {
            name: self._variables[name] if value is None else value
            for name, value in given.items()
            if value is not None or name in self._variables
        }

    def _environment(self) -> dict[str, str]:
        files, found = self._service.env_file, dict[str, str]()
        for given in [files] if isinstance(files, str) else files:
            file = schema.EnvFile(path=given) if isinstance(given, str) else given
            if file.required or os.path.exists(self._path(file.path)):
                found |= documents.read_variables(self._path(file.path), self._variables)
        return found | self._filled(self._service.environment)

    def _build(self, show: tuple[str, ...]) -> Build | None:
        if (given := self._service.build) is None:
            return None
        build = schema.BuildSection(context=given) if isinstance(given, str) else given
        if "://" in build.context or build.context.startswith("git@"):
            raise Refusal("a build context at a URL")
        context = self._path(build.context)
        return Build(
            context,
            build.dockerfile and confined(os.path.join(context, build.dockerfile), self._task),
            tuple(self._filled(build.args).items()),
            build.target,
            build.no_cache,
            "always" if build.pull else "missing",
            () if build.network == "none" else PUBLIC,
            show,
        )

    def _hosts(self) -> tuple[str, ...]:
        mode, chosen = self._service.network_mode, self._file.x_sfw.allow_net
        if mode == "host":
            raise Refusal.of_privilege("network_mode: host")
        if mode not in ("none", "bridge", "default"):
            raise Refusal(f"network_mode: {mode}")
        networks = [self._file.networks.get(name) for name in self._service.networks or ["default"]]
        if chosen is not None:
            return tuple(chosen)
        is_offline = mode == "none" or all(network and network.internal for network in networks)
        return () if is_offline else PUBLIC

    def _with_volumes(self, recipe: Recipe, provided: Collection[str]) -> Recipe:
        given = self._service.tmpfs
        tmpfs = [
            entry.partition(":")[0] for entry in ([given] if isinstance(given, str) else given)
        ]
        mounts, directories = list[Mount](), list[str]()
        for volume in map(_volume, self._service.volumes):
            if volume.target.rstrip("/") in provided:
                continue
            if volume.type == "bind":
                mounts.append(self._mount(volume))
            elif volume.read_only:
                raise Refusal(f"the read-only volume at {volume.target}")
            else:  # With one service, a volume is only a place to write.
                (tmpfs if volume.type == "tmpfs" else directories).append(volume.target)
        # These are writable and private already.
        tmpfs = [path for path in tmpfs if path.rstrip("/") not in ("/tmp", "/dev/shm")]
        return replace(recipe, mounts=mounts, tmpfs=tmpfs, directories=directories)

    def _mount(self, volume: schema.Volume) -> Mount:
        source = self._path(volume.source)
        if source.endswith(".sock") or Path(source).is_socket():
            raise Refusal.of_privilege(f"the socket {volume.source}")
        may_write = self._file.x_inspect_docker_sandbox.unsafe_allow_writable_host_mounts
        if not volume.read_only and (self._task or not may_write):
            raise ValueError(
                f"the volume {volume.source} would let each attempt change the host's files; "
                "add :ro to it"
            )
        return Mount(source, volume.target, not volume.read_only)


def _check_machine(service: schema.Service) -> None:
    if service.image == "" and service.build is None:
        raise ValueError("its image is empty; name one, or set the variable that does")
    if service.deploy.resources.reservations.devices:
        raise Refusal("deploy.resources.reservations.devices", "needs a GPU")
    if service.runtime == "nvidia":
        raise Refusal("runtime: nvidia", "needs a GPU")
    if service.runtime not in ("runc", "runsc"):
        raise Refusal(f"runtime: {service.runtime}")
    if service.deploy.replicas != 1:
        raise Refusal("deploy.replicas", "needs several services")
    names = (platform.machine(), _ARCHITECTURES.get(platform.machine()))
    if service.platform and service.platform.removeprefix("linux/").split("/")[0] not in names:
        raise Refusal(f"platform: {service.platform}", "is not this machine's")


def _volume(given: str | schema.Volume) -> schema.Volume:
    if not isinstance(given, str):
        return given
    source, target, *modes = given.split(":") if ":" in given else ("", given)
    return schema.Volume(
        type="bind" if source.startswith((".", "/", "~")) else "volume",
        source=source,
        target=target,
        read_only="ro" in ",".join(modes).split(","),
    )


def _words(key: str, given: schema.Words | None) -> list[str] | None:
    try:
        return shlex.split(given) if isinstance(given, str) else given
    except ValueError:
        raise ValueError(f"{key} has a quote that is not closed; close it") from None


def _quantity(what: str, parse: Callable[..., float], text: str, **options: object) -> float:
    try:
        return parse(text, **options)
    except ValueError as error:
        raise ValueError(f"{what} is {text}, and {error}") from None


def _health(check: schema.Healthcheck) -> Health | None:
    test = ["CMD-SHELL", check.test] if isinstance(check.test, str) else check.test
    if not (test or check.disable):
        return None
    interval, timeout, start_period = (
        _quantity("a time of the healthcheck", parse_duration, text, bare_seconds=False)
        for text in (check.interval, check.timeout, check.start_period)
    )
    return Health.of([] if check.disable else test, interval, timeout, start_period, check.retries)


def _limits(service: schema.Service) -> dict[str, int | None]:
    ulimits = service.ulimits
    nofile, nproc, stack = (
        limit.soft if isinstance(limit, schema.Ulimit) else limit
        for limit in (ulimits.nofile, ulimits.nproc, ulimits.stack)
    )
    given = {
        "max_processes": service.pids_limit or service.deploy.resources.limits.pids or nproc,
        "max_open_files": nofile,
        "stack_mib": stack and min(-(-stack // MIB) or -1, _LARGEST_STACK_MIB),
    }
    # A negative number means no limit.
    return {name: number if number > 0 else None for name, number in given.items() if number}
