"""Serving the tools until the connection ends."""

import asyncio
import inspect
import signal
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, Tool, ToolAnnotations

from ... import Config, SandboxError, __version__
from ..._config.errors import describe_failure, shortened
from . import wording
from .jobs import Call, Jobs
from .tools import Tools
from .workspace import Workspace

# Clients give up on a call after 60 s unless told otherwise, and some on a start after 10 s.
_CALL_PATIENCE, _START_PATIENCE = 50, 5
_BETWEEN_REPORTS = 5

_Tools = list[Callable[..., Awaitable[CallToolResult]]]


class _Server(MCPServer):
    def __init__(self, workspace: Workspace, jobs: Jobs) -> None:
        config, tools = workspace.config, Tools(workspace, jobs)
        policy = wording.policy(config)
        super().__init__("sfw-sandbox", instructions=policy, version=__version__, log_level="ERROR")
        self._workspace, self._jobs = workspace, jobs
        running: _Tools = [tools.run_command, tools.run_code, tools.job_input]
        reading: _Tools = [tools.read_file, tools.list_files, tools.job_output, tools.show_changes]
        writing: _Tools = [tools.write_file, tools.edit_file, tools.job_kill, tools.reset]
        is_online = config.network == "host" or bool(
            config.allow_net or config.secrets or config.forward
        )
        for tool in (*running, *reading, *writing):
            annotations = ToolAnnotations(
                read_only_hint=tool in reading,
                destructive_hint=tool not in reading,
                open_world_hint=is_online and tool in running,
            )
            description = " ".join((inspect.getdoc(tool) or "").split())
            self.add_tool(
                tool, description=description, annotations=annotations, structured_output=False
            )

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema = tool.input_schema | {"additionalProperties": False}
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult:
        """Any news comes ahead of the tool's own text."""
        call = Call(self._answer(name, arguments, context))
        try:
            # With a timeout, the model has said how long to wait.
            await _wait_for(call, None if arguments.get("timeout") else _CALL_PATIENCE, context)
            reply = call.reply or await self._as_a_job(call)
        except BaseException:
            call.cancel()
            raise
        news, self._workspace.news = self._workspace.news, []
        if not news:
            return reply
        content = [*wording.reply(" ".join(news)).content, *reply.content]
        return reply.model_copy(update={"content": content})

    async def _answer(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None
    ) -> CallToolResult:
        known = {tool.name: tool.input_schema["properties"] for tool in await self.list_tools()}
        # The SDK would drop these, and a command would run other than as it was meant to.
        if name in known and (unknown := sorted(arguments.keys() - known[name].keys())):
            said = f"{name} has no argument {shortened(', '.join(unknown))}, so nothing was done"
            return wording.reply(f"{said}. It takes: {', '.join(known[name])}.", is_error=True)
        try:
            reply = await super().call_tool(name, arguments, context)
        except ToolError as error:
            if isinstance(error.__cause__, SandboxError | OSError):
                return wording.reply(describe_failure(error.__cause__), is_error=True)
            return wording.reply(str(error), is_error=True)
        assert isinstance(reply, CallToolResult)
        return reply

    async def _as_a_job(self, call: Call) -> CallToolResult:
        try:
            job_id = await self._jobs.add(call)
        except SandboxError as error:
            await call.kill()
            return wording.reply(f"It was ended after {_CALL_PATIENCE} s: {error}", is_error=True)
        call.position, so_far = len(call.output), self._jobs.shown(bytes(call.output))
        return wording.reply(
            f"Not finished after {_CALL_PATIENCE} s, so it goes on as job_id {job_id}. Get its "
            "result with job_output and wait, or end it with job_kill."
            + (f" Its output so far:\n{so_far}" if so_far else "")
        )


async def _wait_for(call: Call, patience: int | None, context: Context[Any, Any] | None) -> None:
    waited = 0
    while not await call.has_ended(_BETWEEN_REPORTS):
        waited += _BETWEEN_REPORTS
        if patience and waited >= patience:
            return
        if context:
            await context.report_progress(waited, message=f"Running for {waited} s")


async def _serve(workspace: Workspace) -> list[dict[str, Any] | None]:
    # A mistake in the options is the person's to hear of. After a slow start, as when an image
    # is pulled, the first call tries again and tells the model.
    starting = asyncio.create_task(workspace.sandbox())
    starting.add_done_callback(lambda task: task.cancelled() or task.exception())
    if (await asyncio.wait([starting], timeout=_START_PATIENCE))[0]:
        starting.result()
    ended, jobs = asyncio.Event(), Jobs()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    serving = asyncio.create_task(_Server(workspace, jobs).run_stdio_async())
    serving.add_done_callback(lambda task: ended.set())
    await ended.wait()
    await jobs.close()
    return await workspace.close()


def serve(
    config: Config, name: str | None, on_notice: Callable[[str], object]
) -> list[dict[str, Any] | None]:
    """Returns a summary of each change set that is kept."""
    # Not `asyncio.run`, which after a signal would wait for the thread that reads stdin.
    return asyncio.new_event_loop().run_until_complete(_serve(Workspace(config, name, on_notice)))
