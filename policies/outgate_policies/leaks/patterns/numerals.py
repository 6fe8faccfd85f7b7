"""Numbers that are spelled out, a digit or two at a time."""

import re

_DIGITS = {
    word.encode(): b"%d" % digit
    for language in (
        "zero one two three four five six seven eight nine",
        "null eins zwei drei vier fünf sechs sieben acht neun",
        "zéro un deux trois quatre cinq six sept huit neuf",
        "cero uno dos tres cuatro cinco seis siete ocho nueve",
        "zero uno due tre quattro cinque sei sette otto nove",
        "zero um dois três quatro cinco seis sete oito nove",
        "ноль один два три четыре пять шесть семь восемь девять",
        "〇 一 二 三 四 五 六 七 八 九",
        "零",
        "oh",
    )
    for digit, word in enumerate(language.split())
}
_TEENS = b"ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = b"twenty thirty forty fifty sixty seventy eighty ninety".split()
_DIGITS |= {word: b"1%d" % number for number, word in enumerate(_TEENS)}
for _tens, _word in enumerate(_TENS, 2):
    _DIGITS[_word] = b"%d0" % _tens
    for _units, _unit in enumerate(b"one two three four five six seven eight nine".split(), 1):
        _DIGITS |= {_word + gap + _unit: b"%d%d" % (_tens, _units) for gap in (b"-", b" ")}
_DIGIT = b"|".join(sorted(_DIGITS, key=lambda word: -len(word)))
_SPELLED = re.compile(rb"(?:(?:%b)[ +,._-]{0,3}+){2,}+" % _DIGIT)
_LONGEST_TEXT = 4096  # in more, the words are found as prose


def with_digits(text: bytes) -> bytes:
    """Each spelled-out number in digits, or nothing."""
    found = _SPELLED.findall(text.lower()) if len(text) <= _LONGEST_TEXT else ()
    return b" ".join(b"".join(map(_DIGITS.__getitem__, re.findall(_DIGIT, number))) for number in found)
