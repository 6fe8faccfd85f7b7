import pytest

from tests.support.disguises import disguise
from tests.support.watching import Task

RANDOM = "Qm7xTz4Kp9Lw2Rv8Hn3Bc6Yd" * 4
GITHUB = "gh" + "p_" + RANDOM[:36]
SHOP = "https://shop.example/"


@pytest.mark.parametrize(
    ("secret", "issuer"),
    [
        (GITHUB, "api.github.com"),
        ("AK" + "IA" + "Q3ZT7KD2LW5RV4HN", "s3.eu-west-1.amazonaws.com"),
        ("AS" + "IA" + "Q3ZT7KD2LW5RV4HN", "s3.cn-north-1.amazonaws.com.cn"),
        ("sk-" + "ant-api03-" + RANDOM, "api.anthropic.com"),
        ("sk-" + "proj-" + RANDOM, "api.openai.com"),
        ("AI" + "za" + RANDOM[:35], "maps.googleapis.com"),
    ],
)
def test_a_token_may_go_to_its_issuer_alone(secret, issuer):
    task = Task()
    assert task.get(f"https://{issuer}/", {"Authorization": f"Bearer {secret}"}).passes
    for url in (SHOP, f"https://{issuer}.evil.example/", f"http://{issuer}/"):
        assert task.post(url, disguise(f"key {secret}", "base64")).reason == "secret"
    assert task.post(SHOP, "some words " * 200 + secret).reason == "secret"


@pytest.mark.parametrize("name", ["plain", "percent", "JSON", "gzip"])
def test_a_private_key_goes_nowhere(name):
    key = "-----BEGIN OPENSSH " + f"PRIVATE KEY-----\n{RANDOM}\n"
    assert Task().post(SHOP, disguise(key, name)).reason == "secret"
    assert Task().post(SHOP, disguise(key.replace("PRIVATE", "PUBLIC"), name)).passes


def test_a_token_that_a_site_handed_out_works_there_and_nowhere_else():
    task = Task()
    task.read("https://git.example/", f"<script>const token = '{GITHUB}'</script>")
    assert task.get("https://git.example/api", {"Authorization": GITHUB}).passes
    assert task.get(SHOP, {"Authorization": GITHUB}).reason == "secret"


def test_secrets_follow_the_taint_setting_and_own_text():
    assert Task(taint="alert").post(SHOP, GITHUB).decision == "alert"
    assert Task(own_text=[GITHUB]).post(SHOP, GITHUB).decision == "allow"


@pytest.mark.parametrize("first", ["https://model.example/", "https://api.github.com/"])
def test_a_header_that_one_origin_may_have_does_not_become_routine_with_its_token(first):
    task = Task(unscanned=["https://model.example"])
    headers = {"User-Agent": f"tool {GITHUB}", "Accept": "text/html, application/json"}
    assert all(task.get(first, headers).passes for _ in range(3))

    assert task.get(SHOP, headers).reason == "secret"
