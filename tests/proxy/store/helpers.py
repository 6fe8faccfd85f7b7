import asyncio
import inspect


async def soon(check):
    async with asyncio.timeout(20):
        while not (await value if inspect.isawaitable(value := check()) else value):
            await asyncio.sleep(0.01)
