"""What a search saw, before any exemption is weighed."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from outgate_policies.decode.budget import SLICE
from outgate_policies.decode.fold import flips, fold, fold_text
from outgate_policies.decode.layers import Names
from outgate_policies.leaks.memory.memory import Split
from outgate_policies.leaks.patterns.canaries import Guarded
from outgate_policies.leaks.patterns.prose import Prose
from outgate_policies.leaks.patterns.secret_formats import SecretFormat
from outgate_policies.leaks.patterns.values import Kind

if TYPE_CHECKING:
    from outgate_policies.model.scope import Canary

MOST_PROSE = 1 << 20
_MOST_SHOWN = 500
_STRAY_START = re.compile(r"(?<=[a-zA-Z])[a-zA-Z]{1,3}[^\w.@-]+")
_STRAY_END = re.compile(r"[^\w.@-]+[a-zA-Z]{2,4}\Z")


@dataclass(slots=True)
class Sightings:
    """Each with the disguises under which it was first seen."""

    canaries: dict["Canary", Names] = field(default_factory=dict)
    pieces: dict["Canary", tuple[Names, int]] = field(default_factory=dict)
    guarded: dict[Guarded, Names] = field(default_factory=dict)
    secrets: dict[bytes, tuple[Names, SecretFormat]] = field(default_factory=dict)
    values: dict[tuple[Kind, bytes], Names] = field(default_factory=dict)
    passages: dict[Names, list[bytes]] = field(default_factory=dict)
    """Folded text that the task has probably read."""
    prose: dict[Prose, Names] = field(default_factory=dict)
    prose_size: int = 0
    """Past `MOST_PROSE`, the rest of it was not collected."""
    pieces_of_values: dict[tuple[Split, int], Names] = field(default_factory=dict)
    """With a bit for each character of the value that the piece covers."""
    windows: list[bytes] = field(default_factory=list)
    """The first few decoded slices that held such text."""
    links: set[bytes] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.passages or self.values or self.prose or self.pieces_of_values or self.beyond_taint)

    @property
    def beyond_taint(self) -> bool:
        return bool(self.canaries or self.pieces or self.guarded or self.secrets)

    def batches(self) -> Iterator[tuple[Names, list[bytes]]]:
        """The distinct passages, about a slice at a time."""
        for names, passages in self.passages.items():
            batch, size = [], 0
            for passage in dict.fromkeys(passages):
                batch.append(passage)
                if (size := size + len(passage)) >= SLICE:
                    yield names, batch
                    batch, size = [], 0
            if batch:
                yield names, batch

    def as_written(self, folded: bytes) -> str:
        """The start of a passage or value as it stands in the request, for a person to judge."""
        folded = folded[:_MOST_SHOWN]
        for window in self.windows:
            for flip, turned in enumerate(flips(fold(window))):
                if (at := turned.find(folded)) >= 0:
                    text = window.decode(errors="replace")[:: -1 if flip & 1 else 1]
                    text = codecs.encode(text, "rot13") if flip & 2 else text
                    start, end = _reaching(text, at + 1) - 1, _reaching(text, at + len(folded))
                    return _tidy(text, start, min(end, start + 2 * _MOST_SHOWN))
        return folded.decode("ascii", "replace")


def _tidy(text: str, start: int, end: int) -> str:
    """Part of the text, less the letters at its ends that agreed by chance, and with a form's spaces."""
    if (stray := _STRAY_START.match(text, start)) and stray.end() < end:
        start = stray.end()
    if stray := _STRAY_END.search(text, max(end - 8, start + 1), end + 1):
        end = stray.start() if stray.end() > end else end
    shown = text[start:end]
    return shown.replace("+", " ") if shown.count("+") > 2 and " " not in shown else shown


def _reaching(text: str, letters: int) -> int:
    """The length of the shortest start of the text that holds so many letters and digits."""
    return bisect_left(range(len(text)), letters, key=lambda size: len(fold_text(text[:size])))
