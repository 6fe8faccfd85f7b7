"""Brings the mouse onto an element, so that a click reaches the one that the gate was told of."""

import asyncio
from typing import Any

from playwright.async_api import Mouse

from outgate.browser._errors import BrowserError
from outgate.browser._frames import Element

_TRIES = 100


async def aim(element: Element) -> tuple[list[float], dict[str, Any]]:
    """The point of the window at which a click reaches the element, and what that click would do."""
    aimed = await element.call("aim")
    point, frame = aimed and aimed["point"], element.world.owner
    while point and frame:
        point, frame = await frame.call("outwards", point), frame.world.owner
    if not point:
        raise BrowserError("The element is gone, hidden, or covered by another.")
    return point, aimed["description"]


async def hover(mouse: Mouse, element: Element) -> dict[str, Any]:
    """Leave the mouse on the element, and return what a click there would do."""
    # For a moment after a scroll, the browser still sends the mouse to the frame that was there before.
    for _ in range(_TRIES):
        point = (await aim(element))[0]
        await mouse.move(*point)
        if await element.call("isHovered"):
            now, description = await aim(element)
            if now == point:
                return description
        await asyncio.sleep(0.05)
    raise BrowserError("The element does not stay under the mouse.")
