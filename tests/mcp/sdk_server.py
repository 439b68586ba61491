"""A tool server made with the official SDK. It speaks over stdio or, given --http, on a port that it prints.

Over HTTP, /events/mcp answers with event streams and keeps sessions, /json/mcp answers with plain JSON, and
/stateless/mcp takes only the revision that has no handshake. All want the token "open sesame".
"""

import contextlib
import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import mcp_types
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.message import ServerMessageMetadata
from pydantic import Field
from starlette.responses import PlainTextResponse


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def echo(text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})]) -> str:
    return text


def surroundings() -> list[str]:
    return [str(os.getpid()), str(Path.cwd()), os.environ.get("GREETING", ""), *sys.argv[1:]]


def refuse() -> str:
    raise ToolError("not today")


def draw(path: str = "") -> Image:
    return Image(path=path) if path else Image(data=b"\x89PNG", format="png")


async def ping_first(context: Context) -> str:
    about = ServerMessageMetadata(related_request_id=context.request_id)
    await context.session.send_request(mcp_types.PingRequest(), mcp_types.EmptyResult, metadata=about)
    return "answered"


async def linger(diary: str) -> str:
    Path(diary).write_text("started")
    try:
        await anyio.sleep_forever()
    finally:
        Path(diary).write_text("cancelled")


def make_server():
    server = MCPServer("sample", log_level="ERROR")
    for tool in (add, echo, surroundings, refuse, draw, ping_first, linger):
        server.add_tool(tool)
    return server


async def serve_http():
    servers = {name: make_server() for name in ("events", "json", "stateless")}
    apps = {
        name: server.streamable_http_app(streamable_http_path=f"/{name}/mcp", json_response=name == "json")
        for name, server in servers.items()
    }
    sessions = []

    async def front(scope, receive, send):
        name, headers = scope["path"].split("/")[1], dict(scope["headers"])
        app = apps.get(name, PlainTextResponse("no such page", 404))
        if name == "events" and b"mcp-session-id" in headers:
            sessions.append(headers[b"mcp-session-id"])
        if name == "latest-session":
            app = PlainTextResponse(sessions[-1])
        elif headers.get(b"authorization") != b"Bearer open sesame":
            app = PlainTextResponse("who is this?", 401)
        elif name == "stateless" and headers.get(b"mcp-protocol-version") != b"2026-07-28":
            app = PlainTextResponse("that revision is too old", 400)
        await app(scope, receive, send)

    async with contextlib.AsyncExitStack() as stack:
        for server in servers.values():
            await stack.enter_async_context(server.session_manager.run())
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        await uvicorn.Server(uvicorn.Config(front, lifespan="off", log_level="critical")).serve([listener])


if "--http" in sys.argv:
    anyio.run(serve_http)
else:
    make_server().run()
