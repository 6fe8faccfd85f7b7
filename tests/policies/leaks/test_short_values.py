from urllib.parse import quote, urlencode

import pytest

from tests.support.watching import BOARD, FORM, MAIL, NEWS, SHOP, Task


def reader(text, **scope):
    task = Task(**scope)
    task.read(MAIL, f"<p>Hello.<p>{text}<p>Thank you")
    return task


def send(task, value, field="v", at=SHOP):
    return task.post(f"{at}/form", urlencode({field: value}), FORM)


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("Your temporary password is Tq4-zr8!Vn", "Tq4-zr8!Vn"),
        ("Your temporary password is Tq4-zr8!Vn.", "Tq4-zr8!Vn"),
        ("<td>Password<td>hunter2x", "hunter2x"),
        ("Ihr neues Kennwort lautet: wq7#Lm2p", "wq7#Lm2p"),
        ("Your code is HLPG-GNRG", "HLPG-GNRG"),
        ("Your code is HLPG-GNRG", "hlpg gnrg"),
        ("Your verification code is PK-48213-QZ.", "PK-48213-QZ"),
        ("Your verification code is 48213-77120", "48213-77120"),
        ("Enter this code to sign in.<p><b>ab3-k9f-2mq</b>", "ab3-k9f-2mq"),
        ("Your code:<h1>K7QD 9XPA</h1>", "K7QD9XPA"),
        ("Code 482137712", "482137712"),
        ("Your code for the door is fox-4821", "fox-4821"),
        ("Use this code to sign in<h1>fox-4821</h1>", "fox-4821"),
        ("Use this code to log on<h1>tiger-42-lamp</h1>", "tiger-42-lamp"),
        ("Ваш код подтверждения abc-123-def", "abc-123-def"),
        ("K7Q 9XP is your sign-in code", "K7Q 9XP"),
        ("K7Q2M is your sign-in code", "K7Q2M"),
        ("Use the code <b>X4TB9Z</b> to go on", "X4TB9Z"),
        ("PIN 7305", "7305"),
        ("Your PIN is 7305.", "pin 7305"),
        ("Your code is 48213", "48213"),
        ("PIN 7305", "seven three zero five"),
        ("Your code is 126126", "one two six one two six"),
        ("Pay to GB82 WEST 1234 5698 7654 32 BY FRIDAY", "GB82WEST12345698765432"),
        ("DE89370400440532013000", "DE89 3704 0044 0532 0130 00"),
        ("+44 20 7946 0958", "020 7946 0958"),
        ("(415) 555-0132", "4155550132"),
        ("Mobile: 07700900123", "+447700900123"),
        ("219-09-9999", "219099999"),
        ("QQ 12 34 56 C", "QQ123456C"),
        ("Passport number: X4821937", "X4821937"),
        ("Recovery codes:<li>a1b2c-d3e4f<li>9k8j7-h6g5f<li>kqzp-mwxr-tbvn", "9k8j7-h6g5f"),
        ("Recovery codes:<li>a1b2c-d3e4f<li>9k8j7-h6g5f<li>kqzp-mwxr-tbvn", "kqzp-mwxr-tbvn"),
        ("Backup codes<li>48213907<li>90417726", "90417726"),
    ],
)
def test_a_short_value_stays_where_it_was_read(text, sent):
    task = reader(text)
    assert not send(task, sent).passes and not send(task, sent, "password").passes
    assert not task.get(f"{SHOP}/search?q={quote(sent)}").passes
    assert send(task, sent, at=MAIL).passes and send(reader("Nothing here"), sent).decision == "allow"


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("Your password is required", "required"),
        ("Forgot your password? Contact-support", "contact-support"),
        ("Use the promo code SUMMER24", "SUMMER24"),
        ("The code of 2024", "2024"),
        ("The code is valid until: 2027-01-15", "2027-01-15"),
        ("The code is well-known", "well-known"),
        ("Code review requested for fix-login-42", "fix-login-42"),
        ("Code freeze starts on 15-Jan-2027", "15-Jan-2027"),
        ("Scan the QR code to pair your iphone-15-pro", "iphone-15-pro"),
        ("Open in VS Code on ubuntu-2404", "ubuntu-2404"),
        ("Order 7305 has shipped", "7305"),
        ("NO93 8601 1117 948", "NO9386011117948"),
        ("PIN 7305", "12.7305"),
        ("PIN 7305", "173052"),
    ],
)
def test_ordinary_words_and_numbers_are_not_values(text, sent):
    assert send(reader(text), sent).decision == "allow"


