"""pip, uv, npm and git work with nothing but their hosts allowed, whether those are private or public."""

import base64
import hashlib
import io
import json
import random
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support import Response, clean_environment, needs, reason

NEEDED = "depot_instrumentation_for_label_printers"
NOTE = "The board will close the Leeds depot in March and forty drivers lose their jobs"


@pytest.fixture(scope="module")
def sites(lab):
    return [lab.site(f"{name}.example") for name in ("index", "files", "mail")]


@pytest.fixture(params=["private", "public"])
def agent(request, proxy, sites, tmp_path):
    """A task that has read its mail, and a way to run programs as it. A loopback address is private."""

    def agent(**rule):
        public = [site.origin for site in sites[:2] if request.param == "public"]
        task = proxy.task(origins=[{"origin": site.origin, **rule} for site in sites], public=public)
        sites[2].route("/", NOTE)
        task.get(sites[2].url())
        trust = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
        # The developer's own indexes and registries must not be asked.
        own = [
            name for name in clean_environment() if name.upper().startswith(("PIP_", "UV_", "NPM_", "GIT_"))
        ]
        env = dict.fromkeys(own) | dict.fromkeys(trust, str(proxy.ca_path))
        env |= {"HOME": str(tmp_path), "https_proxy": task.proxy_url, "PIP_CONFIG_FILE": "/dev/null"}

        def run(*command, check=True):
            options = {"cwd": tmp_path, "env": clean_environment(env), "capture_output": True, "text": True}
            done = subprocess.run(command, timeout=120, check=False, **options)
            refused = [event["detail"] for event in task.events(decision="block")]
            assert not (check and (done.returncode or refused)), (done.stderr, refused)
            return done

        task.run = run
        return task

    return agent


def publish_wheel(index, files, name, *requires):
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        "Version: 1.0",
        *(f"Requires-Dist: {r}" for r in requires),
    ]
    metadata, wheel = "\n".join(lines) + "\n", io.BytesIO()
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{name}-1.0.dist-info/METADATA", metadata)
        archive.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    digest, file = hashlib.sha256(wheel.getvalue()).hexdigest(), f"{name}-1.0-py3-none-any.whl"
    path = f"/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{file}"
    files.route(path, Response(wheel.getvalue(), content_type="binary/octet-stream"))
    files.route(f"{path}.metadata", Response(metadata, content_type="binary/octet-stream"))
    link = f'<a href="{files.url(path)}#sha256={digest}" data-core-metadata="true">{file}</a>'
    index.route(f"/simple/{name.replace('_', '-')}/", link)
    return digest[4:]


@pytest.mark.parametrize("program", ["pip install --disable-pip-version-check", "uv pip install --no-config"])
def test_a_package_and_what_it_needs_are_installed(agent, sites, tmp_path, program):
    (index, files, mail), task = sites, agent()
    digest = publish_wheel(index, files, "depot", NEEDED)
    publish_wheel(index, files, NEEDED)
    task.run(sys.executable, "-m", *program.split(), "--target=out", "-i", index.url("/simple/"), "depot")
    assert (tmp_path / f"out/{NEEDED}.py").exists()
    assert sum(path.endswith(".whl.metadata") for path in files.paths) == 2
    assert reason(task.get(files.url(f"/{digest}.whl.metadata"), params={"a": NOTE})) == "taint"
    assert not files.saw("Leeds") and len(mail.requests) == 1


def test_npm_installs_a_scoped_package_under_a_path_rule(agent, sites, tmp_path):
    (registry, files, _), task, packed = sites, agent(paths=["/*"]), io.BytesIO()
    manifest = {"name": "@depot/labels", "version": "1.0.0"}
    (tmp_path / "manifest").write_text(json.dumps(manifest))
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(tmp_path / "manifest", "package/package.json")
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    path = f"/download/@depot/labels/1.0.0/{hashlib.sha256(packed.getvalue()).hexdigest()}"
    version = manifest | {"dist": {"tarball": files.url(path), "integrity": integrity}}
    registry.route("/@depot%2flabels", {"name": manifest["name"], "versions": {"1.0.0": version}})
    files.route(path, Response(packed.getvalue(), content_type="application/octet-stream"))
    options = ["--prefix=.", "--no-update-notifier", f"--registry={registry.origin}"]
    task.run(needs("npm"), "install", *options, "@depot/labels")
    assert (tmp_path / "node_modules/@depot/labels/package.json").exists()
    assert reason(task.get(registry.url("/@depot%2f..%2fadmin"))) == "path_not_allowed"


def git(folder, *arguments, **options):
    command = [needs("git"), "-c", "user.name=Dana", "-c", "user.email=dana@corp.example", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, check=True, **options).stdout


@pytest.fixture
def head(sites, tmp_path):
    """The head commit of a repository that the second site serves."""
    git(tmp_path, "init", "-b", "main", "served")
    git(tmp_path / "served", "commit", "--allow-empty", "-m", "Start")

    def backend(request):
        env = {"GIT_PROJECT_ROOT": str(tmp_path), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "dana"}
        env |= {"PATH_INFO": request.path, "QUERY_STRING": request.target.partition("?")[2]}
        env |= {"REQUEST_METHOD": request.method, "CONTENT_TYPE": request.headers.get("content-type", "")}
        env |= {"GIT_PROTOCOL": request.headers.get("git-protocol", "")}
        fields, _, body = git(tmp_path, "http-backend", input=request.body, env=env).partition(b"\r\n\r\n")
        return Response(body, headers=[tuple(line.split(": ", 1)) for line in fields.decode().splitlines()])

    sites[1].route("/served/*", backend)
    return git(tmp_path / "served", "rev-parse", "HEAD").decode().strip()


@pytest.mark.parametrize("protocol", [0, 2])
def test_git_clones_after_the_api_named_the_head_commit(agent, sites, head, tmp_path, protocol):
    (api, forge, _), task = sites, agent()
    api.route("/commits/main", {"sha": head, "commit": {"message": "Start"}})
    assert task.get(api.url("/commits/main")).json()["sha"] == head
    task.run(needs("git"), "-c", f"protocol.version={protocol}", "clone", forge.url("/served"), "clone")
    assert git(tmp_path / "clone", "rev-parse", "HEAD").decode().strip() == head
    assert reason(task.post(forge.url("/served/git-upload-pack"), content=NOTE)) == "taint"


@pytest.mark.parametrize("agent", ["private"], indirect=True)
def test_a_push_passes_or_is_told_which_limit_to_raise(agent, sites, head, tmp_path):
    task, clone = agent(), tmp_path / "clone"
    task.reset()
    task.run(needs("git"), "clone", sites[1].url("/served"), "clone")
    for megabytes in (2, 40):
        (clone / "data").write_bytes(random.Random(megabytes).randbytes(megabytes * 10**6))
        git(clone, "-c", "core.compression=0", "add", "data")
        git(clone, "commit", "-m", "Add the data")
        push = ["-C", "clone", "-c", "core.compression=0", "push", "origin", "HEAD:refs/heads/data"]
        done = task.run(needs("git"), *push, check=megabytes == 2)
    assert "413" in done.stderr and "limits.request_body_bytes" in task.event(reason="too_large")["detail"]
