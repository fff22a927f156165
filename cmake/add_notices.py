"""Adds to a repaired wheel the notices of the libraries that auditwheel has copied into it.

usage: add_notices.py WHEEL FOLDER. They are the system's own, so this needs dpkg."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PREFACE = """\
This wheel holds copies of the libraries below, as Debian or one of its derivatives has built them,
in the folder headrace.libs. Only their names and search paths are changed. They are linked
dynamically, so you may put other builds in their place. `apt-get source NAME=VERSION` on that
system gives the source of each, and https://snapshot.debian.org keeps all of Debian's versions.
"""


def run(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def notice(library: Path) -> str:
    original = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    package = run("dpkg-query", "--search", f"*/{original}").partition(":")[0]
    form = "${source:Package}=${source:Version}\n"
    source = run("dpkg-query", "--show", "--showformat", form, package).splitlines()[0]
    terms = Path("/usr/share/doc", package, "copyright").read_text(errors="replace")
    return f"{original}, from {source}\n\n{terms}"


def main(wheel: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, wheel)
        (root,) = Path(scratch).iterdir()
        parts = [PREFACE, *map(notice, sorted(root.glob("headrace.libs/*")))]
        cited = sorted(set(re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", "".join(parts))))
        parts += [f"{path}\n\n{Path(path).read_text()}" for path in cited if Path(path).exists()]
        (licences,) = root.glob("*.dist-info/licenses")
        (licences / "NOTICES").write_text(f"\n{'=' * 80}\n".join(parts))
        run(sys.executable, "-m", "wheel", "pack", "--dest-dir", folder, root)


if __name__ == "__main__":
    main(*sys.argv[1:])
