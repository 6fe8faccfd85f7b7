import pytest

from tests.run.harness import Runner


@pytest.fixture
def run(lab, tmp_path):
    return Runner(lab, tmp_path)
