"""Real servers on loopback, and a proxy before them that misbehaves on request."""

import contextlib
import http.client
import http.server
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

KEY, SECRET = "made-up-key", "made-up-secret"


@contextlib.contextmanager
def rclone(protocol, folder):
    """Gives its port. Its S3 server checks signatures, and each folder is a bucket."""
    program = shutil.which("rclone", path=f"{sys.prefix}/rclone/bin:{os.environ['PATH']}")
    if program is None:
        pytest.skip("rclone is not installed")
    command = [program, "serve", protocol, folder, "--addr=127.0.0.1:0", "--config=/dev/null"]
    command += ["--dir-cache-time=0", *[f"--auth-key={KEY},{SECRET}"] * (protocol == "s3")]
    # A shell stands between, so that the server is nobody's child, as workers are counted.
    script = '"$@" 2>&1 & echo $!'
    shell = subprocess.Popen(
        ["sh", "-c", script, "sh", *command], stdout=subprocess.PIPE, text=True
    )
    pid = int(shell.stdout.readline())
    shell.wait()
    try:
        ports = (found[1] for line in shell.stdout if (found := re.search(r"0\.1:(\d+)", line)))
        if (port := next(ports, None)) is None:
            pytest.skip(f"this rclone cannot serve {protocol}")
        threading.Thread(target=shell.stdout.read, daemon=True).start()
        yield int(port)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, 9)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _answer(self, status, headers, body, sent=None):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])

    def _serve(self):
        proxy, name = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            earlier = sum(path == name for _, path, _ in proxy.seen)
            proxy.seen.append((self.command, name, dict(self.headers.items())))
        fault = proxy.fault(name, earlier, self)
        if isinstance(fault, int):  # with all that a real store may quote
            text = f"<Error><Code>Made</Code>{self.path} {self.headers}</Error>".encode()
            sent = 0 if self.command == "HEAD" else None
            return self._answer(fault, [("Content-Length", len(text))], text, sent)
        if fault == "stall":
            proxy.ended.wait()
        if fault in ("reset", "stall"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return None
        left_out = {"no range": "range", "no condition": "if-match"}.get(fault)
        headers = {key: value for key, value in self.headers.items() if key.lower() != left_out}
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", proxy.upstream)
        ) as upstream:
            upstream.request(self.command, self.path, body or None, headers)
            reply = upstream.getresponse()
            content = reply.read()
        headers = [pair for pair in reply.getheaders() if pair[0] != "Transfer-Encoding"]
        headers += [("Content-Length", len(content))] * (reply.getheader("Content-Length") is None)
        with proxy.lock:
            proxy.downloads += [name] * (self.command == "GET" and reply.status < 300)
        self.close_connection = fault == "short"
        sent = len(content) // 2 if fault == "short" else None
        return self._answer(reply.status, headers, content, sent)

    do_GET = do_HEAD = do_PROPFIND = _serve  # noqa: N815


class Proxy(http.server.ThreadingHTTPServer):
    """`fault(path, how often it was asked for before, the handler)` gives None, a status, "reset",
    "short", "stall", "no range" or "no condition"."""

    request_queue_size = 1024

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.lock, self.ended = threading.Lock(), threading.Event()
        self.seen, self.downloads = [], []
        self.fault = lambda *_: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up at any time."""

    def __exit__(self, *_):
        self.ended.set()
        self.shutdown()
        self.server_close()


class Bucket(Proxy):
    """A folder as s3://NAME."""

    def __init__(self, upstream, folder: Path):
        super().__init__(upstream)
        self.folder, self.s3 = folder, f"s3://{folder.name}"
        self.options = {"endpoint": self.url, "access_key_id": KEY, "secret_access_key": SECRET}
