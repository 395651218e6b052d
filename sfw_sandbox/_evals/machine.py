"""One attempt's sandbox, which behaves as a container does."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .. import (
    LauncherError,
    NoDirectoryError,
    Result,
    SandboxError,
    UnknownUserError,
    WaitTimeoutError,
    aio,
)
from .health import Health
from .images import BuiltImage, boot_named
from .recipe import Recipe, with_mirrors

ID_PREFIX = "eval-"
# All that these do is keep a container open.
IDLE = ("sh", "-c", "sleep infinity")
_IDLE_COMMANDS = {"tail -f /dev/null", "sleep infinity"}
# About as long as `docker compose up --wait` lets a service run before the first command.
_HEAD_START = 1.0
_MAIN_LOG = {"max_output": "16m"}
_CANNOT_START = 125


class Machine:
    """After `start`, whether that succeeds or not, it needs `close`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.id = ID_PREFIX + uuid.uuid4().hex[:12]
        self.has_image = bool(recipe.image or recipe.build)
        self._image = BuiltImage.of(recipe.build).held() if recipe.build else None
        self._image_name = recipe.image
        self._box: aio.Sandbox | None = None
        # Each is noted before it starts, since a start that is cancelled may leave a record.
        self._ids: set[str] = set()
        self._hosts = with_mirrors(recipe.hosts)

    @property
    def box(self) -> aio.Sandbox:
        if self._box is None:
            raise SandboxError(f"the sandbox {self.id} is not running; start it first")
        return self._box

    async def start(self) -> None:
        recipe = self.recipe
        if self._image:
            await self._image.boot(self._boot)
        else:
            await (boot_named(recipe.image, self._boot) if recipe.image else self._boot(None))
        if recipe.directories:
            user = "0" if self.has_image else None
            made = await self.run(["mkdir", "-p", "--", *recipe.directories], user=user)
            _require(made.ok, "cannot make the task's directories", made.stderr)
        image = await self._images_settings()
        if (argv := self._main_command(image)) and not _is_idle(argv):
            await self._start_main(argv)
        if (health := recipe.health or Health.of_image(image["healthcheck"])).argv:
            await self._await_health(health)

    async def _boot(self, image: str | None) -> aio.Sandbox:
        self._image_name = image
        self._ids.add(self.id)
        self._box = await aio.Sandbox(self.recipe.config(image), id=self.id)
        return self._box

    async def _images_settings(self) -> dict[str, Any]:
        if not self.has_image:
            return {"entrypoint": (), "command": (), "healthcheck": None}
        return dict((await aio.dry_run(None, self.recipe.config(self._image_name)))["image"])

    def _main_command(self, image: dict[str, Any]) -> list[str]:
        entrypoint, command = self.recipe.entrypoint, self.recipe.command
        if entrypoint is not None:
            return [*entrypoint, *(command or ())]
        return [*image["entrypoint"], *(image["command"] if command is None else command)]

    async def _start_main(self, argv: Sequence[str]) -> None:
        self._ids.add(main_id := f"{self.id}-main")
        main = await self.box.start(
            argv,
            id=main_id,
            stdin=self.recipe.keeps_stdin,
            limits=_MAIN_LOG,
            on_max_output="truncate",
        )
        with suppress(WaitTimeoutError):
            ended = await main.wait(_HEAD_START)
            said = await main.logs("stderr") or await main.logs()
            _require(ended.ok, f"the service's command exited with code {ended.exit_code}", said)

    async def _await_health(self, health: Health) -> None:
        """It asks more often than Docker does, and is as patient."""
        deadline = time.monotonic() + health.start_period + health.interval * health.retries
        tries = 0
        while not (probe := await self.run(health.argv, timeout=health.timeout, keep_last=4096)).ok:
            tries += 1
            may_go_on = tries < health.retries or time.monotonic() < deadline
            _require(may_go_on, "the service's healthcheck failed", probe.stderr or probe.stdout)
            await asyncio.sleep(min(health.interval, 0.5))

    async def run(
        self, argv: Sequence[str], *, timeout: float | None = None, **keywords: Any
    ) -> Result:
        """What went wrong with the command is in the result, and is said on its stderr.

        What went wrong with the sandbox raises, so that it is never graded as the attempt's doing.
        """
        try:
            result = await self.box.run(argv, timeout=timeout or "none", **keywords)
        except (UnknownUserError, NoDirectoryError) as error:
            result = Result("error", _CANNOT_START, message=str(error))
        if result.status not in ("exited", "timeout") and not await self.is_running():
            raise LauncherError(result.message or f"the sandbox {self.id} has ended")
        if result.message and result.status not in ("timeout", "signaled"):
            # The rest of it names a flag, which an agent cannot use.
            cause = result.message.partition("; ")[0]
            return result.replace(stderr=result.stderr + f"{cause}\n".encode(errors="replace"))
        return result

    async def is_running(self) -> bool:
        with suppress(SandboxError):
            return (await self.box.status()).status == "running"
        return False

    async def allow_only(self, hosts: Sequence[str]) -> None:
        wanted = with_mirrors(hosts)
        if stale := [host for host in self._hosts if host not in wanted]:
            await self.box.allow(*stale, remove=True)
        if wanted:
            await self.box.allow(*wanted)
        self._hosts = wanted

    async def close(self, *, keeps_image: bool = False) -> None:
        box, ids, image = self._box, self._ids, self._image
        self._box, self._ids, self._image = None, set(), None
        try:
            if box:
                await box.close()
            for each in sorted(ids):
                await aio.Run(each).remove(force=True)
        finally:
            if image:
                await image.release(removes=not keeps_image)


def _is_idle(argv: Sequence[str]) -> bool:
    is_script = len(argv) == 3 and argv[0].endswith("sh") and argv[1] == "-c"
    return (argv[2] if is_script else " ".join(argv)) in _IDLE_COMMANDS


def _require(holds: bool, problem: str, output: bytes) -> None:
    if not holds:
        said = output[-500:].decode(errors="replace").strip()
        raise SandboxError(f"{problem}{said and f' ({said!r})'}; correct the task's environment")
