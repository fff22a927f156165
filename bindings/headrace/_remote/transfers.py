"""The helper process. It makes each try that it is told to, and decides nothing.

obstore's threads and TLS state do not survive a fork, so it runs only here, and this process is
never forked. Orders come as pickles on standard input, and the process ends with that. Replies go
to a socket, as loader/private.h describes them.
"""

import asyncio
import functools
import os
import pickle
import resource
import socket
import time
from collections.abc import Sequence
from typing import Any

from headrace import _core
from headrace._core import WHOLE_FILE, Answer, PartKind
from headrace._remote import stores, urls
from headrace._remote.disk_cache import DiskCache, Entry
from headrace._remote.helper import LENGTH, Order
from headrace._remote.requests import NO_VERSION, Part, Request

_CACHES = functools.cache(DiskCache)
_STARTED = time.time()
_NOTHING = Part(PartKind.NONE)


class _Item:
    """One request of an order."""

    def __init__(self, request: Request | None) -> None:
        self.request, self.part = request, None if request else _NOTHING
        self.answer, self.downloaded, self.needed = Answer.LOCAL, 0, 0
        self._cache: DiskCache | None = None
        self._entry: Entry | None = None
        is_sure = request and not request.version.startswith(NO_VERSION)
        if request and is_sure and request.storage.cache and request.action == "get":
            self._look_in_cache(request, _CACHES(request.storage.cache, request.storage.cache_size))

    def _look_in_cache(self, request: Request, cache: DiskCache) -> None:
        try:
            site = stores.site_of(request)
        except stores.FetchError:  # the fetch will say so
            return
        span = "" if request.size == WHOLE_FILE else f"{request.offset} {request.size}"
        self._path = cache.path_of(f"{site} {span} {request.version} {request.url}")
        self._since = request.storage.trusted_since or time.time()
        self._cache, self._entry = cache, cache.find(self._path)
        if self._entry and (self._entry.confirmed >= self._since or request.version):
            self._take_entry(cache, self._entry)

    def _take_entry(self, cache: DiskCache, entry: Entry) -> None:
        if entry.confirmed < self._since:
            cache.confirm(entry.path)
        self.part = Part(PartKind.FILE, os.fsencode(entry.path) + b"\0")

    async def fetch(self, order: Order) -> None:
        request, cache, entry, tries = self.request, self._cache, self._entry, order.tries
        if self.part or not request:
            return
        self.answer = Answer.CANCELLED
        try:
            version, content = await stores.fetch(
                request, tries, entry.version if entry else "", order.allowance
            )
        except stores.TooLargeError as error:
            self.answer, self.part, self.needed = Answer.TOO_LARGE, _NOTHING, error.size
            return
        except stores.FetchError as error:
            again = f", in {tries + 1} tries" * bool(tries)
            text = f"{urls.shown(request.url)} cannot be read{again}: {error.cause}"
            self.answer, self.part = error.answer, Part.of_error(error.kind, text)
            return
        self.answer = Answer.FETCHED
        if cache and entry and content is None:
            self._take_entry(cache, entry)
            return
        self.part, self.downloaded = Part(PartKind.BYTES, content), len(content)
        if cache:
            cache.keep(self._path, version, content, request.storage.trusted_since or _STARTED)


def _answer(items: Sequence[_Item]) -> Answer:
    answers = {item.answer for item in items}
    ranked = Answer.OVERLOADED, Answer.FAULT, Answer.TOO_LARGE, Answer.REFUSED, Answer.FETCHED
    return next((answer for answer in ranked if answer in answers), Answer.LOCAL)


class _Server:
    def __init__(self, replies: socket.socket) -> None:
        self._replies = replies.makefile("wb", 1 << 16)
        self._received = bytearray()
        self._running: dict[int, asyncio.Future[Any]] = {}

    def _reply(self, slot: int, items: list[_Item]) -> None:
        is_whole = all(item.part for item in items)
        pieces = [
            piece
            for item in items
            if is_whole and item.part
            for piece in item.part.pieces(item.request)
        ]
        reply = _core.FetchReply(
            slot,
            _answer(items) if is_whole else Answer.CANCELLED,
            sum(item.answer is not Answer.LOCAL for item in items),
            sum(item.downloaded for item in items),
            sum(item.needed for item in items),
            sum(map(len, pieces)),
        )
        self._replies.writelines([_core.pack(reply), *pieces])

    def _finish(self, slot: int, items: list[_Item], task: asyncio.Future[Any]) -> None:
        del self._running[slot]
        if not task.cancelled():
            task.result()
        self._reply(slot, items)
        self._replies.flush()

    async def _fetch(self, items: list[_Item], order: Order) -> None:
        if len(items) == 1:
            await items[0].fetch(order)
        else:
            await asyncio.gather(*(item.fetch(order) for item in items))

    def _obey(self, order: Order) -> None:
        slot, requests = order.slot, order.requests
        if requests is None:
            if slot in self._running:  # or its reply is on its way
                self._running[slot].cancel()
            return
        items = list(map(_Item, requests))
        if all(item.part for item in items):
            self._reply(slot, items)
            return
        task = self._running[slot] = asyncio.ensure_future(self._fetch(items, order))
        task.add_done_callback(functools.partial(self._finish, slot, items))

    def read(self) -> None:
        if not (more := os.read(0, 1 << 16)):
            os._exit(0)
        received = self._received
        received += more
        while len(received) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(received)[0]
            if len(received) < end:
                break
            for order in pickle.loads(received[LENGTH.size : end]):
                self._obey(order)
            del received[:end]
        self._replies.flush()


def _give_up(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An order would go unanswered, so the other end must see this one close."""
    if not isinstance(context.get("exception"), ConnectionError):  # it has closed first
        loop.default_exception_handler(context)
    os._exit(1)


def serve(descriptor: int) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each request
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_exception_handler(_give_up)
    replies = socket.socket(fileno=descriptor)
    replies.setblocking(True)
    loop.add_reader(0, _Server(replies).read)
    loop.run_forever()
