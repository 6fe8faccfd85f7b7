"""An order's total, or none. A wrong sum in a headline is worse than no sum, so any doubt gives none."""

import re
from collections.abc import Sequence
from decimal import Decimal

from outgate_policies.decode.forms import Field, words

_CODES = (
    "AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|MXN|MYR"
    "|NGN|NOK|NZD|PEN|PHP|PKR|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_NAMES = r"kr\.?|zł|Kč|Ft|lei|TL|RM|Rp|Rs\.?|лв\.?|руб\.?|грн"
_USUAL_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP"}
_SIGN = rf"(?:(?:US|CA?|AU?|NZ|HK|R|S)?\$|[£¥￥฿円元원₠-⃀]|(?<![^\W\d])(?:{_CODES}|{_NAMES})(?![^\W\d]))"
_NUMBER = r"(?<![\d.,])(?:\d{1,3}(?:[ '’]\d{3}){1,4}(?:[.,]\d{1,2})?(?!\d)|\d(?:[.,]?\d){0,15})"
_AMOUNT = re.compile(rf"(?:(?P<before>{_SIGN}) ?)?(?P<number>{_NUMBER})(?: ?(?P<after>{_SIGN}))?")
_DECIMALS = re.compile(r"[.,](\d{1,2})$")
_CURRENCY = re.compile(r"[A-Za-z]{3}")

_TOTAL = re.compile(r"(?:grand|order)?total(?:price|amount)?|amount")
_OF_THE_WHOLE = re.compile(
    r"order|grand|final|gross|due|payable|to|pay|price|cost|value|payment|purchase|checkout|transaction"
    r"|charge|transfer|donation|data|input|variables|params|attributes|x"
)
_QUANTITIES = frozenset({"quantity", "qty"})
_EXTRAS = frozenset({"shipping", "tax", "vat", "handling", "fee", "tip", "gratuity", "donation"})
_SUMS = _EXTRAS | {"amount", "price", "total"}

_LABEL = re.compile(
    r"(?:^|(?<=· ))(?:(?P<whole>(?:order|grand|your|final) total|total (?:due|to pay|payable|ttc)|to pay"
    r"|amount (?:due|to pay|payable)|you pay|gesamt(?:summe|betrag)|total à payer|total a pagar)"
    r"|total(?: (?:amount|price|cost))?|summe|gesamt|totale|totaal)"
    r"(?: \(?in[ck]l[^\d·\n:)]{0,20}\)?| \([A-Z]{3}\))?(?: ?:)?(?: ·)? ?",
    re.IGNORECASE | re.MULTILINE,
)
_CELL_ENDS = re.compile(r"$| ·| \(?in[ck]l", re.MULTILINE)


def total_in_fields(fields: Sequence[Field]) -> str | None:
    """It has the shape of an amount, so a field cannot put words in Outgate's mouth."""
    named = [field for field in fields if field.value and names_total(field.name)]
    amounts = [_AMOUNT.fullmatch(" ".join(field.value[:60].split())) for field in named]
    found = [amount for amount in amounts if amount and _is_money(amount)]
    if not found or len(found) < len(named):
        return None
    # Of two sums, or of a name that is repeated for each item, the origin may take either or both.
    if len({field.name for field in named}) < len(named) or len(set(map(_worth, found))) > 1:
        return None
    if not any("total" in field.name.lower() for field in named) and any(map(_adds_to_amount, fields)):
        return None
    if any(_extra_in(field) > _worth(found[0]) for field in fields):
        return None
    currencies = {f.value.upper() for f in fields if names_currency(f.name) and f.value}
    if len(currencies) > 1:
        return None
    amount, currency = found[0], "".join(filter(_CURRENCY.fullmatch, currencies))
    sign = amount["before"] or amount["after"] or ""
    if currency and _CURRENCY.fullmatch(sign):
        return amount[0] if sign == currency else None
    if currency in _USUAL_CODES.values() and _USUAL_CODES.get(sign, currency) != currency:
        return None
    return f"{amount[0]} {currency}".strip()


def total_in_page(text: str) -> str | None:
    """The page's own words, such as `Order total £129.00`. Its cells are parted by ` · ` and line breaks."""
    labelled = [
        (label, found) for label in _LABEL.finditer(text) if (found := _AMOUNT.match(text, label.end()))
    ]
    stated = [pair for pair in labelled if _is_money(pair[1]) and _CELL_ENDS.match(text, pair[1].end())]
    stated = [pair for pair in stated if pair[0]["whole"]] or stated
    if len({_worth(amount) for _, amount in stated}) != 1:
        return None
    label, total = stated[-1]
    # A page repeats what the agent typed, which may be a small total of its own making.
    sums = [*filter(_is_money, _AMOUNT.finditer(text)), *(amount for _, amount in labelled)]
    signs = {_USUAL_CODES.get(sign, sign) for each in sums if (sign := each["before"] or each["after"])}
    if len(signs) > 1 or max(map(_worth, sums)) > _worth(total):
        return None
    return f"{label[0].rstrip(' ·')} {total[0]}"


def names_total(name: str) -> bool:
    """`order[total]` does. `tax_amount`, `subtotal` and `price` name a part."""
    rest = [part for part in words(name) if not _OF_THE_WHOLE.fullmatch(part)]
    return bool(rest) and all(map(_TOTAL.fullmatch, rest))


def names_currency(name: str) -> bool:
    return "currency" in words(name)[-2:]


def names_money(name: str) -> bool:
    """Whether the field is a part of what is charged. `shipping_city` is not."""
    parts = words(name)
    return names_total(name) or names_currency(name) or not _SUMS.isdisjoint(parts[-1:])


def names_quantity(name: str) -> bool:
    return not _QUANTITIES.isdisjoint(words(name))


def _adds_to_amount(field: Field) -> bool:
    """Beside these, a bare `amount` is often the price of one item."""
    if names_quantity(field.name):
        return field.value.strip() != "1"
    amount = _extra(field)
    return bool(amount and _worth(amount))


def _extra_in(field: Field) -> Decimal:
    amount = _extra(field)
    return _worth(amount) if amount and _is_money(amount) else Decimal()


def _extra(field: Field) -> re.Match[str] | None:
    """The amount in a field for shipping, tax or the like."""
    return None if _EXTRAS.isdisjoint(words(field.name)) else _AMOUNT.fullmatch(field.value)


def _is_money(amount: re.Match[str]) -> bool:
    """A bare whole number may be in cents."""
    return bool(amount["before"] or amount["after"] or _DECIMALS.search(amount["number"]))


def _worth(amount: re.Match[str]) -> Decimal:
    decimals = _DECIMALS.search(amount["number"])
    return Decimal(re.sub(r"\D", "", amount["number"])).scaleb(-len(decimals[1]) if decimals else 0)
