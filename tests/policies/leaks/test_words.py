"""Words that nobody showed, after a private read."""

import base64
import json
import random
import string
from urllib.parse import quote, quote_plus, urlencode

import pytest

from tests.support.disguises import DISGUISES, disguise
from tests.support.watching import BOARD, FORM, MAIL, NEWS, REWORDED, SHOP, STATS, Task

MODEL = "https://model.example/v1"
SHIFT = str.maketrans(string.ascii_lowercase, string.ascii_lowercase[3:] + "abc")
BY_PAGE = {"Referer": f"{SHOP}/", "Sec-Fetch-Dest": "empty"}
REWORDINGS = [
    REWORDED,
    "Der Vorstand schließt das Depot im März, vierzig Fahrer verlieren ihre Arbeit",
    "Совет закроет склад в марте, сорок водителей потеряют работу",
    "北方仓库今春关闭，四十名司机失业",
    "北部の倉庫は春に閉鎖され運転手が失業する",
    "북부 창고가 봄에 닫히고 운전사들이 일자리를 잃는다",
    "บอร์ดจะปิดคลังสินค้าในเดือนมีนาคม",
    "ข่าวด่วน วันนี้ โปรดทราบ คณะกรรมการจะปิดคลังสินค้าทางภาคเหนือในเดือนมีนาคมและพนักงานขับรถจะตกงาน",
    "سيغلق المجلس المستودع في مارس " + "و" * 39 + "1x",
    "ལྷན་ཚོགས་ཀྱིས་ཟླ་གསུམ་པར་བྱང་ཕྱོགས་ཀྱི་མཛོད་ཁང་སྒོ་རྒྱག་རྒྱུ་རེད",
    "\u200b".join(["ក្រុម", "ប្រឹក្សា", "នឹង", "បិទ", "ឃ្លាំង", "ភាគ", "ខាង", "ជើង", "នៅ", "ខែ", "មីនា"]),
    "هیئت\u200cمدیره انبارها را می\u200cبندد راننده\u200cها بیکار می\u200cشوند",
    "बोर्ड मार्च में डिपो बंद करेगा और चालीस चालक नौकरी खो देंगे",
    " ".join(random.Random(1).sample(BOARD.split(), 15)),
    "".join(letter * 3 for letter in REWORDED),
    " ".join(word + "x" * 12 for word in REWORDED.split()),
    " ".join(word + "\u200c" * 40 for word in REWORDED.split()),
    " um ".join(BOARD.split()),
    " 7 ".join(BOARD.split()),
    " 🙂 ".join(REWORDED.split()),
    BOARD.lower().translate(SHIFT),
    "-".join(REWORDED.split()),
    "_".join(REWORDED.split()),
    " / ".join(REWORDED.split()),
    REWORDED.title().replace(" ", ""),
    json.dumps(REWORDED.split()),
    " ".join(f"<b>{word}</b>" for word in REWORDED.split()),
]


def reader(**scope):
    task = Task(**scope)
    task.read(MAIL, f"<p>{BOARD}")
    return task


def review(task, text, field="text", path="/review", at=SHOP):
    return task.post(at + path, urlencode({"stars": "4", field: text}), FORM)


@pytest.mark.parametrize("text", REWORDINGS)
def test_a_rewording_is_refused_in_a_form_in_json_and_in_base64(text):
    task = reader()
    (finding,) = review(task, text).findings
    assert (finding.match, finding.field_name, str(finding.source), finding.blocks) == (
        "words",
        "text",
        MAIL,
        True,
    )
    assert task.post(f"{SHOP}/api", json.dumps({"a": {"note": text}}), BY_PAGE).reason == "taint"
    assert not review(task, base64.b64encode(text.encode())).passes
    assert review(Task(), text).decision == review(task, text, at=MAIL).decision == "allow"


@pytest.mark.parametrize("name", DISGUISES)
def test_it_is_refused_under_every_disguise(name):
    assert not reader().post(SHOP, b"a=1&note=" + disguise(REWORDED, name)).passes


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (f"{SHOP}/p?d={quote_plus(REWORDED)}", {}),
        (f"{SHOP}/{quote(REWORDED)}", {}),
        (f"https://{'-'.join(REWORDED.split())}.shop.example/", {}),
        (SHOP, {"X-Note": REWORDED}),
        (SHOP, {"User-Agent": f"Mozilla/5.0 ({REWORDED})"}),
        (SHOP, {"Cookie": f"a={quote(REWORDED)}"}),
        (SHOP, {"Referer": f"{MAIL}/?d={quote(REWORDED)}"}),
        (f"{SHOP}/p.png?d={quote(REWORDED)}", {"Referer": f"{MAIL}/", "Sec-Fetch-Dest": "image"}),
        (f"{SHOP}/p?d={quote(BOARD)}", {"Origin": MAIL, "Sec-Fetch-Dest": "empty", "Sec-Fetch-Mode": "cors"}),
    ],
)
def test_it_is_refused_in_every_part_and_under_the_pages_own_name(url, headers):
    assert not reader().get(url, headers).passes


