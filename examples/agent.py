"""A small browsing agent on the kit, with `outgate serve` running:

    MODEL_COMMAND=llm python examples/agent.py https://shop.example/ "Order one green kettle"

MODEL_COMMAND is any program that reads a prompt on standard input and prints the model's answer.
"""

import asyncio
import json
import os
import sys
from urllib.parse import urlsplit

from outgate.browser import SYSTEM_PROMPT, BrowserError, browse

STEPS = """Answer with one JSON object and nothing else:
{"do": "click", "target": 3}, {"do": "type", "target": 3, "text": "..."},
{"do": "goto", "text": "https://..."} or {"do": "finish", "text": "what you tell the user"}."""


async def model(prompt: str) -> str:
    pipe = asyncio.subprocess.PIPE
    program = await asyncio.create_subprocess_shell(os.environ["MODEL_COMMAND"], stdin=pipe, stdout=pipe)
    return (await program.communicate(prompt.encode()))[0].decode()


async def main(start: str, goal: str) -> str:
    origin = "{0.scheme}://{0.netloc}".format(urlsplit(start))
    async with browse(origins=[origin], own_text=[goal], approvals=True) as browser:
        await browser.goto(start)
        history: list[str] = []
        for _ in range(20):
            page = await browser.read()
            answer = await model("\n\n".join([SYSTEM_PROMPT, STEPS, f"Goal: {goal}", *history, page]))
            try:
                match json.loads(answer):
                    case {"do": "finish", "text": str(text)}:
                        return text
                    case {"do": "click", "target": int(target)}:
                        await browser.click(target)
                    case {"do": "type", "target": int(target), "text": str(text)}:
                        await browser.type(target, text)
                    case {"do": "goto", "text": str(url)}:
                        await browser.goto(url)
                    case _:
                        raise ValueError("That is not one of the steps.")
                history.append(f"Done: {answer}")
            except (BrowserError, ValueError) as error:
                history.append(f"Failed: {answer} {error}")
    return "Gave up after 20 steps."


if __name__ == "__main__":
    if len(sys.argv) != 3 or "MODEL_COMMAND" not in os.environ:
        sys.exit(__doc__)
    print(asyncio.run(main(*sys.argv[1:])))
