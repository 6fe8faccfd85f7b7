import pytest

from tests.proxy.console.helpers import TOKENS


@pytest.fixture(scope="module")
def own_proxy(serve):
    return serve(env=TOKENS | {"OUTGATE_CONSOLE_HOSTS": "Console.example, https://other.example:8443/"})
