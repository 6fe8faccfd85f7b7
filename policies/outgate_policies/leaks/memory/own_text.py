"""Text that is never tainted, whoever shows it."""

from functools import cached_property

from outgate_policies.decode.fold import fold_text
from outgate_policies.leaks.patterns.grams import GramSet, Hasher, distinct

# Browsers and git write these themselves, and pages about the web quote them.
_PROTOCOL_TEXT = (
    "------WebKitFormBoundary",
    'Content-Disposition: form-data; name="file"; filename="blob" Content-Type: application/octet-stream',
    "Content-Type: text/plain; charset=UTF-8 Content-Type: application/json; charset=UTF-8",
    "application/x-www-form-urlencoded; charset=UTF-8 multipart/form-data; boundary=----WebKitFormBoundary",
    "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8,"
    "application/signed-exchange;v=b3;q=0.7 image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8",
    "application/json, text/plain, */* application/json, text/javascript, */*; q=0.01",
    "multi_ack_detailed no-done side-band-64k thin-pack no-progress include-tag ofs-delta deepen-since",
    "thin-pack ofs-delta deepen-since deepen-not agent=git",
    "permessage-deflate; client_max_window_bits",
    '<?xml version="1.0" encoding="UTF-8"?> http://www.w3.org/2001/XMLSchema-instance',
)


class OwnText:
    """The user's own words, which are never tainted."""

    def __init__(self, texts: tuple[str, ...], hasher: Hasher) -> None:
        self.texts = texts
        self._hasher = hasher

    @cached_property
    def folded(self) -> bytes:
        return b"\0".join(map(fold_text, self.texts))

    @cached_property
    def grams(self) -> GramSet:
        grams = GramSet()
        grams.add(distinct(self._hasher.grams(b"\0".join((self.folded, *map(fold_text, _PROTOCOL_TEXT))))))
        return grams
