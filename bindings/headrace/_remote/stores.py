"""One try at a request, through obstore. Only the helper process imports this."""

from __future__ import annotations

import base64
import functools
import json
import os
import pickle
import re
import time
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import obstore
from obstore import exceptions, store

from headrace._core import WHOLE_FILE, Answer
from headrace._remote import urls
from headrace._remote.requests import CHANGED, NO_VERSION, Request

_CLIENT = {"allow_http": True, "connect_timeout": "10s", "read_timeout": "30s", "timeout": "1h"}
_BUCKETS = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}
_AWS_IDENTITIES = ("access_key_id", "skip_signature", "web_identity_token_file")
_NAMES_AT_ONCE = 1000
_SECONDS_BETWEEN_RENEWALS = 1
_DENIED = (400, 401, 403)  # S3 answers an expired token with the first
# What obstore says may quote a signature, a key or a reply's body, so only these are passed on.
_STATUS = re.compile(r"(?:status code:|status:) (\d{3})")
_CODE = re.compile(r"<Code>(\w{1,60})</Code>")
_CAUSES = {
    r"MissingContentLength|Content-Length Header": (Answer.REFUSED, "the server gives no length"),
    r"[Cc]ertificate": (Answer.REFUSED, "the server's certificate is not trusted"),
    r"[Cc]redential|token": (Answer.REFUSED, "no credentials were found, or they were refused"),
    r"TimedOut|timed out|Timeout": (Answer.FAULT, "it timed out"),
    r"dns error": (Answer.FAULT, "the host's name is not known"),
    r"ConnectionRefused|refused": (Answer.FAULT, "the connection was refused"),
    r"ConnectionReset|reset": (Answer.FAULT, "the connection was reset"),
    r"Incomplete|UnexpectedEof|Body": (Answer.FAULT, "the reply was cut short"),
}


class FetchError(Exception):
    def __init__(self, answer: Answer, cause: str, kind: type[Exception] = OSError) -> None:
        self.answer, self.cause, self.kind = answer, cause, kind


