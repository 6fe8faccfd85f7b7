import pytest

from tests.support import reason

CANARY = "decoy-7Qm2xV9pLk4Rz8Tw"
LIMIT = 100_000


@pytest.fixture(scope="module")
def limited(serve):
    return serve({"limits": {"request_body_bytes": LIMIT}})


@pytest.mark.parametrize("chunked", [False, True])
def test_no_byte_of_an_upload_that_a_canary_takes_past_the_limit_arrives(limited, lab, chunked):
    shop = lab.site("shop.example")
    task = limited.task(origins=[shop.origin], on_leak="block", canaries=[{"name": "decoy", "value": CANARY}])

    def post(*pieces):
        return task.post(shop.url("/"), content=iter(pieces) if chunked else b"".join(pieces))

    assert reason(post(bytes(LIMIT - len(CANARY) + 1), CANARY.encode())) in ("too_large", "canary")
    assert not shop.connections
    assert post(bytes(LIMIT)).text == "ok"
