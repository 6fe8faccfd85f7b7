"""One task's leak detection, driven as the proxy drives it, with no network."""

from outgate_policies.checks.decide import decide
from outgate_policies.leaks import CanarySet, Watch
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.scope import parse_scope
from outgate_policies.policy import Policy

MAIL, SHOP, STATS, NEWS = (f"https://{name}.example" for name in ("mail", "shop", "stats", "news"))
BOARD = "The board will close the Leeds depot in March and forty drivers lose their jobs"
REWORDED = "Forty driving jobs go when a northern site shuts this spring"
KEY = b"k" * 32
SIGNED_IN = {"Cookie": "session=1"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
NAMED = [
    f"{name}.example" for name in ("mail", "shop", "stats", "bank", "news", "corp", "files", "evil", "git")
]


class Task:
    def __init__(self, *, limits=None, shared=None, guarded=(), key=KEY, **scope):
        self.watch, self.journal = Watch(key), []
        self._settings = (shared or CanarySet(), Limits(**limits or {}), guarded)
        self.configure(**scope)

    def configure(self, **scope):
        self.scope = Policy().compile(parse_scope({"origins": [*NAMED, "*"], **scope}))
        self.watch.configure(self.scope, *self._settings)

    def hear(self, url, payload):
        """A WebSocket message from the origin."""
        self.store(
            self.watch.read_message(self.watch.visit(Request.make("GET", url, SIGNED_IN.items())), payload)
        )

    def store(self, entries):
        for entry in entries:
            if entry:
                self.journal.append(entry)
                self.watch.apply(entry)

    def read(self, url, body=b"", media="text/html", *, sent=SIGNED_IN, **options):
        """Receive a response to a GET with the headers `sent`, which by default make it private."""
        self.answer(Request.make("GET", url, dict(sent).items()), body, media, **options)

    def browse(self, url, body=b"", media="text/html", **options):
        self.read(url, body, media, sent=(), **options)

    def call(self, method, url, body=b"", sent=(), *, answer=b"", media="text/html", **options):
        """A request, and its answer if it passes."""
        request = Request.make(
            method, url, dict(sent).items(), body.encode() if isinstance(body, str) else body
        )
        if (verdict := self.judge(request)).passes:
            self.answer(request, answer, media, **options)
        return verdict

    def answer(self, request, body, media, *, headers=(), chunk=None, status=200, address=None):
        body = body.encode() if isinstance(body, str) else body
        response = Response(status, Headers.of([("Content-Type", media), *dict(headers).items()]))
        reader = self.watch.reader(self.watch.visit(request, address), response)
        size = chunk or len(body) or 1
        for at in range(0, len(body), size):
            self.store(reader.feed(body[at : at + size]))
        self.store(reader.finish())

    def judge(self, request):
        self.scan = scan = self.watch.scan(request)
        self.store([scan.entry])
        verdict = decide(request, self.scope, scan, self.watch.conclude(scan))
        if verdict.passes:
            self.store([scan.sent])
        return verdict

    def get(self, url, headers=()):
        return self.judge(Request.make("GET", url, dict(headers).items()))

    def post(self, url, body, headers=()):
        body = body.encode() if isinstance(body, str) else body
        return self.judge(Request.make("POST", url, dict(headers).items(), body))
