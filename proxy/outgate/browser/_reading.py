"""Puts the visible text of a page and its frames together, and numbers what can be acted on."""

from outgate.browser._frames import Element, Frames, World
from outgate.browser._secrets import Secrets
from outgate.browser._text import block, tidy
from outgate_policies.model.origins import browser_origin

_MOST_FRAMES = 50
_CUT = "[The rest of the page is left out.]"


async def read_page(
    frames: Frames, top: World, secrets: Secrets, start: int, most: int
) -> tuple[str, list[Element]]:
    """One block for each document, since a frame's words are not its parent's."""
    blocks: list[str] = []
    elements: list[Element] = []
    queue = [(top, None)]
    for world, shown in queue:
        found, pieces = await world.call("read", shown), []
        for part in found["parts"]:
            if isinstance(part, str):
                pieces.append(part)
            elif "control" in part:
                elements.append(Element(world, part["control"]))
                pieces.append(f" [{len(elements)} {part['kind']}] ")
            elif len(queue) >= _MOST_FRAMES:
                found["cut"] = True
            elif inner := await frames.inside(Element(world, part["frame"])):
                queue.append((inner, part["shown"]))
        # Hidden before it is cut, which could leave half of a credential.
        text = secrets.hide(tidy("".join(pieces)))
        text, start = text[start:], max(0, start - len(text))
        if found["cut"] or len(text) > most:
            text = f"{text[:most]}\n{_CUT}"
        if text or world is top:
            blocks.append(block(secrets.hide(browser_origin(await world.call("here")) or "null"), text))
        if (most := most - len(text)) < 0:
            break
    return "\n".join(blocks), elements
