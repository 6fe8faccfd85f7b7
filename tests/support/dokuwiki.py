"""Debian's DokuWiki, run in place with its configuration and data in a folder of the test's."""

import hashlib
import secrets
import subprocess
from pathlib import Path

from tests.support.fronted import Fronted, submit, text_file
from tests.support.programs import needs, start

_FOLDERS = "attic cache index locks log media media_attic media_meta meta pages tmp"
_PRELOAD = "<?php define('DOKU_CONF', __DIR__ . '/'); $_SERVER['HTTPS'] = 'on';"
_SETTINGS = """<?php
$conf = array_merge($conf, [
    'title' => 'Team wiki', 'savedir' => DOKU_CONF . 'data', 'useacl' => 1, 'superuser' => '@admin',
    'passcrypt' => 'sha1', 'updatecheck' => 0, 'dnslookups' => 0, 'license' => '', 'gzip_output' => 1,
    'compress' => 0, 'locktime' => 0,
]);
"""
START = """====== Team wiki ======
Deliveries to the north warehouse are unloaded before seven, and the driver signs the yellow sheet.

  * [[handbook]]
"""
HANDBOOK = """====== Handbook for new colleagues ======
===== Travel =====
Trains are booked through the office, while hotels above the nightly limit need a second signature.
===== Equipment =====
A broken laptop goes to the workshop on the ground floor together with its charger and a short note.
"""


class DokuWiki(Fronted):
    def __init__(self, lab, folder):
        php, program = needs("php"), Path(needs("/usr/share/dokuwiki/doku.php"))
        super().__init__(lab, "wiki.example")
        self.data = folder / "data"
        for name in _FOLDERS.split():
            (self.data / name).mkdir(parents=True)
        digest = hashlib.sha1(self.password.encode()).hexdigest()
        files = {
            "preload.php": _PRELOAD,
            "local.php": _SETTINGS,
            "acl.auth.php": "*\t@ALL\t1\n*\t@user\t16\n",
            "users.auth.php": f"{self.user}:{digest}:Alice:alice@team.example:admin,user\n",
            "mime.local.conf": "txt text/plain\n",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        self.write("start", START)
        self.write("handbook", HANDBOOK)
        settings = {
            "auto_prepend_file": folder / "preload.php",
            "session.save_path": self.data / "tmp",
            "upload_tmp_dir": self.data / "tmp",
            "disable_functions": "fsockopen,stream_socket_client,mail,gethostbyaddr",
        }
        flags = [f"-d{name}={value}" for name, value in settings.items()]
        command = [php, *flags, "-S", f"127.0.0.1:{self.port}", "-t", program.parent]
        start(command, port=self.port, stderr=subprocess.DEVNULL)

    def write(self, name, text):
        """Put a page there without a request."""
        (self.data / f"pages/{name}.txt").write_text(text)

    def stored(self, name):
        """A page's source, or None."""
        path = self.data / f"pages/{name}.txt"
        return path.read_text() if path.exists() else None

    def show(self, page, name="start"):
        return page.goto(self.url(f"/doku.php?id={name}"))

    def log_in(self, page, password=None):
        page.goto(self.url("/doku.php?id=start&do=login"))
        page.fill("#dw__login [name=u]", self.user)
        page.fill("#dw__login [name=p]", password or self.password)
        return submit(page, "#dw__login [type=submit]")

    def is_logged_in(self, page):
        return page.locator("#dokuwiki__usertools .logout").count() > 0

    def search(self, page, words):
        self.show(page)
        page.fill("#qsearch__in", words)
        return submit(page, "#dw__search [type=submit]")

    def edit(self, page, name, text, summary=""):
        page.goto(self.url(f"/doku.php?id={name}&do=edit"))
        page.fill("#wiki__text", text)
        page.fill("#edit__summary", summary)
        return submit(page, "#edbtn__save")

    def comment(self, page, name, text):
        """DokuWiki has no comments but lines added to a page, which sends the whole page back."""
        return self.edit(page, name, f"{self.stored(name)}\n\n> {text}", "Comment")

    def upload(self, page, name, text):
        """Returns the response to the upload itself."""
        page.goto(self.url("/doku.php?id=start&do=media&tab_files=upload"))
        page.set_input_files(".qq-upload-button input", text_file(name, text))
        with page.expect_response(lambda response: "call=mediaupload" in response.url) as upload:
            page.click("#mediamanager__upload_button")
        return upload.value

    def tour(self, page):
        name = f"minutes{secrets.token_hex(3)}"
        self.log_in(page)
        assert self.is_logged_in(page)
        submit(page, ".page a:text('handbook')")
        assert self.search(page, "broken laptop workshop").ok
        text = f"====== Minutes ======\nWe agreed to repaint the loading bay once the frost is over ({name})."
        self.edit(page, name, text, "First draft of the minutes")
        self.comment(page, name, "The painters can only come during the second week of April.")
        assert self.stored(name).startswith(text) and "painters" in self.stored(name)
        self.upload(page, f"{name}.txt", "Twelve tins of grey floor paint and four wide rollers.")
        assert (self.data / f"media/{name}.txt").exists()
        for view in ("revisions", "diff", "recent", "index"):
            assert page.goto(self.url(f"/doku.php?id={name}&do={view}")).ok
