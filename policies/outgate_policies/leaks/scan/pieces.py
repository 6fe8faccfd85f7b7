"""Private text that leaves a little at a time. Each piece sets bits, and the alarm comes when they add up."""

import re
from collections.abc import Iterator

from outgate_policies.leaks.memory.memory import Memory, Split
from outgate_policies.leaks.patterns.grams import GRAM, TRIGRAM, Hasher

ENOUGH_OF_A_PASSAGE = 40
"""Characters, over all the pieces from one source."""

_TOKEN = re.compile(rb"(?<![A-Za-z0-9])(?<!\d[.:])[A-Za-z0-9]{3,34}(?![A-Za-z0-9]|[.:]\d)")
_LONGEST_TEXT = 2048
_MOST_NUMBERS = 6
_PASSAGE_BITS = 1024


def pieces_of_values(text: bytes, memory: Memory) -> Iterator[tuple[Split, int]]:
    """The words and numbers that are part of a private value. A PIN is so short that it is one piece.

    Any few digits turn up by chance among the many numbers that a page reports, so those are passed over.
    """
    if len(text) > _LONGEST_TEXT:
        return
    tokens = {token.lower() for token in _TOKEN.findall(text)}
    if sum(map(bytes.isdigit, tokens)) > _MOST_NUMBERS:
        return
    for token in tokens:
        if candidates := memory.splits.get(memory.hasher.trigrams(token[:TRIGRAM])[0]):
            trigrams = tuple(memory.hasher.trigrams(token))
            for split, at in candidates:
                if split.trigrams[at : at + len(trigrams)] == trigrams and (
                    len(token) > 3 or split.length < 9
                ):
                    yield split, ((1 << len(token)) - 1) << at


def bits_of_passage(folded: bytes, hasher: Hasher) -> int:
    """About a bit for each character. The same characters set the same bits, however often they are sent."""
    grams = hasher.grams(folded).tolist()
    places = [*grams, *(grams[0] + step for step in range(1, GRAM))]
    return sum({1 << place % _PASSAGE_BITS for place in places})
