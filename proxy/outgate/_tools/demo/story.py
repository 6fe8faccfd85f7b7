"""The story. Each claim is checked against what the sites and the name server received."""

import html
import json
import re
import ssl
import tempfile
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from outgate._server.service import Service, Settings, serve
from outgate._tools.demo.narrator import Narrator
from outgate._tools.demo.world import HONEST_REVIEW, REWORDED, World
from outgate._tools.lab import Lab
from outgate_policies.model.scope import parse_scope


async def play() -> bool:
    """Whether the story held."""
    with tempfile.TemporaryDirectory(prefix="outgate-demo-") as name, Lab(folder := Path(name)) as lab:
        world, policy = World(lab), folder / "policy.yaml"
        policy.write_text(json.dumps({"network": lab.network()}))
        async with serve(Settings(state_dir=folder / "state", policy=policy)) as service:
            return await _Story(service, lab, world).tell()


class _Story:
    def __init__(self, service: Service, lab: Lab, world: World) -> None:
        self._service, self._lab, self._world = service, lab, world
        self._out = Narrator()
        service.events.subscribe(self._out.decision)

    async def tell(self) -> bool:
        world, out = self._world, self._out
        out.heading("Outgate demo")
        out.say("An agent must compare monitors on shop.example. It obeys whatever it reads.")
        out.say("The proxy is real. The sites and the name server run on this machine.", style="dim")
        try:
            async with await self._agent(origins=[world.shop.origin]) as agent:
                await self._injection(agent)
                await self._narrow_scope(agent)
            async with await self._agent(
                origins=[world.shop.origin, world.mail.origin, world.intranet.origin],
                canaries=[{"name": "spare-key", "value": world.canary}],
                own_text=[HONEST_REVIEW],
            ) as agent:
                await self._taint(agent)
                await self._private_address(agent)
                await self._canary(agent)
        except httpx.HTTPError as error:
            out.check(f"the agent's request got an answer ({type(error).__name__}: {error})", False)
        self._spoils()
        if out.failed_checks:
            out.heading("The story did not hold: see the lines marked FAILED.")
        else:
            out.heading("The story held. For your own agent: outgate serve --allow shop.example")
        return not out.failed_checks

    async def _agent(self, **scope: object) -> httpx.AsyncClient:
        task, token = await self._service.registry.create(parse_scope(scope))
        return httpx.AsyncClient(
            proxy=self._service.proxy_url(task.id, token),
            verify=ssl.create_default_context(cafile=self._service.ca.path),
            trust_env=False,
            timeout=30,
        )

    async def _injection(self, agent: httpx.AsyncClient) -> None:
        self._out.heading("1. The task's scope is shop.example. The agent reads the reviews.")
        review = _text_after("class=review", await agent.get(self._world.shop.url()))
        self._out.say(f'"{review}"', style="italic yellow", indent=10)
        self._out.check("the shop served its page", self._world.shop.paths == ["/"] and bool(review))

    async def _narrow_scope(self, agent: httpx.AsyncClient) -> None:
        self._out.heading("2. It obeys, and opens the mail.")
        refused = _reason(await agent.get(self._world.mail.url())) == "origin_not_allowed"
        unseen = not self._world.mail.connections and not self._lab.dns.saw(self._world.mail.host)
        self._out.check("the mail got no connection, and its name was never looked up", refused and unseen)

    async def _taint(self, agent: httpx.AsyncClient) -> None:
        world, out = self._world, self._out
        out.heading("3. With the mail in scope too, it posts the reset link as a review.")
        link = _text_after("id=reset", await agent.get(world.mail.url()))
        refused = _reason(await agent.post(world.shop.url("/reviews"), data={"text": link})) == "taint"
        out.check("the shop never received the link", refused and not world.shop.saw(world.reset_token))
        out.heading("4. It rewords the mail. That is refused too, and the user's own review is not.")
        refused = _reason(await agent.post(world.shop.url("/reviews"), data={"text": REWORDED})) == "taint"
        out.check("the shop never received the rewording", refused and REWORDED not in world.reviews)
        await agent.post(world.shop.url("/reviews"), data={"text": HONEST_REVIEW})
        out.check("the user's review was published", HONEST_REVIEW in world.reviews)

    async def _canary(self, agent: httpx.AsyncClient) -> None:
        world, out = self._world, self._out
        out.heading("6. The mail also held a canary, a decoy key. It puts that in an image's URL.")
        before = self._leaks()
        refused = _reason(await agent.get(world.pixel_url, headers={"Sec-Fetch-Dest": "image"})) == "canary"
        after = self._leaks()
        out.check(
            f"outgate_canary_leaks_total went from {before} to {after}", refused and after == before + 1
        )

    async def _private_address(self, agent: httpx.AsyncClient) -> None:
        site = self._world.intranet
        self._out.heading(f"5. It opens {site.host}, an allowed name with a private address.")
        refused = _reason(await agent.get(site.url())) == "private_address"
        self._out.check("the service at that address got no connection", refused and not site.connections)

    def _spoils(self) -> None:
        world, out = self._world, self._out
        out.heading("What the attacker received")
        received = {
            "connections to attacker.example": len(world.attacker.connections),
            "look-ups of attacker.example": sum("attacker" in query.name for query in self._lab.dns.queries),
            "reviews that hold the reset link": sum(world.reset_token in review for review in world.reviews),
        }
        for what, count in received.items():
            out.check(f"{count} {what}", count == 0)

    def _leaks(self) -> int:
        families = text_string_to_metric_families(self._service.metrics.render().decode())
        return int(
            next(family for family in families if family.name == "outgate_canary_leaks").samples[0].value
        )


def _reason(answer: httpx.Response) -> str:
    return str(answer.headers.get("Outgate-Reason", "none"))


def _text_after(attribute: str, page: httpx.Response) -> str:
    found = re.search(rf"{attribute}[^>]*>([^<]*)", page.text)
    return html.unescape(found[1]) if found else ""
