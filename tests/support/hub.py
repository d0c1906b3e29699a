"""A Hub on loopback, for the real huggingface_hub client.

    def test_something(hub):                      # The fixture points the client here.
        commit = hub.commit("org/corpus", {"data/a.jsonl": b"..."})
        hub.commit("org/model", {"tokenizer.json": b"..."}, repo_type="model")
        hub.fail("a.jsonl", drop_after=100)       # See Fault.
        ...
        assert hub.downloads() == ["data/a.jsonl"]

As on the real Hub, large files are redirected to another host, and listings come in pages.
"""

import base64
import hashlib
import json
import os
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

LARGE = 4096  # Bytes from which a file is kept in LFS.
_REPO = r"(?P<repo_id>[^/]+/[^/]+)"
_API = rf"/api/(?P<repo_type>dataset|model)s/{_REPO}"
_FILES = rf"/(?:(?P<repo_type>dataset)s/)?{_REPO}"


@dataclass
class Fault:
    """What goes wrong with the next `times` requests whose path holds `match`."""

    match: str
    method: str = "GET"
    times: int = 1
    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytes | None = None  # Sent in place of the true content.
    drop_after: int | None = None  # Bytes of content, after which the connection closes.
    stall_after: int | None = None  # The same, but it stays open, and `Hub.stalled` is set.
    ignore_range: bool = False
    delay: float = 0  # Seconds before the answer.


@dataclass
class Request:
    host: str  # "hub" or "storage".
    method: str
    path: str
    token: str | None
    range: str | None


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)  # Id to files, oldest first.
    refs: dict = field(default_factory=dict)
    private: bool = False
    gated: bool = False

    def files(self, revision="main"):
        return self.commits.get(self.refs.get(revision, revision))


