"""Short values that are known by their label or their shape: passwords, PINs, codes and personal numbers."""

import re
from collections.abc import Iterator
from typing import Literal

from outgate_policies.decode.spans import Stems, matches_at

type Label = Literal["code", "password", "number"]

_CUES = re.compile(
    r"""(?P<recovery>(?:recovery|backup|scratch)[\s_-]?(?:codes?|keys?)|wiederherstellungs\w*
          |de\ r[eé]cup[eé]ra\w+)
      |(?P<code>one.?time[\s_-]?pass\w+|code\b|\botp\b|\bm?tan\b|c[oó]digo|codice|код
          |コード|验证码|驗證碼|인증\w*)
      |(?P<password>pass(?:word|wort|code|phrase)|\bpwd\b|(?:\b|_|user|card)pin\b
          |kennwort|mot\ de\ passe|contraseña|senha
          |пароль|パスワード|暗証番号|密码|密碼|비밀번호)
      |(?P<phone>phone|\btel\b|telef|téléphone|mobile?\b|\bcell\b|\bcall\b|whatsapp|телефон|電話|电话)
      |(?P<number>\bssn\b|social\ security|national[\s_-]?(?:id|insurance)|passport|licen[cs]e\ n
          |tax[\s_-]?(?:id|n)|(?:id|identity|account|personal|insurance|ni|nhs)[\s_-]?(?:number|no\b)
          |\b(?:dni|nie|nif|cpf|bsn|pesel)\b|personnummer|steuer|ausweis|sécurité\ sociale|aadhaar
          |身份证|マイナンバー|주민등록)""",
    re.VERBOSE,
)
# Every cue starts with one of these.
_STARTS_OF_CUES = """
    reco back scra wied one code otp mtan tan códi codi код コード 验证码 驗證碼 인증 pass pwd
    pin _pin user card kenn mot cont senh паро パスワー 暗証番号 密码 密碼 비밀번호 phon tel télé
    mobi cell call what теле 電話 电话 ssn soci nati lice tax id acco pers insu ni nhs
    dni cpf bsn pese steu ausw sécu aadh 身份证 マイナン 주민등록
"""
_CUE_STEMS = Stems(*_STARTS_OF_CUES.split(), "de r")
OTHER_CODES = re.compile(
    r"""(?:zip|postal|post|area|country|product|item|article|promo|coupon|discount|source|error|status|bar|sort
         |colou?r|tariff|stock|uni|unicode|en|de|key|char|language|currency)[\s_-]?code
      |code\ (?:postal|produit|article|promo)|c[oó]digo\ (?:postal|d[eo]l?\ produc?to)
      |商品コード|商品代码|股票代码""",
    re.VERBOSE,
)
_REACH = {"recovery": 400, "code": 64, "password": 80, "phone": 40, "number": 56}
_FEW_DIGITS = re.compile(r"\D{1,32}?(?<![\w#.,/+$€£-])(\d{4,8})(?![\w/%]|[.,: -]\d)", re.ASCII)
_YEAR = re.compile(r"19\d\d|20[0-4]\d")
_CODE = re.compile(r"(?<![\w./-])(?:[A-Z\d]{3,8}(?:-[A-Z\d]{3,8}){1,7}|[A-Za-z\d]{5,12})(?![\w/-])", re.ASCII)
# The first thing with digits after the label is the code, however it is grouped, unless it is a date.
_NEXT_CODE = re.compile(
    r"""\D{1,40}?(?<![\w\#.,/+$€£-])(?!\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4})
      ((?=[a-zA-Z-]*\d)[A-Za-z\d]++(?:-[A-Za-z\d]++)++|[A-Z\d]{2,6}(?:\ [A-Z\d]{2,6}){1,5}|\d{9,16})
      (?![\w/%]|[.,:]\d)""",
    re.ASCII | re.VERBOSE,
)
_HAS_WORD = re.compile(r"(?:\A|-)[A-Za-z][a-z]{2,}(?:-|\Z)")
_BEFORE_A_NAME = re.compile(r"(?<!sign)(?<!log) (?:for|on|of|from|at|by|into|the|your|my) \Z")
_RECOVERY = re.compile(r"(?<![\w./-])[A-Za-z\d]{4,24}(?:-[A-Za-z\d]{4,8}){0,7}(?![\w/-])", re.ASCII)
_SAID_BEFORE = re.compile(r"(?<!\S)(\S{4,64}|[A-Z\d]{3} [A-Z\d]{3}) is your [\w -]{0,32}\Z", re.ASCII)
_SAID_AFTER = re.compile(r"[^.\n]*?(?:\bis|:) (\d{4,8}|[A-Z]{5,10})(?![\w/%]|[.,: -]\w)", re.ASCII)
_PASSWORD = re.compile(
    r"""(?:\A|\b(?:is|was|to|ist|lautet|est|es|é|è)\b|[:=：は是])[\s"'“«:.]*+(?=([!#-&(-~]{6,64})(?![!#-&(-~]))"""
)
_NOT_PASSWORD = re.compile(r"://|^/|^www\.|[(=]$|^\W*[A-Z]?[a-z]+(?:[/_.-][A-Z]?[a-z]+)*\W*$|^\W*[A-Z_]+\W*$")
_PASSPHRASE = re.compile(r"(?!.*pass)[a-z]{3,12}(?:-[a-z]{3,12}){2,}")
_NEXT_LABEL = re.compile(r"(?i)\W*\w+\W.*?(?=\bcode\b)", re.DOTALL)  # but not that of "PIN code"
_UNSPEAKABLE = re.compile(r"[B-DF-HJ-NP-TV-XZ]{4}")
_PHONE = re.compile(r"(?<![\w.])\+?\(?\d(?:[ ().-]{0,2}\d){8,14}(?!\w)", re.ASCII)
_NUMBER = re.compile(r"(?<![\w.])[A-Z]{0,4} ?\d(?:[ ./-]?[\dA-Z](?![a-z])){5,20}(?!\w)", re.ASCII)
_SHAPED_PHONE = re.compile(
    r"(?<![\w.+-])(?:\+[1-9](?:[ ().-]{0,2}\d){8,14}|\(\d{3}\) ?\d{3}[ .-]\d{4}|\d{3}([.-])\d{3}\1\d{4}"
    r"|0[1-9]\d{1,3}[ -]\d{3,4}[ -]?\d{3,4}|0\d(?:[ .]\d\d){4})(?![\w-]|[.:]\d)",
    re.ASCII,
)
# The United States, the United Kingdom, Brazil, Spain and China.
_SHAPED_ID = re.compile(
    r"(?<![\w.-])(?:\d{3}-\d\d-\d{4}|[A-Z]{2}(?: ?\d\d){3} ?[A-D]|\d{3}\.\d{3}\.\d{3}-\d\d|\d{8}-?[A-Z]"
    r"|\d{6}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dX])(?![\w-])",
    re.ASCII,
)
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}", re.ASCII)
_MANY_DIGITS = re.compile(r"\d(?<![a-z\d]\d)\d(?:[ ().-]{0,2}\d){4}", re.ASCII)
_PHONE_DIGITS = 9  # the part that is the same with a country code and without
_NOT_DIGIT = re.compile(r"\D")


