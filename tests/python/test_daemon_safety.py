"""Who may connect, and what a faulty peer can do."""

import contextlib
import os
import pickle
import socket
import stat
import struct
import subprocess
import threading

import pytest
from daemons import (
    BATCH,
    BEGUN,
    CREDIT,
    EPOCH,
    HELLO,
    REFUSAL,
    TOKEN,
    WELCOME,
    dial,
    frame,
    frames,
    hello,
    words,
)
from support import eventually, flatten, run_script
from torch.utils import data

from headrace import _core

KEYS = list(range(20))


def make():
    return data.DataLoader(range(20), 4)


def test_the_socket_is_its_owners_and_is_never_taken_over(daemons):
    daemon = daemons.serve(make)
    daemon.urls()
    assert stat.S_IMODE((daemons.folder / "socket").stat().st_mode) == 0o600
    assert daemons.serve(make).wait() == 1
    assert flatten(daemons.connect()) == KEYS
    (daemons.folder / "notes").write_text("mine")
    assert daemons.serve(make, listen=f"ipc://{daemons.folder}/notes").wait() == 2
    assert (daemons.folder / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("url", "token", "flags", "text"),
    [
        ("tcp://0.0.0.0:0", "", ["--without-tls"], "needs a token"),
        ("tls+tcp://[::]:0", "", [], "needs a token"),
        ("tcp://*:0", TOKEN, [], "unencrypted"),
        ("tls+tcp://0.0.0.0:0", TOKEN, [], "needs a TLS certificate"),
        ("tcp://127.0.0.1:0", "hunter2", [], "16 to 255"),
        (f"tcp://{TOKEN}@127.0.0.1:0", "", [], "goes in HEADRACE_TOKEN"),
    ],
)
def test_an_unsafe_daemon_does_not_start(daemons, monkeypatch, url, token, flags, text):
    monkeypatch.setenv("HEADRACE_TOKEN", token)
    daemon = daemons.serve(make, *flags, listen=url)
    assert daemon.wait() == 2
    assert text in daemon.log.read_text()
    assert (token or TOKEN) not in daemon.log.read_text()


def test_tcp_takes_only_the_right_token(daemons, monkeypatch):
    file = daemons.folder / "token"
    file.write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    daemon = daemons.serve(make, "--token-file", file, listen="tcp://127.0.0.1:0")
    for token, text in ((None, "needs a token"), (TOKEN + "!", "wrong"), (TOKEN[:-1], "wrong")):
        with pytest.raises(PermissionError, match=text):
            daemons.connect(daemon.url, token=token)
    with pytest.raises(PermissionError):
        daemon.status()
    assert flatten(daemons.connect(daemon.url, token_file=file)) == KEYS
    monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)
    assert flatten(daemons.connect(daemon.url)) == KEYS
    assert TOKEN[:-1] not in daemon.log.read_text() + str(daemon.status())


def test_tls_needs_a_trusted_certificate_for_the_right_name(daemons, tmp_path, monkeypatch):
    for name in ("own", "other"):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            "-subj /CN=localhost "
            f"-addext subjectAltName=DNS:localhost -keyout {name}.key -out {name}"
        )
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("HEADRACE_TOKEN", TOKEN)
    files = "--tls-cert", tmp_path / "own", "--tls-key", tmp_path / "own.key"
    daemon = daemons.serve(make, *files, listen="tls+tcp://127.0.0.1:0")
    # In another process: this one forks daemons, which it could not once it had used nng.
    script = """
import os, sys, pytest, headrace
os.chdir(os.path.dirname(__file__))
url = sys.argv[1].replace("127.0.0.1", "localhost")
for wrong, file in ((url, "other"), (url, None), (sys.argv[1], "own")):
    with pytest.raises(PermissionError, match="certificate"):
        headrace.connect(wrong, ca_file=file)
with pytest.raises(ConnectionError):
    headrace.connect(url.removeprefix("tls+"), timeout=0.3)
job = headrace.connect(url, ca_file="own")
assert [key for _ in range(2) for batch in job for key in batch] == [*range(20)] * 2
"""
    run_script(tmp_path, script, daemon.url)
    assert daemon.stop() == 0


def test_a_malformed_message_costs_only_its_senders_connection(daemons):
    daemon = daemons.serve(make, "--listen", "tcp://127.0.0.1:0", "--max-jobs", 2)
    batches = iter(daemons.connect())
    keys = next(batches).tolist()
    epoch = words(EPOCH, 1, 0, 0, 0)
    for message, text in (
        (b"GET / HTTP/1.1\r\n\r\n", "does not speak"),
        (pickle.dumps(list(range(20))), "does not speak"),
        (frame(HELLO, version=2), "version 2"),
        (frame(HELLO, size=2**63), "size is out of range"),
        (frame(77), "type is unknown"),
        (epoch, "starts with a greeting"),
        (hello(rank=1), "out of range"),
        (hello(batch_size=2**40), "out of range"),
        (hello(name=b"x" * 64), "has no end"),
        (hello(dataset=b"../os:system"), "no dataset"),
        (hello() * 2, "out of place"),
        (hello() + epoch * 2, "cannot come next"),
        (hello() + words(EPOCH, 1, 0, 0, 0, 0, 0), "wrong size"),
        (hello() + words(CREDIT, 2**60, 0, 0, 0), "impossible"),
        (hello() + epoch + words(CREDIT, 9, 9, 0, 0), "impossible"),
    ):
        for url in daemon.urls(2):
            eventually(lambda: len(daemon.status()["jobs"]) == 1)
            with dial(url) as connection:
                connection.sendall(message)
                reason = next(body for kind, body in frames(connection) if kind == REFUSAL)
            assert text in reason[8:].decode()
    assert keys + flatten(batches) == KEYS


def test_idle_connections_keep_no_job_out_but_the_limit_does(daemons):
    daemon = daemons.serve(make, "--max-jobs", 1, listen="tcp://127.0.0.1:0")
    at_rest = daemon.process.num_fds()
    with contextlib.ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(dial(daemon.url)).sendall(b"HD")
        assert flatten(daemons.connect(daemon.url)) == KEYS
        eventually(lambda: daemon.process.num_fds() < at_rest + 100, 5)
        with pytest.raises(ConnectionError, match="limit of 1 jobs"):
            daemons.connect(daemon.url, timeout=0.3)
        assert daemon.stop() == 0


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("fault", ["pickle", "repeat", None])
def test_a_job_takes_no_pickle_and_no_sample_twice(daemons, tmp_path, fault):
    """The daemon here is made from docs/protocol.md."""
    record = _core.encode(Trap(tmp_path / "sprung") if fault == "pickle" else [7], True, False)

    def batch(item):
        head = struct.pack("<8Q", 0, 1, 0, 1, 1, 1, len(record), 0)
        return frame(BATCH, head + struct.pack("<4Q", item, item, 0, len(record)) + record)

    def pretend(server):
        with server.accept()[0] as connection:
            received = frames(connection)
            next(received)
            connection.sendall(words(WELCOME, 5, 2, 1, *[0] * 7))
            next(kind for kind, _ in received if kind == EPOCH)
            connection.sendall(words(BEGUN, 1, 2, 2, 1) + batch(0) + batch(fault != "repeat"))
            list(received)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=pretend, args=(server,))
        thread.start()
        job = daemons.connect(f"tcp://127.0.0.1:{server.getsockname()[1]}")
        with (
            pytest.raises(ConnectionError, match="malformed") if fault else contextlib.nullcontext()
        ):
            assert list(job) == [[7], [7]]
        job.close()
        thread.join()
    assert not (tmp_path / "sprung").exists()
