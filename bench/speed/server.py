"""A loopback model that echoes its prompt after 50 ms, and counts its calls."""

import asyncio
import socket

from aiohttp import web

calls = 0


async def complete(request):
    global calls
    calls += 1
    body = await request.json()
    await asyncio.sleep(0.05)
    message = {"role": "assistant", "content": body["messages"][-1]["content"]}
    return web.json_response(
        {
            "id": "echo",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20},
        }
    )


async def count(request):
    return web.json_response(calls)


app = web.Application()
app.add_routes([web.post("/v1/chat/completions", complete), web.get("/calls", count)])
listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
print(listener.getsockname()[1], flush=True)
web.run_app(app, sock=listener, print=None, access_log=None)
