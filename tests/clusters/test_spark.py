"""The job on a real standalone cluster, with its input, model and output in S3."""

import gzip
import re
import signal
import time
from ipaddress import ip_address
from pathlib import Path

import fsspec
import psutil
import pytest

from corpusppl.pipeline import read_audit, select
from tests.support import corpora, stores
from tests.support.runs import Run, assert_equal_runs
from tests.support.spark import spark_cluster

ROWS = corpora.records(1000, words=80)
FLAGS = ["--group-by=lang", "--part-bytes=4000"]


@pytest.fixture(scope="module")
def cluster(s3_port, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    access = {"AWS_ACCESS_KEY_ID": stores.KEY, "AWS_SECRET_ACCESS_KEY": stores.SECRET}
    endpoint = f"http://{stores.HOST}:{s3_port}"
    with spark_cluster(folder, AWS_ENDPOINT_URL=endpoint, XDG_CACHE_HOME=str(folder / "cache"), **access) as started:
        yield started


@pytest.fixture
def arguments(s3, tiny_model):
    stores.upload(f"{s3}/model", {path.name: path.read_bytes() for path in tiny_model.iterdir()})
    stores.upload(f"{s3}/in", {"corpus.jsonl.gz": gzip.compress(corpora.jsonl(ROWS) + b"{oops\n")})
    return [f"{s3}/in", f"--model={s3}/model", f"--output={s3}/run", *FLAGS]


def descendants(marker):
    return [
        process for process in psutil.process_iter(["cmdline"]) if marker in " ".join(process.info["cmdline"] or ())
    ]


def finish(launcher):
    printed, errors = launcher.communicate(timeout=400)
    return launcher.returncode, printed, errors


def executors(cluster):
    return [one for one in descendants("CoarseGrainedExecutorBackend") if str(cluster.folder) in one.cwd()]


def still_running(processes):
    return [one for one in processes if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]


def parts_scored(cluster):
    """By each executor."""
    return [log.count("Scored part") for log in cluster.executor_logs().values()]


def wait_until_both_score(cluster, launcher, s3):
    store, root = fsspec.core.url_to_fs(s3, use_listings_cache=False)
    while min(parts_scored(cluster), default=0) < 3 or not store.find(f"{root}/run/documents"):
        assert launcher.poll() is None, finish(launcher)
        time.sleep(0.1)


def listening(*processes):
    return [
        ip_address(socket.laddr.ip.removeprefix("::ffff:"))
        for process in processes
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    ]


def test_one_gzip_file_is_scored_by_both_executors_as_it_is_locally(cluster, arguments, s3, score, tmp_path):
    score(f"{s3}/in", output=f"{s3}/local", group_by="lang")
    code, printed, errors = finish(cluster.submit(*arguments, f"--baseline={s3}/local"))
    assert code == 0, errors
    run, logs = Run(f"{s3}/run"), cluster.executor_logs().values()
    assert_equal_runs(run, Run(f"{s3}/local"))
    assert (run.summary["rejected"], read_audit(run.location).verdict, "Pass" in printed) == (1, "pass", True)

    scored = [re.findall(r"Scored part (\S+)", log) for log in logs]
    assert sorted(map(bool, scored)) == [True, True]
    assert len(scored[0] + scored[1]) == len({*scored[0], *scored[1]}) == run.summary["work"]["parts"]
    assert [log.count("Loaded the model") for log in logs] == [1, 1]
    assert not descendants(f"--master {cluster.url}"), "the driver is still running"


def test_a_second_night_carries_parts_over_and_scores_what_changed(cluster, arguments, s3, score, tmp_path):
    small = {f"small-{number}.jsonl": corpora.records(3, number + 1, words=10) for number in range(3)}
    stores.upload(f"{s3}/in", {name: corpora.jsonl(rows) for name, rows in small.items()})
    first = score(f"{s3}/in", output=f"{s3}/first", group_by="lang", part_bytes=20_000)
    added = corpora.records(2, seed=9)
    stores.upload(f"{s3}/in", {"small-1.jsonl": corpora.jsonl(added + small["small-1.jsonl"])})

    code, _, errors = finish(cluster.submit(*arguments, f"--reuse={s3}/first", f"--baseline={s3}/first"))
    assert code == 0, errors
    fresh, run = score(f"{s3}/in", output=tmp_path, group_by="lang"), Run(f"{s3}/run")
    assert_equal_runs(run, Run(tmp_path))
    work = run.summary["work"]
    assert (work["parts_carried"], work["tokens_reused"]) == (first.work.parts - 1, first.total.tokens)
    assert work["tokens_computed"] == fresh.total.tokens - first.total.tokens
    assert read_audit(run.location).texts.added == len(added)


def test_a_selection_equals_the_local_one(cluster, arguments, s3, score, tmp_path, monkeypatch):
    stores.upload(f"{s3}/in", {"more.jsonl": corpora.jsonl(corpora.records(200, seed=1))})
    for name, window in (("run", 32), ("other", 8)):
        score(f"{s3}/in", output=f"{s3}/{name}", group_by="lang", window=window, part_bytes=50_000)
    monkeypatch.setattr("corpusppl.pipeline.launch.selection.DOCUMENTS_IN_A_TASK", 400)
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CORPUSPPL_SPARK_PROPERTIES", str(corpora.ROOT / "deploy/spark/cpu.properties"))
    jar = corpora.ROOT / "build/spark/beam-runner.jar"
    on_spark = ["--runner=SparkRunner", f"--spark_master_url={cluster.url}", f"--spark_job_server_jar={jar}"]
    options = {"minus": f"{s3}/other", "top": 50, "by": "lang", "original": True}
    for name, beam_args in (("local", []), ("spark", on_spark)):
        assert select(f"{s3}/run", output=f"{s3}/{name}", beam_args=beam_args, **options).written == {"selected": 150}
    store, root = fsspec.core.url_to_fs(s3, use_listings_cache=False)
    local, spark = (
        {path.removeprefix(f"{root}/{name}/"): store.cat_file(path) for path in store.find(f"{root}/{name}")}
        for name in ("local", "spark")
    )
    assert spark == local
    assert {"_SUCCESS", "corpus.jsonl.gz", "more.jsonl"} < spark.keys()
    assert all("Finished task" in log for log in cluster.executor_logs().values())


def test_killing_an_executor_and_then_a_python_worker_loses_and_doubles_nothing(
    cluster, arguments, s3, score, tmp_path
):
    launcher, (store, root) = cluster.submit(*arguments), fsspec.core.url_to_fs(s3, use_listings_cache=False)
    wait_until_both_score(cluster, launcher, s3)
    first, second = executors(cluster)
    workers = [executor.children()[0].children()[0] for executor in (first, second)]
    first.kill()
    scored = sum(parts_scored(cluster))
    while sum(parts_scored(cluster)) < scored + 3:
        assert launcher.poll() is None, finish(launcher)
        time.sleep(0.1)
    workers[1].kill()
    assert not store.exists(f"{root}/run/summary.json")

    code, _, errors = finish(launcher)
    assert code == 0, errors
    score(f"{s3}/in", output=tmp_path, group_by="lang")
    run = Run(f"{s3}/run")
    assert_equal_runs(run, Run(tmp_path))
    assert run.summary["work"]["tokens_computed"] == run.summary["total"]["tokens"]
    assert len(cluster.executor_logs()) == 4
    assert still_running(workers) == []


def test_a_workers_error_comes_back_as_one_message(cluster, arguments, s3):
    stores.upload(f"{s3}/in", {"cut.jsonl.gz": gzip.compress(corpora.jsonl(ROWS))[:-50]})
    code, _, errors = finish(cluster.submit(*arguments, properties="spark.task.maxFailures 1"))
    assert (code, errors.startswith("corpusppl: cannot read cut.jsonl.gz"), errors.count("\n")) == (1, True, 2), errors


def test_what_listens_while_a_job_runs_and_what_is_left_once_it_is_stopped(cluster, arguments, s3):
    launcher, (store, root) = cluster.submit(*arguments), fsspec.core.url_to_fs(s3, use_listings_cache=False)
    wait_until_both_score(cluster, launcher, s3)
    (driver,) = psutil.Process(launcher.pid).children()
    executor, _ = running = executors(cluster)
    workers = [worker for one in running for worker in one.children(recursive=True)]
    assert listening(psutil.Process(launcher.pid), *workers) == []
    # Spark's own two: RPC and the block manager, on the address that the cluster is set to use.
    assert listening(driver) == [ip_address(stores.HOST)] * 2
    # An executor's block manager, and the six services through which Beam talks to the Python worker.
    assert sorted(address.is_unspecified for address in listening(executor)) == [False] + [True] * 6

    assert executor.environ()["SET_BY"] == "the-cluster"
    assert "-Xmx2048M" in executor.cmdline(), "the user's file overrides the cluster's defaults"

    jar = Path(driver.cmdline()[-1])
    assert jar.exists()
    launcher.send_signal(signal.SIGTERM)  # which takes the same path as Ctrl-C
    code, _, errors = finish(launcher)
    assert (code, errors.splitlines()[-1].startswith("corpusppl: interrupted")) == (143, True), errors
    assert psutil.wait_procs([driver, *running], timeout=30)[1] == []
    assert still_running(workers) == []
    left = store.find(f"{root}/run", detail=True)  # This server also lists folders that are empty.
    assert [path for path, entry in left.items() if "/_work/" in path and entry["type"] == "file"] == []
    assert not store.exists(f"{root}/run/summary.json")
    assert not jar.exists()
