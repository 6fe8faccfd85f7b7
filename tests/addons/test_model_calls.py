"""Large requests to an unscanned origin stream through, past the limits on other bodies."""

import random
from contextlib import suppress

import httpx
import pytest

from tests.support import eventually, reason

MIB = 1 << 20
BODY = random.Random(1).randbytes(2 * MIB).hex().encode()
KEY = {"X-API-Key": "ours"}


@pytest.fixture(scope="module")
def model(lab):
    return lab.site("streaming-model.example")


@pytest.fixture(scope="module")
def proxy(serve, model):
    return serve({"limits": {"request_body_bytes": 2 * MIB}})


@pytest.fixture
def task(proxy, model):
    return proxy.task(unscanned=[model.origin])


@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize("sized", [False, True])
def test_a_body_past_the_limit_arrives_whole(task, model, http2, sized):
    client = task.client(http2=http2)

    assert client.post(model.url(), content=BODY if sized else iter([BODY]), headers=KEY).text == "ok"
    assert client.post(model.url(), content=b"small", headers=KEY).text == "ok"
    assert [request.body for request in model.requests] == [BODY, b"small"]


def test_its_start_arrives_before_its_end_is_sent(task, model):
    def body():
        yield BODY[: 2 * MIB]
        eventually(lambda: len(model.received) > MIB)
        yield BODY[2 * MIB :]

    assert task.post(model.url(), content=body(), headers=KEY).text == "ok"


@pytest.mark.parametrize("at", [100, MIB - 10, MIB + 256 * 1024 - 10, 3 * MIB, 4 * MIB])
def test_outgates_own_token_is_stopped_wherever_it_stands(task, model, at):
    body = BODY[:at] + b" " + task.token.encode() + b" " + BODY[at:]

    with suppress(httpx.TransportError):
        assert reason(task.post(model.url(), content=body, headers=KEY)) == "credential_misuse"
    assert task.event(reason="credential_misuse") and not model.requests and not model.saw(task.token[:8])


def test_a_strangers_key_and_a_body_that_may_name_its_own_account_do_not_stream(task, model):
    task.post(model.url(), content=b"first", headers=KEY)

    for headers, why in (({"X-API-Key": "theirs"}, "credential_misuse"), ({}, "too_large")):
        with suppress(httpx.TransportError):
            task.client().post(model.url(), content=BODY, headers=headers)
        assert task.event(reason=why)
    assert not model.saw(BODY[:40].decode())