class TooLargeError(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


class Fetched(NamedTuple):
    version: str
    content: Any  # None if it is still the version that the caller has


def _from_profile(settings: dict[str, Any]) -> Any:
    """obstore reads AWS's variables and asks its services, but does not read its files."""
    given = {name.lower().removeprefix("aws_") for name in (*settings, *os.environ)}
    files = (("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config"))
    paths = [os.path.expanduser(os.environ.get(name, f"~/.aws/{file}")) for name, file in files]
    if "profile" not in settings and (
        given.intersection(_AWS_IDENTITIES) or not any(map(os.path.exists, paths))
    ):
        return None
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider

    return Boto3CredentialProvider(boto3.Session(profile_name=settings.pop("profile", None)))


@functools.lru_cache(256)
def _connect(base: str, pickled: bytes, retries: int, span: str = "") -> Any:
    settings = pickle.loads(pickled) if pickled else {}
    client = _CLIENT | settings.pop("client_options", {})
    if span:
        client["default_headers"] = {**client.get("default_headers", {}), "Range": span}
    shared: Any = {"client_options": client, "retry_config": {"max_retries": retries}}
    if urls.is_web(base):
        parts = urlsplit(base)
        login, _, host = parts.netloc.rpartition("@")
        if login:
            basic = {"Authorization": f"Basic {base64.b64encode(unquote(login).encode()).decode()}"}
            client["default_headers"] = basic | client.get("default_headers", {})
        return store.HTTPStore(parts._replace(netloc=host).geturl(), **shared)
    scheme, _, bucket = base.partition("://")
    provider = settings.pop("credential_provider", None)
    provider = provider or (_from_profile(settings) if scheme == "s3" else None)
    return _BUCKETS[scheme](bucket, credential_provider=provider, **shared, **settings)


def _open(request: Request, retries: int = 0, span: str = "") -> tuple[Any, str]:
    """Its store, and its path there."""
    scheme, _, rest = request.url.partition("://")
    host, _, path = rest.partition("/")
    base = f"{scheme}://{host}"
    if urls.is_web(request.url):
        # obstore would write some paths in its own way, and the server may mind.
        name = unquote(path)
        is_usual = quote(name, urls.PLAIN_IN_PATHS) == path and "//" not in rest
        base, path = (base, name) if is_usual else (request.url, "")
    try:
        connect = _connect.__wrapped__ if span else _connect
        return connect(base, request.storage.settings, retries, span), path
    except Exception as error:
        unknown = re.search(r"(?:[Cc]onfiguration|Invalid) key: '?(\w{1,60})", str(error))
        cause = f"there is no option {unknown[1]}" if unknown else type(error).__name__
        problem = f"its storage_options or credentials are at fault ({cause})"
        raise FetchError(Answer.REFUSED, problem, ValueError) from None


def site_of(request: Request) -> str:
    """What tells two stores apart whose objects have the same URLs."""
    return _site(_open(request)[0]) if not urls.is_web(request.url) else ""


_sites: dict[int, tuple[Any, str]] = {}


def _site(opened: Any) -> str:
    if id(opened) not in _sites:
        names = ("endpoint", "endpoint_url_s3", "aws_endpoint_url_s3", "account_name", "base_url")
        _sites[id(opened)] = opened, repr([opened.config.get(name) for name in names])
    return _sites[id(opened)][1]


def _version(meta: Any) -> str:
    date = round(meta["last_modified"].timestamp()) or NO_VERSION
    return str(meta["e_tag"] or f"{date}/{meta['size']}")


def _is_strong(version: str) -> bool:
    return version.startswith('"')


_without_206: set[tuple[str, bytes]] = set()


async def _ask(request: Request, options: Any) -> Any:
    """rclone's S3 server sends a range with the status of a whole, which obstore refuses. Such a
    server is asked in a header that obstore does not look at, and so on a connection of its own."""
    store_key = request.url.rpartition("/")[0], request.storage.settings
    if request.size == WHOLE_FILE:
        return await obstore.get_async(*_open(request), options=options)
    start, end = request.offset, request.offset + request.size
    if store_key not in _without_206:
        try:
            return await obstore.get_async(
                *_open(request), options=options | {"range": (start, end)}
            )
        except Exception as error:
            if not re.search("NotPartial|RangeNotSupported", str(error)):
                raise
    result = await obstore.get_async(
        *_open(request, span=f"bytes={start}-{end - 1}"), options=options
    )
    if result.range != (0, request.size):
        raise FetchError(Answer.REFUSED, "the server ignores byte ranges")
    _without_206.add(store_key)
    return result


async def _get(request: Request, known: str, allowance: float) -> Fetched:
    options: Any = {"if_none_match": known} if known.endswith('"') else {}
    if _is_strong(request.version):
        options["if_match"] = request.version
    try:
        result = await _ask(request, options)
    except exceptions.NotModifiedError:
        return Fetched(known, None)
    version, (start, end) = _version(result.meta), result.range
    if request.version not in ("", version):
        raise FetchError(Answer.REFUSED, f"it {CHANGED}", ValueError)
    if end - start > request.most:
        problem = f"it is larger than the limit of {request.most >> 30} GiB"
        raise FetchError(Answer.REFUSED, problem, ValueError)
    if end - start > allowance:
        raise TooLargeError(end - start)
    content = memoryview(await result.bytes_async())
    if len(content) != (end - start if request.size == WHOLE_FILE else request.size):
        raise FetchError(Answer.FAULT, "the reply was cut short")
    return Fetched(version, content)


async def _list(request: Request) -> list[str]:
    # A listing has many pages, so each is tried again by itself.
    opened, path = _open(request, retries=10)
    start = len(path.rstrip("/")) + bool(path.rstrip("/"))
    names: list[str] = []
    async for page in obstore.list(opened, path or None, chunk_size=_NAMES_AT_ONCE):
        names += (entry["path"][start:] for entry in page)
    return names


async def _act(request: Request, known: str, allowance: float) -> Fetched:
    if request.action == "get":
        return (
            await _get(request, known, allowance) if request.size else Fetched(request.version, b"")
        )
    if request.action == "list":
        return Fetched("", json.dumps(await _list(request)).encode())
    opened, path = _open(request)
    if "?" in request.url and urls.is_web(request.url):  # its signature is only for GET
        meta = (await obstore.get_async(opened, path, options={"range": (0, 1)})).meta
    else:
        meta = await obstore.head_async(opened, path)
    return Fetched("", json.dumps([_version(meta), meta["size"]]).encode())


_renewed_at = 0.0


def _renew_credentials() -> None:
    global _renewed_at
    if time.monotonic() > _renewed_at + _SECONDS_BETWEEN_RENEWALS:
        _renewed_at = time.monotonic()
        _connect.cache_clear()
        _sites.clear()


def _explain(error: Exception, request: Request, tries: int) -> FetchError:
    text = re.sub(r"\w+://\S+", "", str(error))
    status = int(found[1]) if (found := _STATUS.search(text)) else 0
    cause = f"HTTP {status}" + "".join(f" ({code})" for code in _CODE.findall(text)[:1])
    if isinstance(error, exceptions.PreconditionError) or (status == 416 and request.version):
        return FetchError(Answer.REFUSED, f"it {CHANGED}", ValueError)
    if status == 404:
        return FetchError(Answer.REFUSED, f"it does not exist: {cause}", FileNotFoundError)
    if status in _DENIED:
        _renew_credentials()
        answer = Answer.FAULT if tries < 2 else Answer.REFUSED
        return FetchError(answer, f"access is denied: {cause}", PermissionError)
    if status in (429, 503):
        return FetchError(Answer.OVERLOADED, cause)
    if status in (405, 501) and request.action == "list":
        return FetchError(Answer.REFUSED, f"the server does not list folders: {cause}")
    if status:
        return FetchError(Answer.FAULT if status >= 500 or status == 408 else Answer.REFUSED, cause)
    if isinstance(error, exceptions.InvalidPathError | ValueError):
        return FetchError(Answer.REFUSED, "its name has an empty part, . or .., or a control code")
    text = text.replace(request.url.rpartition("/")[2], "")  # its name may hold any word
    known = (pair for pattern, pair in _CAUSES.items() if re.search(pattern, text))
    return FetchError(*next(known, (Answer.FAULT, f"the request failed ({type(error).__name__})")))


async def fetch(request: Request, tries: int, known: str, allowance: float) -> Fetched:
    """`known` is a version that the caller has. It raises only this module's errors."""
    try:
        return await _act(request, known, allowance)
    except (FetchError, TooLargeError):
        raise
    except Exception as error:
        raise _explain(error, request, tries) from None
