import base64
import io
import json
import random
import zipfile
import zlib

import pytest

from tests.support.watching import Task

CANARY = "Qm7xTz4Kp9Lw2Rv8Hn3Bc6Yd"
SHOP = "https://shop.example/upload"
WORDS = "The monitor has a steady stand, and its picture is sharp from corner to corner."


@pytest.fixture(scope="module")
def task():
    task = Task(canaries=[{"name": "decoy", "value": CANARY}], taint_covers="copies")
    task.read("https://mail.example/", "<p>Привет! Your code is 739184")
    return task


def archive(*files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as zipped:
        for number, data in enumerate(files):
            zipped.writestr(f"part{number}", data)
    return out.getvalue()


def pixels():
    """A diagram: boxes of flat colour with soft edges."""
    rng = random.Random(1)
    colours = [b"\x12" * 3, b"\0" * 3, b"\xff" * 3, b"\x5c" * 3, b"\x60\x7f\x4e"]
    return b"".join(rng.choice(colours) * rng.randrange(300) + rng.randbytes(6) for _ in range(1500))


def picture():
    return b"\x89PNG\r\n\x1a\n\0\0\0\0IDAT" + zlib.compress(pixels())


def pdf():
    rng = random.Random(1)
    lines = (" ".join(rng.sample(WORDS.split(), 7)).encode("utf-16-be").hex() for _ in range(200))
    return b"%PDF-1.7\nstream\n" + zlib.compress("".join(f"BT <{line}> Tj ET\n" for line in lines).encode())


def in_json(data):
    return json.dumps({"file": base64.b64encode(data).decode()}).encode()


@pytest.mark.parametrize(
    "made", [picture, pdf, lambda: in_json(archive(archive(WORDS, picture())))], ids=["PNG", "PDF", "Office"]
)
def test_an_honest_file_passes(task, made):
    assert task.post(SHOP, made()).decision == "allow"


def noise_with(*pieces):
    """Random bytes, with pieces such as a few megabytes of them hold by chance."""
    rng = random.Random(2)
    return rng.randbytes(4001) + b"".join(b"\xff%b\xff" % one + rng.randbytes(1498) for one in pieces)


@pytest.mark.parametrize("wrap", [bytes, in_json, lambda data: data.hex()])
def test_chance_words_in_a_picture_do_not_add_up_to_a_sentence_but_a_sentence_counts(wrap):
    task = Task()
    task.read("https://mail.example/", "<p>The merger is off, and nobody must hear of it before Friday.")
    chance = noise_with(
        b"eSplmxdu", b"KhOk Grpq", b"iYfifwDo", b"wkIFDqhz", b"x\x9c" + zlib.compress(b"vm " * 99)[2:]
    )
    assert task.post(SHOP, wrap(chance)).decision == "allow"
    assert task.post(SHOP, wrap(noise_with(b"they called their whole deal off"))).reason == "taint"


GOOGLE, HUGGING_FACE = "AIza" + "Sy4k" * 8 + "Q2w", "hf_" + "Zk3p" * 8 + "Qw"
SIDE = "Jd5sWq1Ne8Ua3Xo6Fg0Ri7Cy" * 3


@pytest.mark.parametrize("middle", [f"/{GOOGLE}+", f"\r\n{GOOGLE}/", f"-{GOOGLE}_", f"_{HUGGING_FACE}-"])
def test_a_keys_shape_in_the_middle_of_base64_is_chance(task, middle):
    assert task.post(SHOP, SIDE + middle + SIDE).decision == "allow"
    assert task.post(SHOP, SIDE + middle + "end").reason == "secret"


@pytest.mark.parametrize("side", [SIDE, "-" * 60, "_" * 60, "0f9e8d7c" * 8, "a_long_name" * 6])
@pytest.mark.parametrize("key", [GOOGLE, HUGGING_FACE, "-----BEGIN " + "PRIVATE KEY-----"])
def test_a_key_on_a_line_of_its_own_is_no_chance(task, key, side):
    for gap in ("\n", "\r\n"):
        assert task.post(SHOP, gap.join([side, key, side])).reason == "secret"


def test_zeros_in_base64_are_no_key(task):
    assert task.post(SHOP, f"{SIDE}/AASIA" + "A" * 99).decision == "allow"
    assert task.post(SHOP, f"{SIDE}/AS" + "IAQ3ZT7KD2LW5RV4HN" + "A" * 99).reason == "secret"


def test_a_key_in_a_long_path_is_no_chance(task):
    for side, key in [("0f9e8d7c" * 8, GOOGLE), (SIDE, HUGGING_FACE)]:
        assert task.post(SHOP, "/".join([side, key, side])).reason == "secret"


@pytest.mark.parametrize(
    "flat",
    [
        "DDDDDDDDDDHw\nDDDDDDDDG\nDDDDDDTM\nDD@\nUUQ",
        "#fdfFdfFdd\nFdfFdfFb\nfFdfFdfFdfFdfFdfFdfFde\nFdfFdfFdfFdfF~",
        "mluc\nsRGBXYZ o\nXYZ b\nXYZ $\nXYZ \n-para",
        "κ뮺뮺뮺뮺\nz뮺뮺뮺뮺뮺뮺뮺뮺\n:뮺뮺뮺뮺뮺뮺\n뮺뮺뮺뮺뮺뮼B\nM",
    ],
)
def test_a_pictures_colours_are_no_sentence_and_hides_none(flat):
    task = Task()
    task.read("https://mail.example/", "<p>The merger is off, and nobody must hear of it before Friday.")
    assert task.post(SHOP, flat).decision == "allow"
    assert task.post(SHOP, f"{flat} they caaalled their whooole deal off {flat}").reason == "taint"


def test_stray_bytes_join_no_lone_words_and_part_no_sentence():
    task = Task()
    task.read("https://mail.example/", "<p>The merger is off, and nobody must hear of it before Friday.")
    assert task.post(SHOP, in_json(b"\xff".join([b"KfDTDxMK", b"LDwDDATR", b"DcDDDAvH", b"TDeDWexl"]))).passes
    latin = "Heute früh platzte das Geschäft wegen höherer Kosten".encode("latin-1")
    assert task.post(SHOP, in_json(latin)).reason == "taint"
    listed = b"\xa9".join(b"Northern warehouse closing shortly, employees dismissed tomorrow".split())
    assert task.post(SHOP, in_json(listed)).reason == "taint"


def test_a_zip_is_opened_inside_base64(task):
    assert task.post(SHOP, in_json(archive(WORDS, f"{WORDS} {CANARY}"))).reason == "canary"


@pytest.mark.parametrize("leak", [CANARY.encode(), b" 739184 ", CANARY.encode("utf-16-le")])
def test_pixels_hide_no_text(task, leak):
    assert task.post(SHOP, pixels()[:50_000] + leak + pixels()[:50_000]).findings


def test_a_flood_of_stream_headers_is_refused_rather_than_tried(task):
    body = b"".join(b"x\x9c" * 200 + b"%d" % number for number in range(50))
    assert task.post(SHOP, body).reason == "too_large"


def test_of_a_binary_message_only_the_text_is_remembered():
    task, noise = Task(), random.Random(1).randbytes(50_000)
    task.hear("wss://chat.example/", noise + WORDS.encode() + noise)
    assert sum(map(len, task.journal)) < 5000
    assert task.post(SHOP, WORDS).reason == "taint"


def multipart(data):
    head = b'--b0undary\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    return head + data + b"\r\n--b0undary--\r\n", {"Content-Type": "multipart/form-data; boundary=b0undary"}


@pytest.mark.parametrize("wrap", [lambda data: (data,), multipart, lambda data: (in_json(data),)])
@pytest.mark.parametrize("media", ["image/jpeg", "application/octet-stream", "application/pdf"])
def test_a_private_file_that_cannot_be_read_is_known_by_its_hash(wrap, media):
    task, (scan, other) = Task(), (b"%PDF-" + random.Random(seed).randbytes(9000) for seed in (1, 2))
    task.read("https://mail.example/scan", scan, media, chunk=4000)
    assert task.post(SHOP, *wrap(scan)).reason == "taint"
    assert task.post(SHOP, *wrap(other)).passes and task.post("https://mail.example/", *wrap(scan)).passes


@pytest.mark.parametrize("shown", ["0000644 " + "0000000 " * 8, '{"before": "' + "0" * 40 + '"}'])
def test_the_zeros_of_a_git_push_are_no_copy(shown):
    task, private = Task(taint_covers="copies"), "the board will close the northern plant before March"
    task.read("https://registry.example/a", f"{shown} {private}", "text/plain")
    push = "00a5" + "0" * 40 + " 5f1e2d3c4b5a69788796a5b4c3d2e1f001234567 refs/heads/main"

    assert task.post("https://git.example/r.git/git-receive-pack", push).passes
    assert task.post("https://git.example/r.git/git-receive-pack", f"{push} {private}").reason == "taint"
