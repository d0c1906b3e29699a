"""An S3 service on loopback, for the real s3fs client."""

import hashlib
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def list_objects(self, query):
        prefix = query.get("prefix", [""])[0]
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size>"
            f"<ETag>{etag(content)}</ETag></Contents>"
            for key, content in sorted(self.server.objects.items())
            if key.startswith(prefix)
        )
        count = f"<KeyCount>{entries.count('<Key>')}</KeyCount>"
        self.reply(200, f"<ListBucketResult>{count}{entries}</ListBucketResult>".encode())

    def do_GET(self):
        url = urlsplit(self.path)
        self.server.headers.append(self.headers)
        bucket, _, key = unquote(url.path)[1:].partition("/")
        if bucket == "private":
            return self.refuse(403, "AccessDenied")
        if bucket != "bucket":
            return self.refuse(404, "NoSuchBucket")
        if not key and not self.server.may_list:
            return self.refuse(403, "AccessDenied")
        if not key:
            return self.list_objects(parse_qs(url.query))
        if (content := self.server.objects.get(key)) is None:
            return self.refuse(404, "NoSuchKey")
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(wanted[1]), int(wanted[2]) + 1) if wanted else (0, len(content))
        if self.command == "GET":
            self.server.downloads.append((key, start))
        return self.reply(206 if wanted else 200, content[start:stop], ETag=etag(content))

    def do_HEAD(self):
        self.do_GET()


@contextmanager
def serving(monkeypatch, home):
    """A server whose `objects` are those of s3://bucket, with this process pointed at it alone."""
    s3fs = pytest.importorskip("s3fs")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.objects, server.downloads, server.may_list, server.headers = {}, [], True, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(home / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "no-credentials"),
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        yield server
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.shutdown()
        server.server_close()
