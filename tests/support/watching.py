"""One task's leak detection, driven as the proxy drives it, with no network."""

from outgate_policies.checks.decide import decide
from outgate_policies.leaks import CanarySet, Watch
from outgate_policies.model.limits import Limits
from outgate_policies.model.messages import Headers, Request, Response
from outgate_policies.model.scope import parse_scope
from outgate_policies.policy import Policy

KEY = b"k" * 32


class Task:
    def __init__(self, *, limits=None, shared=None, guarded=(), key=KEY, **scope):
        self.scope = Policy().compile(parse_scope({"origins": ["*"], **scope}))
        self.watch = Watch(key)
        self.watch.configure(self.scope, shared or CanarySet(), Limits(**limits or {}), guarded)
        self.journal = []

    def store(self, entries):
        for entry in entries:
            if entry:
                self.journal.append(entry)
                self.watch.apply(entry)

    def read(self, url, body=b"", media="text/html", *, headers=(), sent=(), chunk=None, status=200):
        """Receive a response with `headers`, to a request that had the headers `sent`."""
        body = body.encode() if isinstance(body, str) else body
        response = Response(status, Headers.of([("Content-Type", media), *dict(headers).items()]))
        reader = self.watch.reader(Request.make("GET", url, dict(sent).items()), response)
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
