"""The forms of URL that stand for remote objects."""

import re
from typing import Any
from urllib.parse import quote, urlsplit

_URL = re.compile(r"(s3|gs|az|https?)://")
# What a path may hold as it is. Some servers take a plus sign for a space.
PLAIN_IN_PATHS = "/!$&'()*,;=:@"


def is_url(path: Any) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def shown(url: str) -> str:
    """A URL may hold a password before its host, or a signature in its query. A bucket's key may
    have a question mark of its own."""
    if not is_url(url):
        return url
    query = r"[?#].*" if is_web(url) else r"\?.*(sig|Signature)=.*"
    return re.sub(rf"(?<=://)[^/]*@|{query}", "", url, flags=re.DOTALL)


def store_of(url: str) -> str:
    """What one set of credentials is for."""
    scheme, _, rest = shown(url).partition("://")
    return f"{scheme}://{rest.partition('/')[0]}" if is_web(url) else scheme


def folder_of(url: str) -> str:
    return (re.sub(r"[?#].*", "", url) if is_web(url) else url).rpartition("/")[0]


def as_folder(url: str) -> str:
    if is_web(url) and urlsplit(url).query:
        raise ValueError(f"{shown(url)} has a query, so it can name only one file")
    return url.removesuffix("/") + "/"


def below(folder: str, name: str) -> str:
    """A file's name as it follows the folder's URL. A bucket's keys are written as they are."""
    return quote(name, PLAIN_IN_PATHS, errors="surrogateescape") if is_web(folder) else name
