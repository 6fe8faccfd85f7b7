import signal

import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    # Under `&` or nohup these are ignored, which every program that a test starts would inherit.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    # As a plugin, its hooks also see session fixtures, which those of a nested conftest.py do not.
    config.pluginmanager.import_plugin("tests.support.fixtures")