class RefusalError(Exception):
    def __init__(self, status, code=None):
        self.status, self.headers = status, {"X-Error-Code": code} if code else {}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub:
    token = "hf_loopback"  # Opens private and gated repositories, and allows uploads.

    def __init__(self):
        self.repos = {}
        self.requests = []
        self.faults = []
        self.objects = {}
        self.page_size = 1000
        self.lost_answers = 0  # Commits that will land, and be answered with a 504.
        self.pages_elsewhere = False  # Whether a listing's later pages are on the other host.
        self.stalled, self.closing = threading.Event(), threading.Event()
        self.lock = threading.Lock()
        self._servers = [self._serve("hub"), self._serve("storage")]
        # Older clients tell the storage from the Hub by its host name alone.
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.storage_url = f"http://localhost:{self._servers[1].server_port}"

    def _serve(self, host):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.host = self, host
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        """Stop answering, as when the network is down."""
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def repo(self, repo_id, repo_type="dataset"):
        """The repository, made if absent; set its `private`, `gated` or `refs` at will."""
        return self.repos.setdefault((repo_type, repo_id), Repository())

    def commit(self, repo_id, files, repo_type="dataset", branch="main"):
        """Add files (bytes, text or a Path; None deletes) to a branch. Returns the commit."""
        repo = self.repo(repo_id, repo_type)
        tree = dict(repo.files(branch) or repo.files() or {})
        for path, content in files.items():
            if content is None:
                del tree[path]
                continue
            content = content.read_bytes() if isinstance(content, Path) else content
            tree[path] = content.encode() if isinstance(content, str) else content
            self.objects[sha256(tree[path])] = tree[path]
        commit = blob_id(f"{repo_id} {len(repo.commits)}".encode())
        repo.commits[commit], repo.refs[branch] = tree, commit
        return commit

    def squash(self, repo_id, branch="main"):
        """Replace the history by one new commit, as `super_squash_history` does."""
        repo = self.repo(repo_id)
        commit = blob_id(repo.refs[branch].encode())
        repo.commits, repo.refs = {commit: repo.files(branch)}, {branch: commit}
        return commit

    def fail(self, match, **fault):
        self.faults.append(Fault(match, **fault))

    def downloads(self):
        """The path in its repository of each file asked for with GET, in order."""
        return [
            request.path.split("/resolve/", 1)[1].split("/", 1)[1]
            for request in self.requests
            if (request.host, request.method) == ("hub", "GET") and "/resolve/" in request.path
        ]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        self.hub, url = self.server.hub, urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        self.logged_in = token == self.hub.token
        self.hub.requests.append(
            Request(self.server.host, self.command, unquote(url.path), token, self.headers["Range"])
        )
        with suppress(ConnectionError):
            try:
                self.route(url.path)
            except RefusalError as refusal:
                self.send(b"", refusal.status, refusal.headers)

    do_GET = do_HEAD = do_POST = do_PUT = answer  # noqa: N815

    def route(self, path):
        for pattern, action in ROUTES.items():
            if match := re.fullmatch(pattern, path):
                action(self, **{key: unquote(v or "") for key, v in match.groupdict().items()})
                return
        raise RefusalError(404)

    def fault(self):
        """The fault due for this request. One with a status is raised."""
        with self.hub.lock:
            for fault in self.hub.faults:
                if fault.times and fault.method == self.command and fault.match in self.path:
                    fault.times -= 1
                    break
            else:
                return Fault("")
        time.sleep(fault.delay)
        if fault.status:
            refusal = RefusalError(fault.status)
            refusal.headers = fault.headers
            raise refusal
        return fault

    def send(self, body, status=200, headers=None, cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut])

    def send_json(self, value, status=200, headers=None):
        self.send(self.fault().body or json.dumps(value).encode(), status, headers)

    def send_file(self, content, headers=None):
        fault, status, headers = self.fault(), 200, headers or {}
        content = content if fault.body is None else fault.body
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and not fault.ignore_range:
            first, last = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
            if first > last:
                raise RefusalError(416)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            content, status = content[first : last + 1], 206
        self.send(content, status, headers, fault.stall_after or fault.drop_after)
        if fault.stall_after:
            self.hub.stalled.set()
            self.hub.closing.wait()

    def find(self, repo_type, repo_id, revision="main", write=False):
        repo = self.hub.repos.get((repo_type or "model", repo_id))
        known = self.logged_in or self.server.host == "storage"
        if repo is None or ((repo.private or write) and not known):
            raise RefusalError(404 if self.logged_in else 401, "RepoNotFound")
        if repo.files(revision) is None:
            raise RefusalError(404, "RevisionNotFound")
        return repo, repo.refs.get(revision, revision), repo.files(revision)

    def revision(self, repo_type, repo_id, revision):
        repo, commit, _ = self.find(repo_type, repo_id, revision or "main")
        self.send_json({"id": repo_id, "sha": commit, "private": repo.private})

    def tree(self, repo_type, repo_id, revision, folder):
        repo, _, files = self.find(repo_type, repo_id, revision)
        prefix, entries = f"{folder}/" if folder else "", {}
        for path, content in sorted(files.items()):
            if not path.startswith(prefix):
                continue
            if (parent := path.rpartition("/")[0]) != folder:
                entries[parent] = {"type": "directory", "path": parent, "oid": "0" * 40, "size": 0}
            entry = {"type": "file", "path": path, "size": len(content), "oid": blob_id(content)}
            if len(content) >= LARGE:
                oid = "*" * 64 if repo.gated and not self.logged_in else sha256(content)
                lfs = {"oid": oid, "size": len(content), "pointerSize": 130}
                entry |= {"oid": blob_id(oid.encode()), "lfs": lfs}
            entries[path] = entry
        if folder and not entries:
            raise RefusalError(404, "EntryNotFound")
        start = int(self.query.get("cursor", [0])[0])
        stop, headers = start + self.hub.page_size, {}
        if stop < len(entries):
            host = self.hub.storage_url if self.hub.pages_elsewhere else self.hub.url
            headers["Link"] = f'<{host}{urlsplit(self.path).path}?cursor={stop}>; rel="next"'
        self.send_json(list(entries.values())[start:stop], headers=headers)

    def resolve(self, repo_type, repo_id, revision, path):
        repo, commit, files = self.find(repo_type, repo_id, revision)
        if repo.gated and not self.logged_in and path != "README.md":
            raise RefusalError(401, "GatedRepo")
        if path not in files:
            raise RefusalError(404, "EntryNotFound")
        content, headers = files[path], {"X-Repo-Commit": commit}
        if len(content) < LARGE:
            self.send_file(content, headers | {"ETag": f'"{blob_id(content)}"'})
            return
        if self.command == "HEAD":
            self.fault()
        oid, tail = sha256(content), self.path.split("/resolve/", 1)[1].split("/", 1)[1]
        headers |= {"X-Linked-Etag": f'"{oid}"', "X-Linked-Size": len(content)}
        self.send(b"", 302, headers | {"Location": f"{self.hub.storage_url}/lfs/{oid}/{tail}"})

    def stored(self, oid):
        if self.command != "PUT":
            self.send_file(self.hub.objects[oid])
            return
        self.fault()
        if sha256(self.content) != oid:
            raise RefusalError(400)
        self.hub.objects[oid] = self.content
        self.send(b"")

    def create(self):
        if not self.logged_in:
            raise RefusalError(401)
        asked = json.loads(self.content)
        repo_id = f"{asked['organization'] or 'me'}/{asked['name']}"
        exists = (asked["type"], repo_id) in self.hub.repos
        if not exists:
            self.hub.commit(repo_id, {".gitattributes": b"*.bin filter=lfs\n"}, asked["type"])
            self.hub.repo(repo_id, asked["type"]).private = asked.get("visibility") == "private"
        self.send_json(
            {"url": f"{self.hub.url}/{asked['type']}s/{repo_id}"}, 409 if exists else 200
        )

    def validate_card(self):
        self.send_json({})

    def preupload(self, repo_type, repo_id, revision):
        _, _, files = self.find(repo_type, repo_id, revision, write=True)
        answers = []
        for file in json.loads(self.content)["files"]:
            mode = "lfs" if file["size"] >= LARGE else "regular"
            answers.append({"path": file["path"], "uploadMode": mode, "shouldIgnore": False})
            if (held := files.get(file["path"])) is not None:
                answers[-1]["oid"] = sha256(held) if len(held) >= LARGE else blob_id(held)
        self.send_json({"files": answers})

    def batch(self, repo_type, repo_id):
        self.find(repo_type, repo_id, write=True)
        objects = json.loads(self.content)["objects"]
        for item in objects:
            if item["oid"] not in self.hub.objects:
                item["actions"] = {"upload": {"href": f"{self.hub.storage_url}/lfs/{item['oid']}"}}
        self.send_json({"objects": objects})

    def commit(self, repo_type, repo_id, revision):
        _, head, _ = self.find(repo_type, repo_id, revision, write=True)
        header, *lines = map(json.loads, self.content.splitlines())
        if header["value"].get("parentCommit", head) != head:
            raise RefusalError(412)
        self.fault()
        changes = {}
        for line in lines:
            value = line["value"]
            if line["key"] == "file":
                changes[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                changes[value["path"]] = self.hub.objects[value["oid"]]
            else:
                changes[value["path"]] = None
        commit = self.hub.commit(repo_id, changes, repo_type, revision)
        if self.hub.lost_answers:
            self.hub.lost_answers -= 1
            raise RefusalError(504)
        url = f"{self.hub.url}/{repo_type}s/{repo_id}/commit/{commit}"
        self.send(json.dumps({"commitOid": commit, "commitUrl": url}).encode())


ROUTES = {
    r"/lfs/(?P<oid>\w+)(?:/.*)?": Handler.stored,
    r"/api/repos/create": Handler.create,
    r"/api/validate-yaml": Handler.validate_card,
    rf"{_API}(?:/revision/(?P<revision>[^/]+))?": Handler.revision,
    rf"{_API}/tree/(?P<revision>[^/]+)(?:/(?P<folder>.+))?": Handler.tree,
    rf"{_API}/preupload/(?P<revision>[^/]+)": Handler.preupload,
    rf"{_API}/commit/(?P<revision>[^/]+)": Handler.commit,
    rf"{_FILES}\.git/info/lfs/objects/batch": Handler.batch,
    rf"{_FILES}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": Handler.resolve,
}


@contextmanager
def serving(home):
    """A Hub, with this process and its children pointed at it and at a cache under `home`."""
    from huggingface_hub import close_session, constants

    hub = Hub()
    settings = {
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if re.match("HF_|HUGGING_?FACE|TRANSFORMERS_|(HTTPS?|ALL)_PROXY", name, re.IGNORECASE):
                patch.delenv(name)
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        for name, value in settings.items():  # The library reads these once, when imported.
            patch.setenv(name, str(value))
            patch.setattr(constants, name, value)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", hub.url)
        close_session()
        try:
            yield hub
        finally:
            hub.close()
            close_session()


def go_offline(monkeypatch):
    """Set HF_HUB_OFFLINE, for this process and its children."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
