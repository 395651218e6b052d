"""The sandbox type `sfw` for Inspect, which loads this module by its entry point."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from errno import EACCES
from typing import Any, TypeAlias

import anyio
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    concurrency as slot_among,
    is_dockerfile,
    sandboxenv,
)
from inspect_ai.util._subprocess import max_subprocesses_context_var

from .. import SandboxError, TooLargeError, UnknownUserError, aio
from .compose import Compose
from .images import REPOSITORY, BuiltImage
from .machine import ID_PREFIX, IDLE, Machine
from .recipe import Build, Recipe

_COMPOSE_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
_METADATA = "SAMPLE_METADATA_"
_CANNOT_EXECUTE = 126

Given: TypeAlias = SandboxEnvironmentConfigType | None

# Inspect runs one eval at a time, and calls `task_cleanup` once all of its tasks have ended.
_machines: set[Machine] = set()
_images: dict[Build, BuiltImage] = {}


class SfwSandboxEnvironment(SandboxEnvironment):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine

    @classmethod
    def config_files(cls) -> list[str]:
        return [*_COMPOSE_FILES, "Dockerfile"]

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * len(os.sched_getaffinity(0))

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init(cls, task_name: str, config: Given) -> None:
        """A task that cannot run is refused here, before a model is paid for it."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise PrerequisiteError("sfw needs asyncio; unset INSPECT_ASYNC_BACKEND") from None
        try:
            if not _varies_by_sample(config) and (build := _recipe(config, {})[1].build):
                await _build(build)
        except SandboxError as error:
            raise PrerequisiteError(str(error)) from None

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Given, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        name, recipe = _recipe(config, metadata)
        if recipe.build:
            await _build(recipe.build)
        _machines.add(machine := Machine(recipe))
        try:
            await machine.start()
        except BaseException:
            await _close(machine)
            raise
        return {name: cls(machine)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Given,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await _close(environment.as_type(cls).machine)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Given, cleanup: bool) -> None:
        """No sandbox outlives the eval. Without `cleanup`, each leaves its files as an image."""
        with anyio.CancelScope(shield=True):
            for machine in list(_machines):
                if not cleanup and machine.has_image and await machine.is_running():
                    await machine.box.commit(name := f"{REPOSITORY}:{machine.id}")
                    print(
                        f"To look at a sample's files: sfw-sandbox run --no-cwd --image {name} sh"
                    )
                await _close(machine)
            while _images:
                await _images.popitem()[1].release()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Without an id, sandboxes that are running are another eval's, and stay."""
        for found in await aio.ps():
            is_meant = id in (found.id, found.sandbox) if id else found.status != "running"
            if found.id.startswith(ID_PREFIX) and is_meant:
                await aio.Run(found.id).remove(force=True)
        for image in await aio.list_images():
            repository, _, tag = (image["name"] or "").partition(":")
            if repository == REPOSITORY and (tag == id if id else not image["in_use"]):
                await aio.remove_image(image["name"])

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        chosen, most = self._user(user or None), SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        async with _turn() if concurrency else nullcontext():
            with _inspects_errors():
                result = await self.machine.run(
                    cmd,
                    input=input,
                    workdir=cwd or None,
                    env=env,
                    user=chosen,
                    timeout=timeout,
                    keep_last=most,
                )
        stdout, stderr = (data.decode(errors="replace") for data in (result.stdout, result.stderr))
        if result.status == "timeout":
            raise SandboxTimeoutError(
                f"Command timed out after {timeout} seconds",
                truncated_output=stdout + stderr or None,
                reason="command",
            )
        if result.exit_code == _CANNOT_EXECUTE and result.message:  # Not the command's own code.
            raise PermissionError(EACCES, result.message, cmd[0])
        return ExecResult(result.ok, result.exit_code, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _inspects_errors():
            await self.machine.box.files.as_user(self._user(user)).write(file, contents)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        with _inspects_errors():
            files = self.machine.box.files.as_user(self._user(user))
            data = await files.read(file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if not await self.machine.is_running():
            raise ConnectionError(f"the sandbox {self.machine.id} is not running")
        flags = ["--user", user] if self._user(user) and user else []
        words = ["sfw-sandbox", "exec", self.machine.id, *flags, "--", "bash", "-l"]
        return SandboxConnection(type="sfw", command=shlex.join(words), container=self.machine.id)

    def _user(self, user: str | None) -> str | None:
        if user == "":
            raise SandboxUserUnsupportedError("the user's name is empty; give one, or None")
        if user is not None and not self.machine.has_image:
            raise SandboxUserUnsupportedError(
                f"the host's system has no user {user!r} to offer; give the task an image"
            )
        return user


sandboxenv(name="sfw")(SfwSandboxEnvironment)


def _recipe(config: Given, metadata: dict[str, str]) -> tuple[str, Recipe]:
    """With the name by which the task knows its sandbox."""
    if config is None:
        return "default", Recipe()
    if isinstance(config, ComposeConfig):
        text = config.model_dump_json(by_alias=True, exclude_none=True)
        compose = Compose(text, "the ComposeConfig", os.getcwd(), {})
    elif not isinstance(config, str):
        raise SandboxError(
            f"sfw cannot use a {type(config).__name__}; name an image, a Dockerfile or a "
            "compose file"
        )
    elif _is_compose(config):
        named = {_METADATA + key.replace(" ", "_").upper(): key for key in metadata}
        compose = Compose.at(config, {name: str(metadata[key]) for name, key in named.items()})
    elif is_dockerfile(config) or os.path.isfile(config):
        path = os.path.abspath(config)
        return "default", Recipe(build=Build(os.path.dirname(path), path), command=IDLE)
    else:
        # Inspect puts the task's directory before a name that it finds there, such as `python`.
        name = os.path.basename(config) if os.path.isdir(config) else config
        return "default", Recipe(image=name, command=IDLE)
    return compose.service_name, compose.recipe()


def _is_compose(config: str) -> bool:
    return config.endswith((".yaml", ".yml"))


def _varies_by_sample(config: Given) -> bool:
    return isinstance(config, str) and _is_compose(config) and _METADATA in Compose.text_of(config)


async def _build(build: Build) -> None:
    """It is held until the eval ends, or each lull between samples would remove it."""
    if build not in _images:
        _images[build] = BuiltImage.of(build).held()
    await _images[build].id()


async def _close(machine: Machine) -> None:
    with anyio.CancelScope(shield=True):
        _machines.discard(machine)
        await machine.close()


def _turn() -> AbstractAsyncContextManager[object]:
    """Under `--max-subprocesses`, so that commands do not time out by crowding each other."""
    turn: AbstractAsyncContextManager[object]
    turn = slot_among("subprocesses", max_subprocesses_context_var.get(), resizable=True)
    return turn


@contextmanager
def _inspects_errors() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise  # About a file inside, as Inspect expects.
    except TooLargeError:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
        raise OutputLimitExceededError(limit, None) from None
    except UnknownUserError as error:
        raise SandboxUserUnsupportedError(str(error)) from None
    except SandboxError as error:
        raise SandboxUnavailableError(str(error)) from None
