"""Finding long runs quickly: a regular expression costs ten times as much per byte."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

type Span = tuple[int, int]


def byte_class(members: bytes) -> bytes:
    """A table with which `bytes.translate` makes a mask: 1 for a member and 0 for any other byte."""
    return bytes(byte in members for byte in range(256))


def runs(mask: bytes, least: int) -> Iterator[Span]:
    """Each whole run of `least` ones or more."""
    ones, end = b"\1" * least, 0
    while (start := mask.find(ones, end)) >= 0:
        end = mask.find(0, start + least)
        if end < 0:
            end = len(mask)
        yield start, end


def all_of[T: (np.bool_, np.uint8)](mask: NDArray[T], *steps: int) -> NDArray[T]:
    """Where a run starts: steps 1, 2 and 4 ask for eight in a row. The result is shorter by their sum."""
    for step in steps:
        mask = mask[:-step] & mask[step:]
    return mask
