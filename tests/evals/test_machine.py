"""What both providers share, where it needs a registry or no framework."""

import asyncio

import pytest

import sfw_sandbox as sfw
from sfw_sandbox._evals.health import Health
from sfw_sandbox._evals.machine import Machine
from sfw_sandbox._evals.recipe import Recipe
from sfw_sandbox._image import pulling


async def lifetime(recipe):
    machine = Machine(recipe)
    try:
        await machine.start()
        return (await machine.run(["whoami"])).stdout
    finally:
        await machine.close()


def test_samples_that_start_together_pull_once(project, registry, busybox_layout, monkeypatch):
    recipe, pulls, pull = Recipe(image=registry.push(busybox_layout, "evals:1")), [], pulling.pull
    monkeypatch.setattr(pulling, "pull", lambda *given: pulls.append(given) or pull(*given))

    async def main():
        return await asyncio.gather(*(lifetime(recipe) for _ in range(3)))

    assert asyncio.run(main()) == [b"root\n"] * 3
    assert (len(pulls), sfw.ps()) == (1, [])


def test_a_service_that_never_becomes_healthy_does_not_start(project):
    health = Health(["sh", "-c", "echo not yet; false"], 0.01, 60, 0, 2)
    with pytest.raises(sfw.SandboxError, match=r"healthcheck failed \('not yet'\)"):
        asyncio.run(lifetime(Recipe(health=health)))
    assert sfw.ps() == []