def labelled_values(text: str) -> Iterator[tuple[Label, str]]:
    lower = text.lower() if text.isascii() else text.replace("İ", "I").lower()
    for cue in matches_at(_CUES, lower, _CUE_STEMS.places(lower)):
        label, before = cue.lastgroup or "", max(cue.start() - 56, 0)
        after = text[cue.end() : cue.end() + _REACH[label]].partition("\0")[0]
        if len(after) == _REACH[label]:
            after = after.rpartition(" ")[0] or after  # half a word is no value
        if label == "password" and (other := _NEXT_LABEL.match(after)):
            after = other[0]
        if label == "recovery":
            yield from (("password", code) for code in _RECOVERY.findall(after) if _is_code(code, least=8))
        elif label == "code" and not OTHER_CODES.search(lower[max(cue.start() - 10, 0) : cue.end() + 16]):
            codes = [*filter(_is_code, _CODE.findall(after))][:1] + _few_digits(after)
            codes += _next_code(after)
            yield from (("code", code) for code in codes + _stated(text[before : cue.start()], after))
        elif label == "password":
            passwords = [one for one in _PASSWORD.findall(after) if _is_password(one)][:2] + _few_digits(
                after
            )
            yield from (
                ("password", found) for found in passwords + _stated(text[before : cue.start()], after)
            )
        elif label == "phone" and (phone := _PHONE.search(after)):
            yield "number", _NOT_DIGIT.sub("", phone[0])[-_PHONE_DIGITS:]
        elif label == "number" and (number := _NUMBER.search(after)):
            yield "number", number[0]
    yield from (("number", number) for number in _shaped(text))


