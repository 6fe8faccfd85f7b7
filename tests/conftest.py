import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    # As a plugin, its hooks also see session fixtures, which those of a nested conftest.py do not.
    config.pluginmanager.import_plugin("tests.support.fixtures")
