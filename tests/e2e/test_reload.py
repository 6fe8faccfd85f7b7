"""A changed policy file reaches live tasks, and a broken one changes nothing."""

import threading

import pytest

from tests.support import Response, eventually, reason


@pytest.fixture(scope="module")
def shop(lab):
    return lab.site("shop.example")


@pytest.fixture(scope="module")
def mail(lab):
    return lab.site("mail.example")


def allowing(*sites):
    return {"profiles": {"work": {"origins": [site.origin for site in sites]}}}


def reloads(proxy, result):
    return proxy.metric("outgate_policy_reloads_total", result=result)


def test_sighup_reloads_a_file_that_did_not_change(serve):
    proxy = serve()
    assert proxy.metric("outgate_policy_reloads_total") == 0
    proxy.hangup()
    eventually(lambda: proxy.metric("outgate_policy_reloads_total") == 1)


def test_a_saved_file_is_picked_up_with_no_signal(serve, shop, mail):
    proxy = serve(allowing(shop))
    task = proxy.task(profile="work")
    assert task.get(shop.url()).text == "ok"

    proxy.policy_path.write_text(proxy.policy_text(allowing(mail)))

    eventually(lambda: task.get(mail.url()).is_success)
    assert reason(task.get(shop.url("/after"))) == "origin_not_allowed"
    assert shop.paths == ["/"]


def test_a_configmaps_symlink_swap_is_picked_up(serve, shop, mail):
    proxy = serve(allowing(shop), start=False)

    def publish(version, policy):
        (proxy.folder / version).mkdir()
        (proxy.folder / version / "policy.yaml").write_text(proxy.policy_text(policy))
        (proxy.folder / "..data_tmp").symlink_to(version)
        (proxy.folder / "..data_tmp").replace(proxy.folder / "..data")

    publish("..one", allowing(shop))
    proxy.policy_path.unlink()
    proxy.policy_path.symlink_to("..data/policy.yaml")
    task = proxy.start().task(profile="work")
    assert reason(task.get(mail.url())) == "origin_not_allowed"

    publish("..two", allowing(mail))

    eventually(lambda: task.get(mail.url()).is_success)


def test_a_download_outlives_a_wider_policy_and_then_a_broken_one(serve, shop, mail):
    half, finish = bytes(range(256)) * 1024, threading.Event()

    def archive():
        yield half
        finish.wait(60)
        yield half

    shop.route("/archive", lambda _: Response(archive(), content_type="application/zip"))
    proxy = serve(allowing(shop))
    task = proxy.task(profile="work")

    with task.http.stream("GET", shop.url("/archive")) as download:
        chunks = download.iter_bytes()
        first = next(chunks)
        proxy.set_policy(allowing(shop, mail))
        proxy.write_policy("version: 1\nprofils: {}\n")
        eventually(lambda: "policy.yaml:2" in proxy.stderr, what=lambda: proxy.stderr)
        finish.set()
        assert first + b"".join(chunks) == half * 2

    assert task.get(mail.url()).text == "ok"
    assert reloads(proxy, "failure") >= 1 and "Traceback" not in proxy.stderr

    proxy.set_policy(allowing(shop))
    assert reason(task.get(mail.url())) == "origin_not_allowed"
