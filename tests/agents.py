"""The MCP SDK's own client, connected to our server."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters


@asynccontextmanager
async def connected(sfw, *flags, env=None, launcher=None, **options):
    env = (env or sfw.env) | {"PATH": f"{Path(sys.executable).parent}:{sfw.env['PATH']}"}
    program, *words = launcher or [sfw.program]
    server = StdioServerParameters(
        command=program, args=[*words, "mcp", *flags], env=env, cwd=sfw.project
    )
    async with Client(server, **options) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(tool, arguments)
            text = "\n".join(part.text for part in reply.content if part.type == "text")
            return ("ERROR " if reply.is_error else "") + text

        yield client, call
