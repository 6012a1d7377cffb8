"""A loopback server that speaks the part of the Hugging Face hub's protocol that downloads use."""

import hashlib
import io
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet

MAIN = "a" * 40
_API = re.compile(r"/api/(?:datasets|models)/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
_INFO = re.compile(r"/api/models/([^/]+/[^/]+)")
_FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def parquet(rows, **options):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content, **options)
    return content.getvalue()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # (repository, commit) to {path: content}
        self.branches = {"main": MAIN, "refs/convert/parquet": MAIN}
        self.downloads = []
        self.gated = set()  # Anyone may see these repositories, but not their files.
        self.cut_short = set()  # The connection closes halfway through these files.

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def serve():
    hub = Hub()
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield hub
    finally:
        hub.stop()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        if api := _API.fullmatch(path):
            repository, verb, revision = api.groups()
        elif info := _INFO.fullmatch(path):
            repository, verb, revision = info[1], "revision", "main"
        elif file := _FILE.fullmatch(path):
            (repository, revision, name), verb = file.groups(), "resolve"
        else:
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        commit = self.server.branches.get(unquote(revision), revision)
        files = self.server.commits.get((repository, commit))
        if files is None:
            known = any(name == repository for name, _ in self.server.commits)
            code = "RevisionNotFound" if known else "RepoNotFound"
            return self._send(404, b"", {"X-Error-Code": code})
        if verb == "revision":
            return self._send(200, json.dumps({"id": repository, "sha": commit}).encode())
        if verb == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(content), "oid": _oid(content)}
                for name, content in files.items()
            ]
            return self._send(200, json.dumps(tree).encode())
        if repository in self.server.gated:
            return self._send(401, b"", {"X-Error-Code": "GatedRepo"})
        if (content := files.get(unquote(name))) is None:
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            self.server.downloads.append(unquote(name))
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_oid(content)}"'}
        if unquote(name) in self.server.cut_short:
            headers["Content-Length"] = len(content)
            # A client tries again for as long as some bytes arrive.
            content = b"" if "Range" in self.headers else content[: len(content) // 2]
        return self._send(200, content, headers)

    do_HEAD = do_GET  # noqa: N815

    def _send(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _oid(content):
    return hashlib.sha1(content).hexdigest()
