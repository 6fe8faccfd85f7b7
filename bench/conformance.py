"""Compare `outgate check` with the URL Standard's test cases and IANA's special-purpose registries.

    python bench/conformance.py FOLDER

FOLDER holds url/urltestdata.json and url/toascii.json, from web-platform-tests (`url/resources/`), and
iana/ipv4-special.csv and iana/ipv6-special.csv. Nothing is looked up or dialled.
"""

import csv
import json
import re
import subprocess
import sys
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_network
from pathlib import Path
from typing import Any

type Case = tuple[str, str | None]

NAT64 = IPv6Network("64:ff9b::/96")
WEB_URL = re.compile(r"[\x00- ]*(https?|wss?):", re.IGNORECASE)


def check(urls: list[str]) -> list[dict[str, Any]]:
    """A URL with a line break cannot be a line of input, so it goes as an argument."""
    broken = [url for url in urls if "\n" in url]
    lines = [url for url in urls if "\n" not in url]
    output = subprocess.run(
        [sys.executable, "-m", "outgate", "check", "--json", "--allow", "*", "--", *broken, "-"],
        input="".join(f"{url}\n" for url in lines).encode(errors="surrogatepass"),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    answers = dict(zip(broken + lines, map(json.loads, output.splitlines()), strict=True))
    return [answers[url] for url in urls]


def read_cases(path: Path) -> list[dict[str, Any]]:
    return [case for case in json.loads(path.read_bytes()) if isinstance(case, dict)]


def url_cases(folder: Path) -> list[Case]:
    """Those that name an HTTP or WebSocket scheme, and mean the same with no base URL."""
    cases = []
    for case in read_cases(folder / "urltestdata.json"):
        text = re.sub(r"[\t\r\n]", "", case["input"])
        scheme = WEB_URL.match(text)
        if not scheme:
            continue
        same_scheme = (case["base"] or "").startswith(f"{scheme[1].lower()}:")
        if not same_scheme or re.match(r"[/\\]{2}", text[scheme.end() :]):
            cases.append(
                (case["input"], None if case.get("failure") else f"{case['protocol']}//{case['host']}")
            )
    return cases


def host_cases(folder: Path) -> list[Case]:
    return [
        (f"https://{case['input']}/x", case["output"] and f"https://{case['output']}")
        for case in read_cases(folder / "toascii.json")
    ]


def address_cases(folder: Path) -> list[Case]:
    """The first, middle and last address of each range, and each IPv4 one inside NAT64 too."""
    reachable = {}
    for name in ("ipv4-special.csv", "ipv6-special.csv"):
        with (folder / name).open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                for block in re.findall(r"[\da-f:.]+/\d+", row["Address Block"]):
                    reachable[ip_network(block)] = row["Globally Reachable"].startswith("True")

    def reason(address: IPv4Address | IPv6Address) -> str:
        if address in NAT64:
            return reason(IPv4Address(address.packed[-4:]))
        ranges = sorted((net for net in reachable if address in net), key=lambda net: net.prefixlen)
        return "none" if not ranges or reachable[ranges[-1]] else "private_address"

    addresses = [net[index] for net in reachable for index in (0, net.num_addresses // 2, -1)]
    addresses += [NAT64[int(address)] for address in addresses if address.version == 4]
    return [
        (f"https://{address}/" if address.version == 4 else f"https://[{address}]/", reason(address))
        for address in dict.fromkeys(addresses)
    ]


def compare(title: str, cases: list[Case], key: str) -> bool:
    answers = check([url for url, _ in cases])
    wrong = [
        (url, want, got[key]) for (url, want), got in zip(cases, answers, strict=True) if got[key] != want
    ]
    print(f"{title}: {len(cases) - len(wrong)} of {len(cases)} agree")
    for url, want, got in wrong:
        print(f"  {url!a}: expected {want}, got {got}")
    return not wrong


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1], "url").is_dir():
        print(__doc__, file=sys.stderr)
        return 2
    folder = Path(sys.argv[1])
    agreed = [
        compare("URLs", url_cases(folder / "url"), "origin"),
        compare("International host names", host_cases(folder / "url"), "origin"),
        compare("Special-purpose addresses", address_cases(folder / "iana"), "reason"),
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
