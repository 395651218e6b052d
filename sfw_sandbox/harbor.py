"""An environment for Harbor: `harbor run --env sfw_sandbox.harbor:SfwEnvironment`."""

from __future__ import annotations

import codecs
import os
import posixpath
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult, SandboxBuildFailedError
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.docker.compose_env import ComposeInfraEnvVars, legacy_log_mount_env_vars
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode

from . import Mount, SandboxError
from ._evals.compose import Compose, confined
from ._evals.images import BuildError
from ._evals.machine import IDLE, Machine
from ._evals.recipe import PUBLIC, Build, Recipe, only_public

__all__ = ["SfwEnvironment", "TaskRefusedError"]

_KEPT_OUTPUT = 100 << 20
_UPLOADED = ("solution", "tests", "steps")


class TaskRefusedError(SandboxError):
    """The task asks for what a sandbox cannot give. Harbor's summary shows this name."""


class SfwEnvironment(BaseEnvironment):
    """A task's one container, as a sandbox that ends with the trial, or else with this process."""

    options_model = EnvironmentOptions
    _machine: Machine | None = None
    # What the task's compose file says, once `start` has read it.
    _declared = Recipe(hosts=PUBLIC)

    @staticmethod
    def type() -> str:
        return "sfw"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            dynamic_network_policy=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        image = self.task_env_config.docker_image
        require_agent_environment_definition(self.environment_dir, docker_image=image)
        for mount in self._host_mounts:
            if mount["type"] != "bind":
                raise SandboxError(f"sfw cannot mount a {mount['type']}; use the type bind")

    def _validate_gpu_support(self) -> None:
        """Left to `start`, where a refusal ends one trial. Here it would end the whole job."""

    @property
    def _task_directory(self) -> str:
        """A verifier's own environment may be as deep as `steps/NAME/tests`."""
        above = self.environment_dir.absolute().parents[:3]
        return str(next((at for at in above if (at / "task.toml").exists()), above[0]).resolve())

    def _read_task(self) -> Recipe:
        if self._effective_gpus:
            raise SandboxError("it needs a GPU; run this task with another provider")
        # Harbor checks where the task's other directories lead, but not this one.
        confined(str(self.environment_dir), self._task_directory)
        path = self.environment_dir / COMPOSE_FILE_NAME
        if not path.exists():
            return Recipe(hosts=PUBLIC)
        memory = self._effective_memory_mb
        harbors = ComposeInfraEnvVars(
            main_image_name=f"hb__{self.environment_name}",
            context_dir=str(self.environment_dir.resolve()),
            prebuilt_image_name=self.task_env_config.docker_image,
            cpus=self._effective_cpus,
            memory=f"{memory}M" if memory else None,
        ).to_env_dict()
        harbors |= legacy_log_mount_env_vars(self._mounts, host_value="source")
        compose = Compose.at(str(path), self._startup_env() | harbors, self._task_directory)
        if compose.service_name != MAIN_SERVICE_NAME:
            raise SandboxError(
                f"cannot use {path}: it needs several services ({MAIN_SERVICE_NAME}, "
                f"{compose.service_name!r}), and a sandbox runs only one; run this task with "
                "another provider"
            )
        return compose.recipe(provided=self._mount_targets())

    def _recipe(self, force_build: bool) -> Recipe:
        declared, task = self._declared, self.task_env_config
        directory = self.environment_dir.resolve()
        image, build = declared.image, declared.build
        if should_use_prebuilt_docker_image(
            directory, docker_image=task.docker_image, force_build=force_build
        ):
            image, build = (None if build else image) or task.docker_image, None
        elif not build and (not image or (directory / DOCKERFILE_NAME).exists()):
            build = Build(str(directory))
        # A task is made to be seen, and the keys and `.env` files in it are part of the exercise.
        parts = [directory, *(Path(self._task_directory, name) for name in _UPLOADED)]
        show = (*declared.show, *(str(part) for part in parts if not part.is_symlink()))
        mounts = [
            Mount(mount["source"], mount["target"], not mount.get("read_only"))
            for mount in self._host_mounts
        ]
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        return replace(
            declared,
            image=image,
            build=build and replace(build, show=show),
            command=IDLE if declared.command is None else declared.command,
            env={**declared.env, **self._startup_env()},
            hosts=self._hosts(self.network_policy),
            mounts=[*declared.mounts, *mounts],
            directories=[*declared.directories, *filter(None, [task.workdir])],
            show=show,
            memory_mib=declared.memory_mib or memory,
        )

    def _hosts(self, policy: NetworkPolicy) -> list[str]:
        if not self._declared.hosts or policy.network_mode == NetworkMode.NO_NETWORK:
            return []
        is_public = policy.network_mode == NetworkMode.PUBLIC
        return only_public(self._declared.hosts if is_public else policy.allowed_hosts)

    @property
    def _running(self) -> Machine:
        if self._machine is None:
            raise SandboxError("the environment is not running; start it first")
        return self._machine

    async def start(self, force_build: bool) -> None:
        try:
            self._declared = self._read_task()
            recipe = self._recipe(force_build)
        except SandboxError as error:
            self.logger.error("sfw refuses the task %s: %s", self.environment_name, error)
            raise TaskRefusedError(f"{self.environment_name}: {error}") from None
        self._machine = Machine(recipe)
        try:
            await self._machine.start()
        except BuildError as error:
            raise SandboxBuildFailedError(str(error)) from None
        await self._upload_environment_dir_after_start()
        mounted = {mount["target"] for mount in self._host_mounts}
        logs = [path for path in self._mount_targets(writable_only=True) if path not in mounted]
        if (made := await self.ensure_dirs(logs)) and made.return_code:
            raise SandboxError(
                f"cannot make Harbor's directories ({made.stdout!r}); give the image bash and mkdir"
            )

    async def stop(self, delete: bool) -> None:
        machine, self._machine = self._machine, None
        if machine:
            await machine.close(keeps_image=not delete)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self._running.allow_only(self._hosts(network_policy))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """As from Harbor's Docker environment, both streams come as `stdout`, in their order."""
        result = await self._running.run(
            ["bash", "-c", f"exec 2>&1; {command}"],
            workdir=cwd or self.task_env_config.workdir,
            env=self._merge_env(env),
            user=self._resolve_user(user),
            timeout=timeout_sec,
            keep_last=_KEPT_OUTPUT,
            on_stdout=self._streamer(),
        )
        if result.status == "timeout":
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        output = (result.stdout + result.stderr).decode(errors="replace")
        return ExecResult(stdout=output or None, return_code=result.exit_code)

    def _streamer(self) -> Callable[[bytes], Awaitable[None]] | None:
        emit, decoder = self._output_callback(), codecs.getincrementaldecoder("utf-8")("replace")
        return (lambda chunk: emit(decoder.decode(chunk), "stdout")) if emit else None

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._upload(str(source_path), target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload(os.path.join(source_dir, "."), posixpath.join(target_dir, ""))

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        await self._download(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        Path(target_dir).mkdir(parents=True, exist_ok=True)
        await self._download(posixpath.join(source_dir, "."), target_dir)

    async def _upload(self, source: str, target: str) -> None:
        """As with `docker cp`, root does the copying, and a path inside starts at `/`."""
        files, inside = self._running.box.files.as_user(0), posixpath.join("/", target)
        self._note(await files.upload(source, inside, max_bytes=None, max_files=None))

    async def _download(self, source: str, target: Path | str) -> None:
        files = self._running.box.files.as_user(0)
        self._note(await files.download(posixpath.join("/", source), target))

    def _note(self, left_out: list[str]) -> None:
        for line in left_out:
            self.logger.warning("Not copied: %s", line)
