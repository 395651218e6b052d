"""Serving the tools until the connection ends."""

import asyncio
import inspect
import signal
from collections.abc import Callable
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from ... import Config, __version__
from . import wording
from .tools import Tool, Tools
from .workspace import Workspace


def _server(workspace: Workspace) -> MCPServer:
    config, tools = workspace.config, Tools(workspace)
    server = MCPServer(
        "sfw-sandbox", instructions=wording.policy(config), version=__version__, log_level="ERROR"
    )
    running: list[Tool] = [tools.run_command, tools.run_code]
    writing: list[Tool] = [tools.write_file, tools.job_kill, tools.reset]
    reading: list[Tool] = [tools.read_file, tools.list_files, tools.job_output, tools.show_changes]
    is_online = config.network == "host" or bool(
        config.allow_net or config.secrets or config.forward
    )
    for tool in (*running, *reading, *writing):
        annotations = ToolAnnotations(
            read_only_hint=tool in reading,
            destructive_hint=tool not in reading,
            open_world_hint=is_online and tool in running,
        )
        server.add_tool(
            tools.served(tool),
            description=" ".join((inspect.getdoc(tool) or "").split()),
            annotations=annotations,
            structured_output=False,
        )
    return server


async def _serve(workspace: Workspace) -> list[dict[str, Any] | None]:
    await workspace.sandbox()  # A mistake in the options is the person's to hear of.
    ended = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    serving = asyncio.create_task(_server(workspace).run_stdio_async())
    serving.add_done_callback(lambda task: ended.set())
    await ended.wait()
    return await workspace.close()


def serve(
    config: Config, name: str | None, on_notice: Callable[[str], object]
) -> list[dict[str, Any] | None]:
    """Returns a summary of each change set that is kept."""
    # Not `asyncio.run`, which after a signal would wait for the thread that reads stdin.
    return asyncio.new_event_loop().run_until_complete(_serve(Workspace(config, name, on_notice)))
