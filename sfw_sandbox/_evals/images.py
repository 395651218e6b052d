"""A task's image, which is built or pulled once, however many samples start together."""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from .. import CommandError, SandboxError, aio
from .recipe import Build

REPOSITORY = "sfw-eval"
_SHOWN_OUTPUT = 4000
_log = logging.getLogger("sfw_sandbox")
_booted: set[str] = set()
# A lock belongs to one event loop, so it goes when nobody waits for it.
_first_boots: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class BuildError(SandboxError):
    """A step of the task's Dockerfile failed. The message ends with that step's output."""


async def boot_named(name: str, start: Callable[[str], Awaitable[aio.Sandbox]]) -> aio.Sandbox:
    """A first boot may pull, so the samples that come meanwhile wait for it."""
    if name not in _booted:
        async with _first_boots.setdefault(name, asyncio.Lock()):
            if name not in _booted:
                box = await start(name)
                _booted.add(name)
                return box
    return await start(name)


class BuiltImage:
    """It is removed when the last of this process's holders releases it.

    Its name follows from what is built, so what a killed eval leaves is replaced by the next one.
    """

    _held: dict[Build, BuiltImage] = {}

    def __init__(self, build: Build) -> None:
        self._build = build
        identity = repr(replace(build, no_cache=False, pull="missing")).encode()
        self._name = f"{REPOSITORY}:{hashlib.sha256(identity).hexdigest()[:16]}"
        self._id: str | None = None
        self._holders = 0
        self._lock = asyncio.Lock()

    @classmethod
    def of(cls, build: Build) -> BuiltImage:
        return cls._held.setdefault(build, cls(build))

    def held(self) -> BuiltImage:
        self._holders += 1
        return self

    async def id(self) -> str:
        async with self._lock:
            self._id = self._id or await self._make()
            return self._id

    async def boot(self, start: Callable[[str], Awaitable[aio.Sandbox]]) -> aio.Sandbox:
        """Another eval of the same task may remove the image, which is then built again."""
        image_id = await self.id()
        try:
            return await start(image_id)
        except SandboxError:
            if any(entry["id"] == image_id for entry in await aio.list_images()):
                raise
        if self._id == image_id:
            self._id = None
        return await start(await self.id())

    async def _make(self) -> str:
        build = self._build
        try:
            entry = await aio.build_image(
                self._name,
                build.context,
                dockerfile=build.dockerfile,
                build_args=dict(build.args),
                target=build.target,
                no_cache=build.no_cache,
                config=build.config(),
                on_notice=_log.warning,
            )
        except CommandError as error:
            output = error.result.stdout[-_SHOWN_OUTPUT:].decode(errors="replace")
            raise BuildError(f"{error}\n{output}".rstrip()) from None
        return str(entry["id"])

    async def release(self, *, removes: bool = True) -> None:
        self._holders -= 1
        if self._holders:
            return
        async with self._lock:
            self._id = None
            if removes:
                with suppress(SandboxError):  # It was never built, or is gone already.
                    await aio.remove_image(self._name)
        if not self._holders:
            self._held.pop(self._build, None)
