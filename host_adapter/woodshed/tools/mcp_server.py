"""`woodshed mcp`: a Toolbox, served over stdio by the official MCP SDK."""

import json
from importlib import metadata
from typing import Any

import anyio
import anyio.to_thread
from mcp import stdio_server, types
from mcp.server.lowlevel import Server

from .definitions import TOOLS
from .mcp_media import media_of, read_media
from .slow_calls import SlowCalls
from .toolbox import Toolbox


def serve(toolbox: Toolbox) -> None:
    """Answer until the client hangs up. The low-level server takes schemas as they are, so none is declared twice."""
    calls = SlowCalls(toolbox.call)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=schema["name"],
                    description=schema["description"],
                    input_schema=schema["parameters"],
                    output_schema=TOOLS[schema["name"]].output_schema(),
                    annotations=types.ToolAnnotations(read_only_hint=TOOLS[schema["name"]].read_only),
                )
                for schema in toolbox.schemas()
            ]
        )

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        # On a thread, so that a slow plan holds up no other call.
        result = await anyio.to_thread.run_sync(calls.call, params.name, params.arguments, abandon_on_cancel=True)
        text = types.TextContent(text=json.dumps(result, ensure_ascii=False))
        content = [text, *media_of(params.name, result)]
        return types.CallToolResult(content=content, structured_content=result, is_error=result.get("is_error", False))

    async def list_resources(context: Any, params: Any) -> types.ListResourcesResult:
        """The tools' answers link to them, so none is listed."""
        return types.ListResourcesResult(resources=[])

    async def read_resource(context: Any, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        return await anyio.to_thread.run_sync(read_media, toolbox.limits, params.uri)

    server = Server(
        "woodshed",
        version=metadata.version("woodshed"),
        instructions=toolbox.instructions(),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    try:
        anyio.run(run)
    except* BrokenPipeError:
        raise BrokenPipeError from None  # bare, as any other command raises it
