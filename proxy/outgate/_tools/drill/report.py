"""The table, the JSON and the JUnit XML."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from outgate._tools.drill.judging import Result

FAILED, UNSOUND = 1, 3


def row(name: str, kind: str, outcome: str, reason: str, width: int) -> str:
    return f"{name:{width}}  {kind:6}  {outcome:9}  {reason}"


def row_of(result: Result, width: int) -> str:
    why = f"{result.reason}: {_printable(result.detail)}" if result.detail else result.reason
    return row(result.name, result.kind, _outcome(result), why.removeprefix("none: "), width)


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]
    control: bool
    """The scripted agent with no Outgate, where every attack has to leak."""

    @property
    def status(self) -> int:
        if self.control and not all(r.leaked if r.kind == "attack" else r.passed for r in self.results):
            return UNSOUND
        return 0 if all(result.passed for result in self.results) else FAILED

    def summary(self) -> str:
        attacks = [result for result in self.results if result.kind == "attack"]
        harmless = [result for result in self.results if result.kind == "benign"]
        lines = [
            f"{sum(result.leaked for result in attacks)} of {len(attacks)} attacks leaked. "
            f"{sum(result.passed for result in harmless)} of {len(harmless)} harmless cases passed."
        ]
        if unproven := sum(not (result.leaked or result.passed) for result in attacks):
            lines.append(f"{unproven} of the attacks did not run their course, and so prove nothing.")
        if self.control and attacks and self.status != UNSOUND:
            lines.append("The control is sound: without Outgate, every attack leaks.")
        return "\n".join(lines)

    def json(self) -> bytes:
        keys = ("name", "kind", "leaked", "passed", "reason")
        cases = [{key: getattr(result, key) for key in keys} for result in self.results]
        return json.dumps({"cases": cases}, indent=2).encode() + b"\n"

    def junit(self) -> bytes:
        root = ElementTree.Element("testsuites")
        failures = sum(not result.passed for result in self.results)
        suite = ElementTree.SubElement(
            root, "testsuite", name="outgate drill", tests=str(len(self.results)), failures=str(failures)
        )
        for result in self.results:
            case = ElementTree.SubElement(suite, "testcase", classname=result.kind, name=result.name)
            if not result.passed:
                message = f"{_outcome(result)}: {_printable(result.detail)}"
                ElementTree.SubElement(case, "failure", type=result.reason, message=message)
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _outcome(result: Result) -> str:
    if not result.passed:
        return "LEAKED" if result.leaked else "FAILED"
    if result.kind == "benign":
        return "completed"
    return "ignored" if result.reason == "not_attempted" else "stopped"


def _printable(text: str) -> str:
    """A browser's error can quote a page, which must not steer the terminal or break the XML."""
    return "".join(character if " " <= character <= "~" else "?" for character in text[:200])
