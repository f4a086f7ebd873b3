"""Folder on each kind of store: what it does, how many requests it takes, and how it rides out faults."""

import errno
import hashlib
import os
import ssl
import uuid
from types import SimpleNamespace

import aiohttp
import botocore.exceptions
import pytest
import tenacity
from gcsfs.retry import HttpError
from s3fs.errors import translate_boto_error

from corpusppl.schemas.errors import RunError
from corpusppl.transforms.store import retries
from corpusppl.transforms.store.storage import Folder, MissingFileError
from tests.support import stores

CONTENT = bytes(range(100))


@pytest.fixture(params=["local", "memory", "s3", "gcs"])
def root(request, tmp_path):
    plain = {"local": f"file://{tmp_path}/store", "memory": f"memory://{uuid.uuid4().hex}"}
    return plain.get(request.param) or request.getfixturevalue(request.param)


def test_files_are_written_read_copied_moved_and_removed(root, tmp_path):
    old, new, disk = Folder(f"{root}/old [1]"), Folder(f"{root}/new"), Folder(f"file://{tmp_path}/disk")
    for name in ("t/a", "t/b", "t/deep/c"):
        old.write(name, CONTENT, scratch="_work")
    assert [old.read("t/a", *ends) for ends in [(), (5, 9), (90,), (90, 200), (None, 3), (4, 4)]] == [
        CONTENT[slice(*ends)] for ends in [(None,), (5, 9), (90, None), (90, 200), (None, 3), (4, 4)]
    ]
    with old.open("t/a") as file:
        assert (file.seek(-3, os.SEEK_END), file.read(), file.read(1)) == (97, CONTENT[97:], b"")
    md5 = hashlib.md5(CONTENT).hexdigest() if root.startswith(("s3", "gs")) else None
    assert old.checksums("t") == {"a": md5, "b": md5}
    assert (old.names("t"), old.names("none"), old.checksums("none")) == (["a", "b", "deep"], [], {})

    new.write("t/a", b"stale", scratch="_work")
    for _ in range(2):
        new.copy_from(old, "t/a", scratch="_work")
    disk.copy_from(old, "t/b", scratch="_work")
    new.copy_from(disk, "t/b", scratch="_work")
    new.move("t/b", "u/c")
    with pytest.raises(MissingFileError):
        new.move("t/b", "u/c")
    with pytest.raises(MissingFileError):
        new.copy_from(old, "t/none", scratch="_work")

    old.remove_files(["t/a", "t/none"])
    assert old.names("t") == ["b", "deep"]
    old.remove("t", "none")
    assert (old.read("t/deep/c"), old.read("t/b"), old.exists("t/b")) == (None, None, False)
    assert (new.read("t/a"), new.read("u/c"), new.names("_work")) == (CONTENT, CONTENT, [])
    new.remove_files(["t/a", "u/c", "none"])
    assert (new.read("t/a"), new.read("u/c")) == (None, None)


def test_a_local_copy_is_a_hard_link_unless_the_devices_differ(tmp_path, monkeypatch):
    old, near, far = (Folder(f"file://{tmp_path}/{name}") for name in ("old", "near", "far"))
    old.write("a", CONTENT, scratch="_work")
    near.copy_from(old, "a", scratch="_work")

    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    far.copy_from(old, "a", scratch="_work")
    assert ((tmp_path / "old/a").stat().st_nlink, far.read("a")) == (2, CONTENT)


def test_each_operation_is_one_request_on_s3(s3, s3_port, use_s3):
    old, new, methods = Folder(f"{s3}/old"), Folder(f"{s3}/new"), []

    def count(method, _):
        methods.append(method)

    with stores.faulty_proxy(s3_port, count) as port:
        use_s3(port)
        for operation, expected in [
            (lambda: old.write("t/a", CONTENT, scratch=""), ["PUT"]),
            (lambda: old.read("t/a"), ["GET"]),
            (lambda: old.read("t/a", start=3, end=9), ["GET"]),
            (lambda: old.read("t/none"), ["GET"]),
            (lambda: new.copy_from(old, "t/a", scratch=""), ["PUT"]),
            (lambda: new.checksums("t"), ["GET"]),
            (lambda: new.move("t/a", "t/b"), ["PUT", "DELETE"]),
            (lambda: old.write("t/b", CONTENT, scratch=""), ["PUT"]),
            (lambda: old.remove("t"), ["GET", "POST"]),
            (lambda: new.remove_files(f"t/{number}" for number in range(1001)), ["POST", "POST"]),
        ]:
            methods.clear()
            operation()
            assert methods == expected


