"""`python -m tests.releases.record` writes this release's stores, for later releases to open."""

import json
import tarfile
import tempfile
from contextlib import ExitStack
from importlib import metadata
from itertools import chain
from pathlib import Path

import redis

from outgate._tools.lab import Lab
from tests.support.lifetime import owned_by
from tests.support.proxy import Proxy
from tests.support.servers import start_redis

TEN_YEARS = 3650 * 86400
FACTS = {
    "letter": "The board will announce the merger with a northern supplier on the ninth of March",
    "code": "481516",
    "own_text": "Please deliver everything to the side entrance of the old brewery",
    "canary": "vq7Hn2Xk9Lp4Zt8Rw3BcJm5T",
    "policy": {"credentials": {"shop": {"origin": "https://shop.example", "value": "not-a-real-password"}}},
}


def use(proxy, mail, shop):
    scope = {"origins": [mail.origin, shop.origin], "ttl_seconds": TEN_YEARS, "credentials": ["shop"]}
    scope |= {"canaries": [{"name": "decoy", "value": FACTS["canary"]}], "own_text": [FACTS["own_text"]]}
    created = {
        name: proxy.admin.post("/v1/tasks", json=scope | more).raise_for_status().json()
        for name, more in {"reader": {}, "frozen": {"on_leak": "freeze"}, "revoked": {}}.items()
    }
    reader, frozen, revoked = (proxy.login(task["id"], task["token"]) for task in created.values())
    mail.route("/", "<p>{letter}</p><p>Your code is {code}</p><p>{own_text}</p>".format(**FACTS))
    reader.get(mail.url("/")).raise_for_status()
    reader.get(shop.url(f"/?piece={FACTS['canary'][:8]}")).raise_for_status()
    frozen.get(shop.url(f"/?all={FACTS['canary']}"))
    revoked.revoke()
    kept = ("id", "token", "placeholders")
    tasks = {name: {key: task[key] for key in kept} for name, task in created.items()}
    return {"tasks": tasks, "source": mail.origin, "events": [event["id"] for event in proxy.events()]}


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def record(name, *, on_redis):
    with ExitStack() as stack, owned_by(stack.callback):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = stack.enter_context(Lab(folder))
        mail, shop = lab.site("mail.example"), lab.site("shop.example")
        store = start_redis(folder)[0] if on_redis else None
        proxy = Proxy(lab, folder, FACTS["policy"] | {"limits": {"audit_file_bytes": 2048}}, store=store)
        stack.callback(proxy.close)
        facts = FACTS | use(proxy.start(), mail, shop)
        proxy.stop()
        if store:
            facts["redis"] = list(commands_that_rebuild(redis.Redis.from_url(store)))
        (folder / "facts.json").write_text(json.dumps(facts, indent=1))
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz"), "w:gz") as archive:
            for member in ("state", "facts.json"):
                archive.add(folder / member, member, filter=anonymous)


def commands_that_rebuild(client):
    """Plain commands in hex, which any version of Redis takes, unlike a snapshot."""
    for key in sorted(client.keys()):
        kind = client.type(key)
        if kind == b"stream":
            commands = [[b"XADD", key, at, *chain(*fields.items())] for at, fields in client.xrange(key)]
        elif kind == b"zset":
            commands = [
                [b"ZADD", key, b"%r" % at, one] for one, at in client.zrange(key, 0, -1, withscores=True)
            ]
        else:
            write, read = {
                b"string": (b"SET", lambda key: [client.get(key)]),
                b"hash": (b"HSET", lambda key: chain(*client.hgetall(key).items())),
                b"list": (b"RPUSH", lambda key: client.lrange(key, 0, -1)),
                b"set": (b"SADD", client.smembers),
            }[kind]
            commands = [[write, key, *read(key)]]
        yield from ([part.hex() for part in command] for command in commands)


if __name__ == "__main__":
    record(metadata.version("outgate"), on_redis=False)
    record(f"{metadata.version('outgate')}-redis", on_redis=True)
