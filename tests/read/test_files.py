"""A file is read whole and as it was listed, wherever it lies."""

import gzip
import hashlib
import os
import random
import threading
import time
import zipfile

import fsspec
import pytest
import xxhash

from corpusppl.pipeline.launch.listing import list_files
from corpusppl.schemas.errors import RunError
from corpusppl.schemas.options import ReadOptions
from corpusppl.transforms.read import files
from corpusppl.transforms.read.documents import FieldsSeen, read_documents
from corpusppl.transforms.read.formats import streams
from corpusppl.transforms.store import retries
from corpusppl.transforms.store.storage import in_parallel
from tests.support import corpora, stores

TEXTS = [hashlib.sha256(bytes([number])).hexdigest() for number in range(250)]
JSONL = corpora.jsonl([{"text": text} for text in TEXTS])


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(files, "SMALL_FILE_BYTES", 0)
        monkeypatch.setattr(files, "BLOCK_BYTES", 4096)
    return request.param


@pytest.fixture(params=["local", "s3", "gcs", "web"])
def place(request, tmp_path):
    """The URL of a file, and a function that writes it."""
    if request.param == "web":
        served = {}
        with stores.website(served) as port:
            yield f"http://{stores.HOST}:{port}/a.jsonl", lambda content: served.update({"a.jsonl": content})
    elif request.param == "local":
        yield str(tmp_path / "a.jsonl"), (tmp_path / "a.jsonl").write_bytes
    else:
        root = request.getfixturevalue(request.param)
        yield f"{root}/a.jsonl", lambda content: stores.upload(root, {"a.jsonl": content})


def listed(*inputs):
    return list_files(list(map(str, inputs)), output="out")


def texts(listing):
    for file, opener in files.open_inputs(listing.files, listing.inputs):
        yield from (
            getattr(item, "text", b"").decode() for item in read_documents(file, opener, ReadOptions(), FieldsSeen())
        )


def test_a_change_after_the_listing_is_noticed(place, monkeypatch):
    url, write = place
    monkeypatch.setattr(files, "BLOCK_BYTES", 4096)
    for small_file_bytes in (1 << 20, 0):
        monkeypatch.setattr(files, "SMALL_FILE_BYTES", small_file_bytes)
        for changed in (b"", JSONL * 2, JSONL.replace(b"0", b"1")):
            for is_under_way in [False] if small_file_bytes else [False, True]:
                write(JSONL)
                reading = texts(listing := listed(url))
                assert list(texts(listing)) == TEXTS
                assert not is_under_way or next(reading) == TEXTS[0]
                time.sleep(0.01)  # a tick of the file system's clock
                write(changed)
                with pytest.raises(RunError, match=r"a\.jsonl changed after it was listed"):
                    list(reading)


def test_the_checksum_is_the_stores_own_or_a_hash_of_the_bytes(place):
    url, write = place
    write(JSONL)
    listing = listed(url)
    own = f"md5:{hashlib.md5(JSONL).hexdigest()}" if url.startswith(("s3", "gs")) else None
    assert listing.files[0].checksum == own
    assert not own or listed(url.removesuffix("/a.jsonl")).files == listing.files
    assert files.checksum_of(listing.files[0], listing.inputs) == (own or f"xxh3:{xxhash.xxh3_128_hexdigest(JSONL)}")


