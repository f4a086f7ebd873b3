import gc
import logging
import os
import uuid
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

# Before any cloud client is imported: tests reach nothing but loopback and the model hub.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", DO_NOT_TRACK="1")
os.environ.update(GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false", HF_HUB_DISABLE_PROGRESS_BARS="1")
# By default torch's and numpy's idle threads spin, on a core that the other test process needs.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")

import fsspec
import s3fs

from corpusppl import pipeline
from corpusppl.pipeline.cli import InertFormatter, main
from corpusppl.transforms.model.process import RARE_COLLECTIONS
from tests.support import beam_caches, corpora, models, runs, stores

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
beam_caches.install()
gc.set_threshold(*RARE_COLLECTIONS)  # as in the command


def pytest_collection_modifyitems(items):
    """The slowest go first, so that both processes end together. One process then has S3, which is slow to start."""

    def needs_s3(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return "s3_port" in item.fixturenames or any(isinstance(one, str) and one == "s3" for one in parameters)

    items.sort(key=lambda item: (not needs_s3(item), item.path.parent.name != "store"))


@pytest.fixture(autouse=True)
def without_the_commands_logging():
    """The command sets up logging for the whole process, to a stream that pytest closes after the test."""
    level = logging.root.level
    yield
    logging.root.setLevel(level)
    for handler in [one for one in logging.root.handlers if isinstance(one.formatter, InertFormatter)]:
        logging.root.removeHandler(handler)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random GPT-2 with a context of 32 tokens."""
    return models.save(tmp_path_factory.mktemp("model"), models.build("gpt2"), models.byte_level_tokenizer())


@pytest.fixture(scope="session")
def score(tiny_model):
    return partial(pipeline.score, model=tiny_model, device="cpu")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return corpora.write_jsonl(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", corpora.records(60))


@pytest.fixture(scope="session")
def plain_run(score, corpus, tmp_path_factory):
    """`corpus` scored undisturbed, in one part, grouped by `lang`."""
    output = tmp_path_factory.mktemp("run")
    score(corpus, output=output, group_by="lang")
    return runs.Run(output)


@pytest.fixture
def command(cli, tiny_model, tmp_path):
    """`corpusppl score`, into tmp_path/run."""
    return partial(cli, "score", f"--model={tiny_model}", f"--output={tmp_path / 'run'}")


@pytest.fixture
def no_page(monkeypatch):
    """Leaves an audit's report empty. Drawing it takes much of a night's time."""
    monkeypatch.setattr("corpusppl.pipeline.gate._page", lambda *_: "")


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with stores.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def use_s3(monkeypatch, tmp_path):
    """Points the usual settings at a port."""

    def use(port):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{stores.HOST}:{port}")
        s3fs.S3FileSystem.clear_instance_cache()

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", stores.KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", stores.SECRET)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return use


@pytest.fixture
def impatient_s3(use_s3, monkeypatch):
    """Like `use_s3`, but every retry is corpusppl's own, and comes at once."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setattr("corpusppl.transforms.store.retries.LONGEST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr("corpusppl.transforms.store.retries.PATIENCE_SECONDS", 10)
    return use_s3


@pytest.fixture
def s3(s3_port, use_s3):
    use_s3(s3_port)
    return f"s3://corpora/{uuid.uuid4().hex}"


@pytest.fixture
def gcs(monkeypatch, tmp_path):
    with stores.gcs_server(tmp_path) as port:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{stores.HOST}:{port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
        yield "gs://corpora/nightly"


@pytest.fixture
def cli(capsys):
    """Runs any command in this process. Gives the exit code, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run