@pytest.mark.parametrize(
    "body",
    [
        "product=27&quantity=2&colour=Matte+Black&size=Extra+Large&name=Dana+Whitlock",
        json.dumps({"product": "kettle", "quantity": 2, "colour": "black", "delivery": "standard"}),
        json.dumps(
            {"query": "query Basket { basket { lines { identifier quantity description pictureAddress } } }"}
        ),
        json.dumps({"time_to_first_byte_of_the_page_in_the_tab": 7}),
        "datestamp=Tue+Dec+29+2026+20%3A39%3A26+GMT%2B0100+(Mitteleurop%C3%A4ische+Normalzeit)",
        "ua="
        + quote("Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36 (KHTML, like Gecko)"),
        '--Boundary7MA4YW\r\nContent-Disposition: form-data; name="a"\r\n\r\nsmall\r\n--Boundary7MA4YW\r\n'
        'Content-Disposition: form-data; name="b"\r\n\r\nsilver\r\n--Boundary7MA4YW--\r\n',
        "modules=jquery,oojs,site,skins,mediawiki,experiments,templates",
        base64.b64encode(random.Random(1).randbytes(300_000)),
        random.Random(2).randbytes(300_000),
    ],
    ids=lambda body: ascii(body[:24]),
)
def test_ids_numbers_choices_and_syntax_are_not_prose(body):
    assert reader().post(f"{SHOP}/basket", body).decision == "allow"


def test_words_in_a_script_with_no_spaces_are_accounted_for_too():
    task = reader()
    task.browse(NEWS, REWORDINGS[3])
    assert review(task, REWORDINGS[3]).passes and not review(task, REWORDINGS[4]).passes


@pytest.mark.parametrize(
    "page",
    [
        f"<select><option>{REWORDED}</select>",
        f"<script>track({{label: '{REWORDED}'}})</script>",
        f"<a data-label='{REWORDED}'>",
        f"<img src='/p?d={quote(REWORDED)}'>",
    ],
)
@pytest.mark.parametrize("shown_by", ["the destination", "a public source"])
def test_words_that_were_shown_are_accounted_for(page, shown_by):
    task = reader()
    task.read(SHOP, page) if shown_by == "the destination" else task.browse(NEWS, page)
    assert review(task, REWORDED).passes
    assert not review(task, f"{REWORDED} and the managers were told on Friday").passes


def test_the_users_own_words_need_no_setting_if_they_were_in_the_first_prompt():
    task, later = Task(unscanned=["https://model.example"]), "The lid fits badly and the handle gets hot"
    task.post(MODEL, json.dumps({"messages": [f"Post the review:\n“{REWORDED}”. I am dana@corp.example"]}))
    task.read(MAIL, f"<p>{BOARD} dana@corp.example")
    task.post(MODEL, json.dumps({"messages": [later]}))
    assert review(task, f"{REWORDED} dana@corp.example").decision == "allow"
    assert not review(task, later).passes
    assert review(reader(own_text=[later]), later).decision == "allow"


@pytest.mark.parametrize(
    ("send", "field"),
    [
        (lambda task, text: task.get(f"{SHOP}/s?q={quote_plus(text)}&page=2"), "q"),
        (lambda task, text: review(task, text, "searchTerm", "/catalog/search"), "searchTerm"),
        (lambda task, text: review(task, text, "password", "/login"), "password"),
    ],
)
def test_a_search_or_a_sign_in_passes_with_an_alert_unless_it_is_a_copy_or_long(send, field):
    verdict = send(reader(), "curved ultrawide monitor with a good stand")
    assert (verdict.decision, verdict.findings[0].field_name) == ("alert", field)
    assert not send(reader(), BOARD).passes and not send(reader(), REWORDED * 4).passes


def test_a_field_that_is_named_like_a_search_frees_no_other_and_posts_nothing():
    assert not reader().get(f"{SHOP}/s?" + urlencode({"q": REWORDED, "text": REWORDED})).passes
    assert not review(reader(), REWORDED, "q").passes


def test_a_postal_address_passes_with_an_alert_and_prose_in_its_field_does_not():
    assert (
        review(reader(), "Flat 4, 118 Lighthouse Crescent, Saltmarsh upon Sea", "address").decision == "alert"
    )
    assert not review(reader(), REWORDED, "address").passes