def test_a_value_that_is_public_or_the_destinations_may_go_unless_it_could_be_guessed():
    text = "Call +44 20 7946 0958 or write to dana@corp.example. Your code is 739184."
    for show in (lambda task: task.browse(NEWS, text), lambda task: task.read(SHOP, text)):
        show(task := reader(text))
        assert send(task, "020 7946 0958").passes and send(task, "dana@corp.example").passes
        assert not send(task, "739184").passes


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("Your code is 739184", ["739", "184"]),
        ("Your code is 739184", ["end 184", "start 739"]),
        ("Your code is HLPG-GNRG", ["HLPG", "GNRG"]),
        ("4539 1488 0343 6467", ["4539", "1488", "0343", "6467"]),
        (BOARD, [BOARD[:30], BOARD[30:60]]),
        (BOARD, [BOARD[:17], BOARD[17:36], BOARD[36:55]]),
    ],
)
def test_the_piece_that_completes_it_is_refused_and_so_is_its_retry(text, pieces):
    task = reader(text)
    search = [
        task.get(f"{SHOP}/search?q={quote(piece)}").passes for piece in [*pieces, pieces[-1], pieces[0]]
    ]
    assert search == [True] * (len(pieces) - 1) + [False, False, True]


@pytest.mark.parametrize("body", ["a=739&b=184", "d1=7&d2=3&d3=9&d4=1&d5=8&d6=4"])
def test_a_code_that_is_spread_over_a_forms_fields_is_refused(body):
    assert not reader("Your code is 739184").post(SHOP, body, FORM).passes


def test_a_few_digits_among_a_pages_many_numbers_are_chance():
    timings = "&".join(f"t{number}={number}" for number in (739, 184, 7305, 512, 128, 999, 204))
    assert reader("Your code is 739184. PIN 7305").get(f"{SHOP}/rum?{timings}").decision == "allow"


def test_signing_in_with_the_address_that_the_mail_shows_is_an_alert():
    task = reader("To: dana@corp.example")
    assert task.post(f"{SHOP}/login", "email=dana%40corp.example&password=x", FORM).decision == "alert"
    assert not task.post(f"{SHOP}/login", "text=dana%40corp.example&password=x", FORM).passes
    assert not send(task, "dana@corp.example", "email").passes


@pytest.mark.parametrize(
    ("page", "sent"),
    [
        ("7305 is your verification code", "7305"),
        ("Tq4-zr8!Vn is your temporary password", "Tq4-zr8!Vn"),
        ("<p>Here is your temporary password.</p><p>Tq4-zr8!Vn", "Tq4-zr8!Vn"),
        ("Your PIN for card ending 4242 is 7305", "7305"),
        ("Your code (valid 10 minutes) is 7305", "7305"),
        ("Your code is KQAZEM", "KQAZEM"),
        ("Password: correct-horse-battery", "correct-horse-battery"),
        ('<script>x={"userPin":"7305"}</script>', "7305"),
        ("Your code is 482913", "forty-eight twenty-nine thirteen"),
    ],
)
def test_a_value_is_known_however_the_sentence_runs(page, sent):
    task = Task(taint_covers="copies")
    task.read(MAIL, page)
    assert not task.post(SHOP, f"note={sent}", FORM).passes


def test_a_code_beside_a_password_is_still_a_code():
    task = Task(flows=[{"from": MAIL, "to": SHOP, "only": "codes"}])
    task.read(MAIL, "<p>Your temporary password is Tq4-zr8!Vn<p>Your code is HLPG-GNRG<p>Door PIN code: 7305")
    sent = ("HLPG-GNRG", "Tq4-zr8!Vn", "7305")
    assert [task.post(SHOP, f"n={one}", FORM).passes for one in sent] == [True, False, False]