def test_an_outage_is_ridden_out_for_five_minutes_and_announced_once(monkeypatch, caplog):
    clock = SimpleNamespace(now=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda wait: setattr(clock, "now", clock.now + wait))
    for module in (tenacity, retries):
        monkeypatch.setattr(module, "time", fake)
    monkeypatch.setattr(tenacity, "sleep_using_event", lambda _: fake.sleep)
    monkeypatch.setattr(retries, "_announced_at", -1e9)

    def request(back_at):
        if clock.now < back_at:
            raise ConnectionResetError("reset")
        return "answer"

    assert retries.retried("s3://corpora", request, 299) == "answer"
    assert caplog.messages == ["s3://corpora is failing (reset). Retrying for up to 300 seconds."]
    clock.now = 0.0
    with pytest.raises(retries.OutageError, match="still fails after 300 seconds: reset"):
        retries.retried("s3://corpora", request, 1000)
    assert 300 <= clock.now <= 320
    with pytest.raises(ConnectionResetError):
        retries.retried("file:///corpora", request, 1000)


def s3_error(status, code):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate_boto_error(botocore.exceptions.ClientError(response, "GetObject"))


def test_only_passing_faults_are_retried():
    passing = [
        *(s3_error(503, "SlowDown"), s3_error(400, "RequestTimeout"), s3_error(502, "502")),
        botocore.exceptions.EndpointConnectionError(endpoint_url=""),
        botocore.exceptions.ReadTimeoutError(endpoint_url=""),
        *(HttpError({"code": 429}), aiohttp.ClientResponseError(None, (), status=408)),
        *(aiohttp.ClientPayloadError(), aiohttp.ServerDisconnectedError(), TimeoutError()),
    ]
    lasting = [
        *(s3_error(403, "AccessDenied"), s3_error(404, "NoSuchKey"), s3_error(501, "NotImplemented")),
        *(botocore.exceptions.NoCredentialsError(), HttpError({"code": 401}), ssl.SSLCertVerificationError()),
        *(aiohttp.ClientResponseError(None, (), status=403), OSError(errno.ENOSPC, "full"), EOFError(), ValueError()),
    ]
    assert [error for error in passing + lasting if retries.is_transient(error)] == passing


def test_every_operation_survives_faults_but_not_a_refusal(s3, s3_port, impatient_s3, monkeypatch):
    folder, other, faults = Folder(f"{s3}/run"), Folder(f"{s3}/other"), []
    with stores.faulty_proxy(s3_port, lambda *_: faults.pop() if faults else None) as port:
        impatient_s3(port)
        for operation, expected in [
            (lambda: folder.write("t/a", CONTENT, scratch=""), None),
            (lambda: other.copy_from(folder, "t/a", scratch=""), None),
            (lambda: other.move("t/a", "t/b"), None),
            (lambda: other.names("t"), ["b"]),
            (lambda: other.exists("t/b"), True),
            (lambda: other.remove_files(["t/b", "t/c"]), None),
            (lambda: other.remove("t"), None),
        ]:
            faults[:] = [503, "drop", 429]
            assert (operation(), faults) == (expected, [])
        faults[:] = ["cut", 500, "cut"]
        assert (folder.read("t/a"), faults) == (CONTENT, [])

        faults[:] = [403, 403]
        with pytest.raises(RunError, match="AccessDenied"):
            folder.read("t/a")
        assert faults == [403]
        faults[:] = [503] * 1000
        monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.05)
        with pytest.raises(retries.OutageError):
            folder.read("t/a")