def test_a_small_file_is_parsed_from_the_bytes_that_were_hashed(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b"first")
    listing, kept = listed(path), {}
    files.checksum_of(listing.files[0], listing.inputs, kept=kept)
    path.unlink()
    ((_, opener),) = files.open_inputs(listing.files, listing.inputs, kept)
    assert (opener().read(), kept) == (b"first", {})


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path, size):
    (path := tmp_path / "a.jsonl").write_bytes(JSONL)
    listing, status = listed(path), path.stat()
    time.sleep(0.01)
    path.write_bytes(JSONL.replace(b"0", b"1"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(RunError, match="changed after it was listed"):
        files.checksum_of(listing.files[0], listing.inputs)


ENCODED = {
    "a.jsonl": gzip.compress(JSONL[:999]) + gzip.compress(JSONL[999:]),
    "once.jsonl.gz": gzip.compress(JSONL),
    "twice.jsonl.gz": gzip.compress(gzip.compress(JSONL)),
    "other.jsonl.zst": gzip.compress(streams.zstd.compress(JSONL)),
}


@pytest.mark.parametrize("serves_gzip", [True, False])
def test_gcs_objects_with_a_content_encoding_are_read_whole(serves_gzip, size, monkeypatch):
    served = {f"in/{name}": content for name, content in ENCODED.items()}
    with stores.transcoding_gcs(served, serves_gzip=serves_gzip) as port:
        endpoint = f"http://{stores.HOST}:{port}"
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": endpoint})
        assert list(texts(listed("gs://corpora/in"))) == TEXTS * len(ENCODED)
        assert list(texts(listed("gs://corpora/in/a.jsonl"))) == TEXTS
        if serves_gzip:
            served["in/a.jsonl"] = gzip.compress(JSONL)[:-500]
            with pytest.raises(RunError, match=r"cannot read a\.jsonl"):
                list(texts(listed("gs://corpora/in")))


def test_s3_and_web_objects_with_a_content_encoding_are_read_whole(s3, size):
    for name, content in ENCODED.items():
        fsspec.filesystem("s3").pipe_file(f"{s3}/{name}", content, ContentEncoding="gzip")
    assert list(texts(listed(s3))) == TEXTS * len(ENCODED)
    with stores.website(ENCODED, headers={"Content-Encoding": "gzip"}) as port:
        assert list(texts(listed(*(f"http://{stores.HOST}:{port}/{name}" for name in ENCODED)))) == TEXTS * len(ENCODED)


@pytest.mark.parametrize("headers", [{}, {"ETag": None}, {"Content-Length": None}], ids=str)
def test_a_web_server_may_lack_ranges_versions_and_lengths(headers, size):
    with stores.website({"a.jsonl": JSONL}, ranges=False, headers=headers) as port:
        assert list(texts(listed(f"http://{stores.HOST}:{port}/a.jsonl"))) == TEXTS


@pytest.mark.parametrize("store", ["s3", "web"])
def test_listing_and_reading_go_on_where_they_were(store, s3, s3_port, impatient_s3, monkeypatch):
    monkeypatch.setattr(files, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(files, "BLOCK_BYTES", 4096)
    stores.upload(s3, {"in/deep/a.jsonl": JSONL})
    rng, served, faults = random.Random(0), [], []

    def choose_fault(method, path):
        if is_failing and rng.random() < 0.5:
            faults.append(rng.choice([503, "cut"]) if "a.jsonl" in path and method == "GET" else 503)
            return faults[-1]
        if method == "GET" and path.endswith("a.jsonl"):
            served.append(is_failing)
        return None

    with (
        stores.website({"a.jsonl": JSONL}) as web_port,
        stores.faulty_proxy(s3_port if store == "s3" else web_port, choose_fault) as port,
    ):
        impatient_s3(port)
        url = f"{s3}/in/*/*.jsonl" if store == "s3" else f"http://{stores.HOST}:{port}/a.jsonl"
        for is_failing in (False, True):  # noqa: B007
            assert list(texts(listed(url))) == TEXTS
    assert set(faults) == {503, "cut"}
    # No block was fetched twice. On the web, a failed HEAD is followed by a GET.
    assert 3 <= served.count(True) <= served.count(False) + (store == "web")


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_large_file_takes_one_request_a_block(name, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1 << 20)
    content = gzip.compress(JSONL * 130, compresslevel=0) if name.endswith(".gz") else JSONL * 130
    methods = []
    with (
        stores.website({name: content}) as web_port,
        stores.faulty_proxy(web_port, lambda method, _: methods.append(method)) as port,
    ):
        assert sum(1 for _ in texts(listed(f"http://{stores.HOST}:{port}/{name}"))) == 130 * len(TEXTS)
    assert methods.count("GET") == 1 + 3  # the test for ranges, then 2.4 MiB


def test_files_of_one_name_in_two_archives_are_both_read(tmp_path, size):
    for name in "ab":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("part.jsonl", JSONL)
    assert list(texts(listed(f"zip://*.jsonl::{tmp_path}/a.zip", f"zip://part.jsonl::{tmp_path}/b.zip"))) == TEXTS * 2


@pytest.mark.parametrize("caller", ["open_inputs", "in_parallel"])
def test_requests_that_nobody_waits_for_are_not_retried(caller, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 5)
    is_down, has_failed, threads, outages = threading.Event(), threading.Event(), [], []

    def choose_fault(_method, _path):
        return 503 if is_down.is_set() else None

    def note_retry(*_):
        threads.append(threading.current_thread())
        has_failed.set()

    def request(file):
        if file is None:
            has_failed.wait(10)
            raise KeyboardInterrupt
        return files.checksum_of(file, listing.inputs)

    monkeypatch.setattr(retries, "_announce", note_retry)
    monkeypatch.setattr(retries, "OutageError", lambda message: outages.append(message) or RunError())
    with stores.website({"a.jsonl": JSONL}) as web_port, stores.faulty_proxy(web_port, choose_fault) as port:
        listing = listed(f"http://{stores.HOST}:{port}/a.jsonl")
        is_down.set()
        if caller == "open_inputs":
            opened = files.open_inputs(listing.files, listing.inputs)
            next(opened)
            has_failed.wait(10)
            opened.close()
        else:
            with pytest.raises(KeyboardInterrupt):
                in_parallel(request, [None, *listing.files])
        threads[0].join()
    assert not outages  # it did not go on to the end of its patience
