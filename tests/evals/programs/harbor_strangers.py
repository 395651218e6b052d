"""A task gets nothing of the host's but its own directory, unless the operator gives it."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths

from sfw_sandbox.harbor import SfwEnvironment, TaskRefusedError

# Beside the project, as Harbor's cache of tasks is, so that the project's guards play no part.
TASK, MINE = Path(sys.argv[1], "task"), Path(sys.argv[1], "mine")


async def said(command, service=None, variables=None, **options):
    if service:
        text = json.dumps({"services": {"main": service}})
        (TASK / "environment/docker-compose.yaml").write_text(text)
    config = EnvironmentConfig(docker_image="base", workdir="/app", env=variables or {})
    paths = TrialPaths(Path("trial"))
    env = SfwEnvironment(TASK / "environment", "task", "session", paths, config, **options)
    try:
        await env.start(False)
        return (await env.exec(command)).stdout
    except TaskRefusedError as error:
        return f"refused: {error}"
    finally:
        await env.stop(delete=True)


async def main():
    for place in (TASK / "data", MINE):
        place.mkdir(parents=True)
        (place / "notes").write_text(place.name)
    (TASK / "task.toml").touch()
    found = {}

    (TASK / "environment").symlink_to("../mine")
    found["link out"] = await said("cat notes")
    (TASK / "environment").unlink()
    (TASK / "environment").symlink_to("data")
    found["link within"] = await said("cat notes")
    (TASK / "environment").unlink()
    shutil.copytree(TASK / "data", TASK / "environment")

    policy = NetworkPolicy(network_mode="allowlist", allowed_hosts=["localhost"])
    found["localhost"] = await said("echo -n started", network_policy=policy)
    os.environ["SFW_SANDBOX_EVAL_MIRRORS"] = "localhost"
    found["localhost as a mirror"] = await said("echo -n started", network_policy=policy)

    found["mount out"] = await said("cat /d/notes", {"volumes": [f"{MINE}:/d:ro"]})
    found["mount within"] = await said("cat /d/notes", {"volumes": ["../data:/d:ro"]})

    os.environ["KEY"] = "made-up"
    asking = {"environment": {"V": "${KEY:-none}"}}
    found["variable"] = await said("echo -n $V", asking)
    found["declared variable"] = await said("echo -n $V", asking, {"KEY": "${KEY}"})
    print(json.dumps(found))


asyncio.run(main())
