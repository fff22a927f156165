"""Reads a list of paths and labels, of either format."""

import re

from headrace._formats import records, tables
from headrace._formats.catalog import Catalog
from headrace._formats.labels import Labels
from headrace._formats.listing import Listing
from headrace._formats.text import open_text

# Also after comments or a Markdown fence, so that the error names those.
_JSON = re.compile(r'\ufeff?(\s*(//|#|```).*\n)*\s*((\[\s*)?\{\s*["}]|\[\s*["[])')


def read(listing: Listing, encoding: str | None = None) -> tuple[Catalog, Labels]:
    with open_text(
        listing.file, listing.access, encoding, "save it as UTF-8 or pass encoding="
    ) as file:
        is_json = _JSON.match(file.read(1 << 16))
        file.seek(0)
        (records.read if is_json else tables.read)(listing, file)
    return listing.finish()
