"""Input from the Hugging Face hub, and from signed URLs."""

import gzip
import io
import zipfile
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from corpusppl.schemas.errors import RunError, UsageError
from corpusppl.transforms.read import files
from tests.read.test_files import JSONL, TEXTS, listed, size, texts  # noqa: F401
from tests.read.test_formats import written
from tests.support import hub, stores
from tests.support.runs import Run

DATASET = f"hf://datasets/{hub.REPOSITORY}"
FILES = {
    ".gitattributes": b"",
    "README.md": b"about",
    "data/a b.jsonl": JSONL,
    "data/b.jsonl.gz": gzip.compress(JSONL),
    "data/c.parquet": written(pq.write_table, pa.table({"text": TEXTS})),
}
SIGNED = "X-Credential=a%2Fb%3Ac&Signature=%7e%2b%3D+~"


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr("corpusppl.transforms.store.retries.LONGEST_WAIT_SECONDS", 0.001)
    with ExitStack() as stack:

        def start(*arguments, token=hub.TOKEN):
            port = stack.enter_context(hub.serving(*arguments))
            # Both constants are derived from HF_ENDPOINT when the library is imported.
            endpoint = f"http://{stores.HOST}:{port}"
            files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
            monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
            monkeypatch.setattr(constants, "ENDPOINT", endpoint)
            monkeypatch.setenv("HF_TOKEN", token or "")

        yield start


@pytest.mark.usefixtures("size")
def test_a_dataset_is_read_by_folder_glob_file_and_revision(serve):
    serve({"main": FILES, "refs/convert/parquet": {"default/0.parquet": FILES["data/c.parquet"]}})
    listing = listed(DATASET)
    assert (list(texts(listing)), listing.skipped) == (TEXTS * 3, ["README.md"])
    assert [file.checksum.partition(":")[0] for file in listing.files] == ["git", "sha256", "sha256"]
    for url in (f"{DATASET}/data/*.gz", f"{DATASET}/data/a b.jsonl", f"{DATASET}@refs/convert/parquet/**/*.parquet"):
        assert list(texts(listed(url))) == TEXTS


def test_the_hub_is_reached_with_a_timeout_that_means_never(serve, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    serve({"main": FILES})
    assert len(listed(DATASET).files) == 3


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_commit_after_the_listing_is_noticed(name, serve):
    def stored(content):
        return {name: gzip.compress(content, 0) if name.endswith(".gz") else content}

    serve(revisions := {"main": stored(JSONL)})
    listing = listed(DATASET)
    revisions["main"] = stored(JSONL.replace(b"0", b"1"))
    with pytest.raises(RunError, match="changed after it was listed"):
        list(texts(listing))
    assert listed(DATASET).files[0].checksum != listing.files[0].checksum


def test_a_second_night_downloads_only_what_the_launcher_looks_at(serve, score, tmp_path):
    requests, shards = [], {f"{number}.jsonl": b'{"text": "mill %d"}' % number for number in range(9)}

    def fail_once(_, path):
        requests.append(path)
        return 503 if path.endswith("/8.jsonl") and requests.count(path) == 1 else None

    serve({"main": shards}, fail_once)
    score(DATASET, output=tmp_path / "run")
    assert Run(tmp_path / "run").column("source") == list(shards)
    requests.clear()
    assert score(DATASET, output=tmp_path / "run").work.tokens_computed == 0
    assert sum("/resolve/" in path for path in requests) <= 3


def test_a_dataset_out_of_reach_is_named(serve):
    serve({"main": FILES})
    for url, message in [(f"{DATASET}@v2", "revision not found"), (f"{DATASET}/gone.jsonl", "matches no file")]:
        with pytest.raises(UsageError, match=message):
            listed(url)
    serve({"main": FILES}, token=False)
    with pytest.raises(UsageError, match="If the repo is private"):
        listed(DATASET)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_signed_query_arrives_unchanged(ranges, monkeypatch):
    monkeypatch.setattr(files, "SMALL_FILE_BYTES", 0)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("a.jsonl", JSONL)
    served = {"a%20b.jsonl": JSONL, "a.zip": archive.getvalue()}
    with stores.website(served, query=SIGNED, ranges=ranges) as port:
        site = f"http://{stores.HOST}:{port}"
        with stores.website({"moved.jsonl": f"{site}/a b.jsonl?{SIGNED}"}) as other:
            urls = [
                f"{site}/a%20b.jsonl?{SIGNED}",
                f"{site}/a b.jsonl?{SIGNED}",
                f"http://{stores.HOST}:{other}/moved.jsonl",
            ]
            for url in urls + [f"zip://a.jsonl::{site}/a.zip?{SIGNED}"] * ranges:
                assert list(texts(listed(url))) == TEXTS
