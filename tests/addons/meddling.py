"""Somebody's mitmproxy addon. A request's X-Meddle header says what it does, and it notes what it sees."""

import asyncio
from pathlib import Path

from mitmproxy import exceptions, http


def note(*things):
    with Path("seen").open("a") as file:
        print(*things, file=file)


def wish(flow):
    name, _, value = flow.request.headers.get("x-meddle", "").partition(" ")
    return name, value if name == "url" else bytes.fromhex(value).translate(FLIP)


FLIP = bytes(byte ^ 0x55 for byte in range(256))
"""So that the header which names a canary holds none."""


def requestheaders(flow):
    flow.request.stream = wish(flow)[0] == "stream"


async def request(flow):
    name, value = wish(flow)
    note(flow.metadata.get("outgate_task"), flow.request.headers, flow.request.raw_content)
    match name:
        case "header":
            flow.request.headers["X-Added"] = value
        case "body":
            flow.request.content = value
        case "url":
            flow.request.url = value
        case "later":
            asyncio.get_running_loop().call_later(0.001, keep_editing, flow, value, 200)
        case "answer":
            flow.response = http.Response.make(200, "from the addon")
        case "kill":
            flow.kill()
        case "raise":
            raise RuntimeError(flow.request.url)
        case "halt":
            raise exceptions.AddonHalt
        case "hang":
            await asyncio.Event().wait()


def keep_editing(flow, value, times):
    flow.request.headers["X-Added"] = flow.request.content = value
    if times and not flow.response:
        asyncio.get_running_loop().call_later(0.001, keep_editing, flow, value, times - 1)


def responseheaders(flow):
    note(flow.request.headers, flow.request.raw_content, flow.response.headers)
    if wish(flow)[0] == "replace":
        flow.response = http.Response.make(403, "no")
    flow.response.stream = wish(flow)[0] == "stream-answer"


def response(flow):
    note(flow.response.raw_content)
    if wish(flow)[0] == "shout":
        flow.response.text = flow.response.text.upper() + "!"
    elif wish(flow)[0] == "raise-late":
        raise RuntimeError(flow.request.url)


def error(flow):
    note(flow.error, flow.response and flow.response.headers)


def websocket_message(flow):
    message = flow.websocket.messages[-1]
    if message.content == b"drop":
        message.drop()
    elif message.content.startswith(b"flip "):
        message.content = bytes.fromhex(message.content[5:].decode()).translate(FLIP)
