"""Fuzz the rule parser or the policy loader with atheris (`pip install atheris`).

    python bench/fuzz/policy.py rules -max_total_time=60
    python bench/fuzz/policy.py loader -max_total_time=60

Further arguments go to libFuzzer. The loader starts from the example policies.
"""

import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["outgate", "outgate_policies"]):
    from outgate._base.errors import UsageError
    from outgate._config.load import read_policy
    from outgate._config.sources import Sources
    from outgate_policies.model.addresses import parse_host, parse_place
    from outgate_policies.model.rules import RuleError, RuleIndex, parse_path, parse_rule

RULES = ["https://*.a.example:8443/", "bücher.co.uk.", "[::1]:80", "10.0.0.0/8", "/a/*%41", "*"]
SECRETS = """
network: {parent_proxy: {url: "http://a:b@c.example:1"}, upstream_ca: a, resolvers: ["[::1]:53"]}
alerts: {webhooks: [{url: "https://a.example", secret_file: a, events: [taint]}]}
credentials: {a: &a {origin: a.example, value_env: PATH}, b: {<<: *a}}
tasks: {a: {token: abcdefghij, listener: "127.0.0.1:1", credentials: [a]}}
"""


class InMemory(Sources):
    """Opens nothing: a mutated policy may name any file."""

    def __init__(self, text: str) -> None:
        super().__init__(Path("policy.yaml"))
        self.text = text

    def read(self, path: Path) -> str:
        return self.text


def rules(data: bytes) -> None:
    text = data.decode(errors="surrogateescape")
    for parse in (parse_host, parse_place):
        with suppress(ValueError):
            parse(text)
    with suppress(RuleError):
        parse_path(text)
    try:
        rule = parse_rule(text)
    except RuleError:
        return
    assert parse_rule(str(rule)) == rule
    assert RuleIndex([rule]).covering(rule.origin) == ([] if rule.reach == "subdomains" else [rule])


def loader(data: bytes) -> None:
    try:
        read_policy(InMemory(data.decode(errors="replace")), Path("policy.yaml"))
    except UsageError as error:
        assert str(error).isprintable(), ascii(str(error))


def main() -> None:
    target = {"rules": rules, "loader": loader}.get(sys.argv[1] if sys.argv[1:] else "")
    if target is None:
        sys.exit(__doc__)
    corpus = Path(tempfile.mkdtemp(prefix="outgate-fuzz-"))
    for number, seed in enumerate(RULES if target is rules else SECRETS.splitlines()):
        (corpus / str(number)).write_text(seed)
    if target is loader:
        for example in (Path(__file__).parents[2] / "policies").glob("*.yaml"):
            shutil.copy(example, corpus)
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus}/", *sys.argv[2:]], target)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