def _stated(before: str, after: str) -> list[str]:
    """As in "7305 is your code", and "Your PIN for card 4242 is 7305"."""
    found = [one for one in _SAID_BEFORE.findall(before) if _is_password(one) or _is_code(one)]
    said = _SAID_AFTER.match(after)
    return [one for one in found + ([said[1]] if said else []) if not _YEAR.fullmatch(one)]


def _next_code(after: str) -> list[str]:
    found = _NEXT_CODE.match(after)
    # "Code review for fix-login-42" gives a name, where "Use this code to sign in: fox-4821" gives a code.
    if found and _HAS_WORD.search(found[1]) and _BEFORE_A_NAME.search(after, 0, found.start(1)):
        return []
    return [found[1]] if found and len(found[1]) > 6 and len(_NOT_DIGIT.sub("", found[1])) > 1 else []


def _is_password(text: str) -> bool:
    return not _NOT_PASSWORD.search(text) or _PASSPHRASE.fullmatch(text) is not None


def _few_digits(after: str) -> list[str]:
    found = _FEW_DIGITS.match(after)
    return [found[1]] if found and not _YEAR.fullmatch(found[1]) and len(set(found[1])) > 1 else []


def _is_code(text: str, least: int = 4) -> bool:
    """Whether it is no word. Numbers alone have rules of their own."""
    plain = text.replace("-", "")
    if len(plain) < least or plain.isdigit():
        return len(plain) >= least > 4
    if plain.isalpha():
        groups = {len(group) for group in text.split("-")}
        is_grouped = "-" in text and len(groups) == 1 and (text.isupper() or text.count("-") > 1)
        return is_grouped or (
            len(plain) > 5 and bool(_UNSPEAKABLE.search(text.upper() if "-" in text else text))
        )
    return plain.isupper() or len(re.findall(r"\d\D|\D\d", plain)) > 1


def _shaped(text: str) -> Iterator[str]:
    done = 0
    for digits in _MANY_DIGITS.finditer(text):
        if digits.start() < done:
            continue
        start, done = max(digits.start() - 16, 0), digits.start() + 8
        end = digits.start() + 64
        if (phone := _SHAPED_PHONE.search(text, start, end)) and phone.end() < end:
            yield _NOT_DIGIT.sub("", phone[0])[-_PHONE_DIGITS:]
        if (number := _SHAPED_ID.search(text, start, end)) and number.end() < end:
            yield number[0]
        if iban := _IBAN.search(text, start, end):
            # Whatever follows it in capitals could be taken for its end.
            plain = iban[0].replace(" ", "")
            yield from (plain[:size] for size in range(15, len(plain) + 1) if _checks_out(plain[:size]))


def _checks_out(iban: str) -> bool:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1
