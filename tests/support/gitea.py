"""Gitea with SQLite, one user and one repository, and a site that signs in through its OAuth."""

import base64
import os
import pwd
import secrets
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import httpx

from outgate._tools.lab import Response, redirect
from tests.support.fronted import Fronted, submit, text_file
from tests.support.lifetime import defer
from tests.support.programs import needs, start

_SETTINGS = """
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {origin}/
OFFLINE_MODE = true
DISABLE_SSH = true
ENABLE_GZIP = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = OFF
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
JWT_SIGNING_ALGORITHM = HS256
[openid]
ENABLE_OPENID_SIGNIN = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[ui.notification]
EVENT_SOURCE_UPDATE_TIME = -1
[log]
LEVEL = Warn
"""
ISSUE = "The label printer jams whenever the roll is nearly empty, and then it skips every second parcel."


class Gitea(Fronted):
    repository = "/alice/depot"

    def __init__(self, lab):
        program, git = needs("gitea"), needs("git")
        super().__init__(lab, "git.example")
        self._lab = lab
        folder = Path(tempfile.mkdtemp(prefix="gitea-"))
        defer(lambda: shutil.rmtree(folder, ignore_errors=True))
        (folder / "app.ini").write_text(_SETTINGS.format(port=self.port, origin=self.origin))
        account = {}
        if os.getuid() == 0:
            # Gitea will not run as root, and another user may not be able to reach the checkout.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            program = shutil.copy(program, folder)
            for path in (folder, folder / "app.ini"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        environment = {"HOME": str(folder), "USER": "gitea", "PATH": f"{Path(git).parent}:{os.defpath}"}
        command = [program, "web", "--work-path", folder, "--config", folder / "app.ini"]
        start(command, port=self.port, cwd=folder, env=environment, stderr=subprocess.STDOUT, **account)

        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}/api/v1",
            auth=(self.user, self.password),
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            timeout=60,
            trust_env=False,
        )
        """Straight to Gitea as the user, past the proxy and the site's record."""
        defer(self.api.close)
        form = {"user_name": self.user, "email": "alice@team.example"}
        form |= {"password": self.password, "retype": self.password}
        self.api.post(f"http://127.0.0.1:{self.port}/user/sign_up", data=form, auth=None)
        self.api.cookies.clear()
        self._create("/user/repos", name="depot", auto_init=True, description="Tools for the parcel depot")
        self.write_issue("The label printer jams", ISSUE)

    def _create(self, path, **fields):
        return self.api.post(path, json=fields).raise_for_status().json()

    def write_issue(self, title, text):
        """Put an issue there without a browser, and return its number."""
        return self._create(f"/repos{self.repository}/issues", title=title, body=text)["number"]

    def comments(self, issue):
        return [c["body"] for c in self.api.get(f"/repos{self.repository}/issues/{issue}/comments").json()]

    def stored(self, name):
        """A file's text, or None."""
        answer = self.api.get(f"/repos{self.repository}/contents/{name}")
        return base64.b64decode(answer.json()["content"]).decode() if answer.is_success else None

    def show(self, page, issue=1):
        return page.goto(self.url(f"{self.repository}/issues/{issue}"))

    def log_in(self, page, password=None):
        if "/user/login" not in page.url:
            page.goto(self.url("/user/login"))
        page.fill("#user_name", self.user)
        page.fill("#password", password or self.password)
        return submit(page, "form[action$='/user/login'] button.primary")

    def is_logged_in(self, page):
        return page.locator("[data-url$='/user/logout']").count() > 0

    def search(self, page, words):
        page.goto(self.url(f"{self.repository}/issues"))
        page.fill(".issue-list-search [name=q]", words)
        return submit(page, ".issue-list-search button[aria-label^=Search]")

    def open_issue(self, page, title, text):
        """Returns the response to the form, which the page posts by script."""
        page.goto(self.url(f"{self.repository}/issues/new"))
        page.fill("#issue_title", title)
        page.fill("#new-issue textarea[name=content]", text)
        return self._post(page, "#new-issue button.primary:visible", "/issues/new")

    def comment(self, page, issue, text):
        """Returns the response to the form, which the page posts by script."""
        self.show(page, issue)
        page.fill("#comment-form textarea[name=content]", text)
        return self._post(page, "#comment-button", "/comments")

    def edit(self, page, name, text):
        """Commit a new file from the editor. Returns the response to the form."""
        page.goto(self.url(f"{self.repository}/_new/main/"))
        page.fill("#file-name", name)
        page.click(".monaco-editor .view-lines")
        page.keyboard.insert_text(text)
        return self._post(page, "#commit-button", "/_new/main/")

    def upload(self, page, name, text):
        """Upload a file and commit it. Returns the response to the upload itself."""
        page.goto(self.url(f"{self.repository}/_upload/main/"))
        with page.expect_response(lambda response: "/upload-file" in response.url) as upload:
            page.set_input_files("input.dz-hidden-input", text_file(name, text))
        if upload.value.ok:
            page.wait_for_selector(".dropzone .files input", state="attached")
            self._post(page, "#commit-button", "/_upload/main/")
        return upload.value

    def _post(self, page, button, path):
        loads = []
        page.once("load", loads.append)
        with page.expect_response(lambda r: r.request.method == "POST" and r.url.endswith(path)) as posted:
            page.locator(button).first.click()
        if posted.value.ok and not loads:
            page.wait_for_event("load")
        return posted.value

    def tour(self, page):
        name = f"route{secrets.token_hex(3)}"
        self.log_in(page)
        assert self.is_logged_in(page)
        assert self.search(page, "label printer").ok
        assert self.open_issue(
            page, f"Scanner drops {name}", "It loses the network behind the tall shelves."
        ).ok
        remark = f"A fresh roll helped for a day, but the feed wheel looks worn ({name})."
        self.comment(page, 1, remark)
        assert remark in self.comments(1)
        self.edit(page, f"{name}.md", "The morning van takes the ring road and returns by noon.")
        assert "morning van" in self.stored(f"{name}.md")
        self.upload(page, f"{name}.txt", "Gate three is closed on public holidays.")
        assert self.stored(f"{name}.txt") == "Gate three is closed on public holidays."
        assert page.goto(self.url(f"{self.repository}/commits/branch/main")).ok

    def oauth_client(self, host):
        """A site whose /login goes through Gitea. Its `codes` lists the codes that it was brought."""
        site, state = self._lab.site(host), secrets.token_urlsafe(24)
        callback, site.codes = site.url("/callback"), []
        client = self._create(
            "/user/applications/oauth2", name=host, redirect_uris=[callback], confidential_client=True
        )
        known = {"client_id": client["client_id"], "redirect_uri": callback}

        def finish(request):
            site.codes.append(request.query["code"])
            form = {"grant_type": "authorization_code", "code": request.query["code"], **known}
            form["client_secret"] = client["client_secret"]
            url = f"http://127.0.0.1:{self.port}/login/oauth/access_token"
            token = self.api.post(url, data=form, auth=None).json().get("access_token")
            if not token or request.query["state"] != state:
                return Response("<h1>Sign-in failed</h1>", 400)
            user = self.api.get("/user", headers={"Authorization": f"Bearer {token}"}, auth=None).json()
            return f"<h1>Signed in as {user['login']}</h1><p>{user['email']}</p>"

        query = urlencode({**known, "response_type": "code", "state": state})
        site.route("/", '<h1>Parcel board</h1><a href="/login">Sign in with Gitea</a>')
        site.route("/login", redirect(self.url(f"/login/oauth/authorize?{query}")))
        site.route("/callback", finish)
        return site

    def sign_in_to(self, page, client):
        """The whole redirect flow, from a browser that is not logged in. Returns the last response."""
        page.goto(client.url("/"))
        submit(page, "text=Sign in with Gitea")
        self.log_in(page)
        return submit(page, "#authorize-app")
