"""Runs the kit's script in each frame, in an isolated world that the page cannot reach or alter."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from playwright.async_api import CDPSession, Error, Frame, Page

from outgate.browser._errors import BrowserError

_FILES = ("dom", "areas", "paint", "values", "read", "elements")


@cache
def _script() -> str:
    folder = resources.files(__package__) / "_page"
    source = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in _FILES)
    # Under a symbol, since an element's id becomes a global in this world too.
    kept = 'globalThis[Symbol.for("outgate")]'
    return f'function () {{ "use strict"; return {kept} ??= (() => {{\n{source}\n}})() }}'


@dataclass(frozen=True)
class World:
    """The script in one document. It ends with the document, so nothing can land in the next one."""

    session: CDPSession
    context: int
    handle: str
    owner: "Element | None"
    """The iframe that shows this document."""

    async def call(self, name: str, *values: Any) -> Any:
        return json.loads((await self.run("call", {"value": name}, {"value": list(values)}))["value"])

    async def run(self, method: str, *arguments: dict[str, Any]) -> dict[str, Any]:
        function = f"function (...values) {{ return this.{method}(...values) }}"
        call = {"objectId": self.handle, "functionDeclaration": function, "arguments": list(arguments)}
        return _result(await self.session.send("Runtime.callFunctionOn", call))


@dataclass(frozen=True)
class Element:
    world: World
    index: int

    async def call(self, name: str, *values: Any) -> Any:
        return await self.world.call(name, self.index, *values)

    async def handle(self) -> str:
        return str((await self.world.run("element", {"value": self.index}))["objectId"])


class Frames:
    """The documents of one page, in whichever process each runs."""

    def __init__(self, page: Page, session: CDPSession) -> None:
        self.page = page
        self._session = session
        self._remote: dict[Frame, CDPSession] = {}

    async def top(self) -> World:
        tree = (await self._session.send("Page.getFrameTree"))["frameTree"]
        return await _enter(self._session, tree["frame"]["id"], None)

    async def stop_script(self) -> None:
        await self._session.send("Runtime.terminateExecution")

    async def inside(self, iframe: Element) -> World | None:
        """None if the frame has gone, or has no document yet."""
        session = iframe.world.session
        with suppress(Error, KeyError):
            node = (await session.send("DOM.describeNode", {"objectId": await iframe.handle()}))["node"]
            if "contentDocument" in node:
                return await _enter(session, node["frameId"], iframe)
            for frame in self.page.frames[1:]:
                if remote := await self._remote_session(frame, node["frameId"]):
                    return await _enter(remote, node["frameId"], iframe)
        return None

    async def find(self, selector: str, world: World) -> Element | None:
        found = await world.call("find", selector)
        if found is None:
            raise BrowserError("The target is neither an element's number nor a valid CSS selector.")
        if found["match"] is not None:
            return Element(world, found["match"])
        for index in found["frames"]:
            inner = await self.inside(Element(world, index))
            if inner and (element := await self.find(selector, inner)):
                return element
        return None

    async def _remote_session(self, frame: Frame, wanted: str) -> CDPSession | None:
        self._remote = {known: its for known, its in self._remote.items() if not known.is_detached()}
        try:
            if frame not in self._remote:
                self._remote[frame] = await self.page.context.new_cdp_session(frame)
            tree = (await self._remote[frame].send("Page.getFrameTree"))["frameTree"]
        except Error:  # it shares its parent's process, or has just moved to it
            self._remote.pop(frame, None)
            return None
        return self._remote[frame] if tree["frame"]["id"] == wanted else None


async def _enter(session: CDPSession, frame_id: str, owner: Element | None) -> World:
    made = await session.send("Page.createIsolatedWorld", {"frameId": frame_id, "worldName": "outgate"})
    context = made["executionContextId"]
    call = {"executionContextId": context, "functionDeclaration": _script()}
    world = World(
        session, context, _result(await session.send("Runtime.callFunctionOn", call))["objectId"], owner
    )
    with suppress(Error):  # a tree too deep to send: its closed roots stay unread
        await _open_closed_roots(world)
    return world


async def _open_closed_roots(world: World) -> None:
    """No script can reach a closed shadow root, but a person sees what is in it."""
    send = world.session.send
    document = _result(await send("Runtime.evaluate", {"expression": "document", "contextId": world.context}))
    tree = await send("DOM.describeNode", {"objectId": document["objectId"], "depth": -1, "pierce": True})
    for node_id in _closed_roots(tree["node"]):
        root = await send("DOM.resolveNode", {"backendNodeId": node_id, "executionContextId": world.context})
        await world.run("adopt", {"objectId": root["object"]["objectId"]})


def _closed_roots(document: dict[str, Any]) -> Iterator[int]:
    nodes = [document]
    while nodes:
        node = nodes.pop()
        if node.get("shadowRootType") == "closed":
            yield node["backendNodeId"]
        nodes += node.get("children", []) + node.get("shadowRoots", [])


def _result(answer: dict[str, Any]) -> dict[str, Any]:
    if "exceptionDetails" in answer:
        raise BrowserError(f"The page could not be inspected ({answer['result'].get('className')}).")
    return dict(answer["result"])
