"""A web server that answers as slowly as object storage does. It runs as a program, with a folder
and a seed, and prints its port. The path /counts gives its requests and downloads so far."""

import asyncio
import functools
import json
import random
import re
import sys
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

LATENCY, SLOW_LATENCY, SLOW_SHARE = 0.03, 0.8, 0.02

_counts = {"requests": 0, "downloads": 0}


@functools.cache
def _content(path: Path) -> memoryview:
    return memoryview(path.read_bytes())


class _Connection(asyncio.Protocol):
    def __init__(self, folder: Path, draw: random.Random) -> None:
        self._folder, self._draw, self._received = folder, draw, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        head, end, self._received = (self._received + data).partition(b"\r\n\r\n")
        if not end:
            self._received = head
        elif head.startswith(b"GET /counts "):
            self._send("200 OK", json.dumps(_counts).encode())
        else:
            _counts["requests"] += 1
            delay = SLOW_LATENCY if self._draw.random() < SLOW_SHARE else LATENCY
            asyncio.get_running_loop().call_later(delay, self._answer, head.decode())

    def _send(self, status: str, body: Any, more: str = "", is_sent: bool = True) -> None:
        head = f'HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nETag: "1"\r\n{more}\r\n'
        self._transport.write(head.encode() + (body if is_sent else b""))

    def _answer(self, head: str) -> None:
        if self._transport.is_closing():  # the client has given it up
            return None
        method, path = head.split()[:2]
        try:
            content = _content(self._folder / Path(unquote(path)).name)
        except OSError:
            return self._send("404 Not Found", b"")
        if "if-none-match" in head.lower():
            return self._send("304 Not Modified", b"")
        _counts["downloads"] += method == "GET"
        if not (span := re.search(r"bytes=(\d+)-(\d*)", head)):
            return self._send("200 OK", content, is_sent=method == "GET")
        start, end = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
        more = f"Content-Range: bytes {start}-{end - 1}/{len(content)}\r\n"
        return self._send("206 Partial Content", content[start:end], more)


async def _serve(folder: Path, draw: random.Random) -> None:
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(folder, draw), "127.0.0.1", 0, backlog=2048
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends with its parent


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1]), random.Random(int(sys.argv[2]))))
