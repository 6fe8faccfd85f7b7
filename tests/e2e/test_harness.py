"""The harness's own promises, on which other tests' conclusions rest."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.support import eventually, needs, reason
from tests.support.programs import ROOT


def test_a_raw_tls_client_reaches_a_site_and_offers_what_it_is_told(proxy, lab):
    shop = lab.site("shop.example")
    task = proxy.task(origins=[shop.origin])
    request = f"GET / HTTP/1.1\r\nHost: {shop.authority}\r\n\r\n"
    assert task.tls(shop).send(request).response().text == "ok"
    assert task.tls(shop, alpn=None).socket.selected_alpn_protocol() is None
    assert reason(task.tls(shop, sni="other.example").send(request).response()) == "name_mismatch"
    assert len(shop.requests) == 1


def test_a_restart_after_a_kill_keeps_the_ports_and_the_tasks(serve, lab):
    shop, proxy = lab.site("shop.example"), serve()
    task, first = proxy.task(origins=[shop.origin]), proxy.process
    proxy.restart(kill=True)
    assert first.returncode == -9
    assert task.get(shop.url()).text == "ok"


def test_a_missing_program_is_a_skip_with_its_remedy_and_in_ci_a_failure(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="apt-get install libnss3-tools"):
        needs("certutil")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception, match="certutil is missing"):
        needs("certutil")


def test_in_ci_a_skip_fails_and_what_the_test_started_is_stopped(tmp_path):
    (tmp_path / "test_inner.py").write_text(
        "import pathlib, pytest\n"
        "from tests.support import start\n"
        "def test_inner():\n"
        "    pathlib.Path('pid').write_text(str(start(['sleep', '60']).pid))\n"
        "    pytest.skip('not today')\n"
    )
    (tmp_path / "test_whole_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.support.fixtures", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"CI": "true", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert "1 failed" in result.stdout and "1 error" in result.stdout, result.stdout
    eventually(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))
