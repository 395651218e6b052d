"""Runs Inspect's own checks in a sample, and prints the reason for each failure as JSON."""

import asyncio
import json
import sys

from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

# Most of their time is sleep. They use no file and no account, so they can go beside the others.
SLEEPERS = [name for name in self_check.__all__ if "timeout" in name]


async def main(config):
    provider, outcomes = registry_find_sandboxenv("sfw"), {}
    await provider.task_init("check", config)
    environments = await provider.sample_init("check", config, {})

    async def check(*names):
        for name in names:
            try:
                outcomes[name] = await getattr(self_check, name)(environments["default"])
            except Exception as error:
                outcomes[name] = f"{type(error).__name__}: {error}"

    others = [name for name in self_check.__all__ if name not in SLEEPERS]
    await asyncio.gather(check(*others), *map(check, SLEEPERS))
    await provider.sample_cleanup("check", config, environments, False)
    await provider.task_cleanup("check", config, True)
    return outcomes


print(json.dumps(asyncio.run(main(sys.argv[1] or None))))