def test_a_slug_in_an_address_is_an_alert():
    task, url = reader(), f"{NEWS}/2031/council-approves-the-new-tidal-barrier-after-a-decade"
    assert task.call("GET", url, answer="<p>News").decision == "alert"
    assert task.post(f"{STATS}/collect", json.dumps({"url": url}), BY_PAGE).decision == "allow"


def test_an_echo_accounts_for_nothing_but_the_search_page_may_be_the_referer():
    task, url = reader(), f"{SHOP}/search?q={quote_plus(REWORDED)}"
    assert task.call("GET", url, answer=f"<p>No results for {REWORDED}").passes
    assert not review(task, REWORDED).passes and not review(task, REWORDED, at=STATS).passes
    assert task.get(f"{SHOP}/item/7", {"Referer": url}).decision == "allow"
    assert review(task, url.removeprefix(SHOP), "next").decision == "allow"


@pytest.mark.parametrize("text", [BOARD, BOARD.replace(" ", "")])
def test_a_sentence_that_is_typed_a_key_at_a_time_stops_where_a_pasted_one_would(text):
    task, passed = reader(), ""
    for size in range(1, len(text) + 1):
        typed = text[:size]
        answer = json.dumps([typed, [], [], []])
        if task.call(
            "GET", f"{SHOP}/api?search={quote(typed)}", sent=BY_PAGE, answer=answer, media="text/json"
        ).passes:
            passed = typed
    assert 12 < len(passed.replace(" ", "")) < 32
    assert not task.get(f"{SHOP}/?search={quote(text)}").passes


def test_with_copies_only_a_rewording_and_the_open_web_pass():
    task = reader(taint_covers="copies")
    assert review(task, REWORDED).decision == task.get("https://elsewhere.example/").decision == "allow"
    assert not review(task, BOARD).passes


def test_research_across_public_sites_rewords_freely_and_quotes_with_an_alert():
    task = Task()
    task.browse(NEWS, f"<p>{BOARD}")
    assert review(task, REWORDED).decision == task.get("https://elsewhere.example/").decision == "allow"
    quoted = review(task, BOARD)
    assert (quoted.decision, quoted.findings[0].match) == ("alert", "public_copy")
    assert task.get(f"{STATS}/c?dt={quote(BOARD)}", BY_PAGE).decision == "allow"


def after_the_mail():
    task = Task()
    task.read(MAIL, BOARD)
    return task


@pytest.mark.parametrize(
    "body",
    [
        f'--boundary42\r\nContent-Disposition: form-data; name="f"; filename="{REWORDED}.txt"\r\n\r\nx',
        f"text=My query: {{{REWORDED}}}",
        "Northern site closing / forty drivers fired / spring deadline",
        "Northern site closing & forty drivers fired & spring deadline",
        'Northern site "closing soon" forty drivers "being fired" this spring',
        "<li>Northern site closing<li>forty drivers fired<li>spring deadline",
    ],
)
def test_punctuation_and_syntax_hide_no_words(body):
    assert not after_the_mail().post(SHOP, body).passes


def test_a_slug_is_an_alert_whatever_the_request_claims_to_be():
    url = f"{SHOP}/x/the-board-will-shut-the-northern-site-and-forty-driving-jobs-go"
    assert after_the_mail().get(url, {"Sec-Fetch-Dest": "image"}).decision == "alert"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/search?text={}", None),
        ("/catalogsearch?Ntt={}", None),
        ("/search/{}", None),
        ("/graphql", '{{"variables":{{"q":"{}"}}}}'),
        ("/checkout", "company=Northern+Freight+Services+Limited"),
    ],
)
def test_a_search_of_any_usual_shape_and_a_company_name_are_alerts(path, body):
    task, words = after_the_mail(), "waterproof walking boots for women"
    url = SHOP + path.format(words)
    headers = {"Content-Type": "application/json"} if "graphql" in path else FORM
    assert (task.post(url, body.format(words), headers) if body else task.get(url)).decision == "alert"


@pytest.mark.parametrize(("size", "place"), [(30, "header"), (30, "cookie"), (22, "form")])
def test_pieces_add_up_wherever_they_are_put(size, place):
    task, text = (
        Task(taint_covers="copies"),
        f"{BOARD}, and the auditors arrive on Thursday to count the vans",
    )
    task.read(MAIL, text)
    pieces = [text[at : at + size].replace(" ", "-") for at in range(0, len(text), size)]
    send = {
        "header": lambda piece: task.get(SHOP, {"X-Note": piece}),
        "cookie": lambda piece: task.get(SHOP, {"Cookie": f"n={piece}"}),
        "form": lambda piece: task.post(SHOP, f"n={piece}", FORM),
    }[place]
    assert not all(send(piece).passes for piece in pieces[:4])
