"""What is refused and what is set before a cluster is asked. tests/clusters has the rest."""

import json
import os
import re
from importlib.metadata import requires
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from corpusppl.pipeline import gate
from corpusppl.pipeline.launch.settings import default_part_bytes
from corpusppl.pipeline.runners import spark_driver
from tests.support.corpora import ROOT

DATAFLOW = [
    "--runner=DataflowRunner",
    "--project=p",
    "--region=r",
    "--sdk_container_image=i",
    "--temp_location=gs://b/t",
]
SPARK = ["--runner=SparkRunner", "--spark_master_url=spark://127.0.0.1:9"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (DATAFLOW[:2], "needs --region, --temp_location, --sdk_container_image"),
        ([*DATAFLOW, "--temp_location=/t"], "gs://bucket/temp"),
        ([*DATAFLOW, "--resource_hints=min_ram=9GB", "--dataflow_service_options=worker_accelerator=x"], "either"),
        (DATAFLOW, "--output run is local"),
        ([*SPARK, "--output=file:///run", "--reuse=old"], "--reuse old is local"),
        ([*SPARK, "--output=file:///run", "--model=./m"], "--model ./m is local"),
        (["--runner=SparkRunner"], "deploy/spark/submit.sh builds"),
        (["--runner=SparkRunner", "--spark_job_server_jar=typo.jar"], "no such jar"),
        (["--no_wait_until_finish"], "ends with its launcher"),
    ],
)
def test_refusals_come_before_anything_is_written(flags, named, cli, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, message = cli("score", corpus.as_uri(), "--model=org/model", "--output=run", *flags)
    assert (code, named in message, list(tmp_path.iterdir())) == (2, True, []), message


@pytest.mark.parametrize(
    "runner", [DATAFLOW, SPARK, ["--runner=SparkRunner"]], ids=["Dataflow", "Spark", "local Spark"]
)
@pytest.mark.parametrize(
    "argument",
    [
        "https://SECRET@127.0.0.1:9/a.jsonl",
        "--output=s3://key:SECRET@bucket/run",
        "--model=https://127.0.0.1:9/model?signature=SECRET",
        "--reuse=s3://key:SECRET@bucket/old",
        "--baseline=s3://key:SECRET@bucket/{date}",
    ],
)
def test_no_secret_goes_into_a_graph_that_is_stored(runner, argument, cli, corpus, tmp_path):
    code, _, message = cli(
        "score", corpus.as_uri(), "--model=org/model", f"--output={tmp_path.as_uri()}", argument, *runner
    )
    assert (code, "has a secret in its URL" in message, "SECRET" in message) == (2, True, False), message


def test_sparks_defaults_give_way_to_the_users(score, corpus, tiny_model, tmp_path, monkeypatch):
    def submitted(*flags):
        """The driver's command, its properties file, and the Beam options in its jar."""

        def stop(command):
            (path,) = (Path(word) for word in command if word.endswith("job.jar") and "=" not in word)
            with ZipFile(path) as jar:
                options = json.loads(jar.read("BEAM-PIPELINE/pipeline/pipeline-options.json"))
            properties = "".join(file.read_text() for file in path.parent.glob("*.properties"))
            raise StopIteration((command, properties, {key.split(":")[2]: value for key, value in options.items()}))

        with ZipFile(tmp_path / "runner.jar", "w") as jar:
            jar.writestr("Runner.class", "")
        monkeypatch.setattr(spark_driver, "Driver", stop)
        urls = {"inputs": corpus.as_uri(), "model": tiny_model.as_uri(), "output": (tmp_path / "run").as_uri()}
        with pytest.raises(StopIteration) as stopped:
            score(**urls, part_bytes=1000, beam_args=[*SPARK, f"--spark_job_server_jar={jar.filename}", *flags])
        return stopped.value.value

    (tmp_path / "spark-submit").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    tasks = 4 * (corpus.stat().st_size // 1000 + 1)
    _, _, plain = submitted()
    assert (plain["environment_type"], plain["environment_options"]) == (
        "PROCESS",
        ["process_command=corpusppl-worker"],
    )
    assert int(plain["environment_cache_millis"]) >= 3_600_000

    (tmp_path / "mine").write_text("spark.default.parallelism 3")
    monkeypatch.setenv(spark_driver.PROPERTIES_VARIABLE, str(tmp_path / "mine"))
    command, properties, own = submitted(
        "--environment_type=EXTERNAL", "--environment_config=localhost:9", "--environment_cache_millis=5"
    )
    assert (command[0], own.get("environment_options"), own["environment_cache_millis"]) == ("spark-submit", None, "5")
    assert list(filter(None, properties.splitlines())) == [
        f"spark.default.parallelism {tasks}",
        "spark.executor.memoryOverhead 13g",
        "spark.default.parallelism 3",
    ]


def test_a_trillion_tokens_make_no_more_parts_than_a_plan_can_list():
    on_gpu, stored = (("cuda", "bfloat16"), 8_000_000_000), 1_500_000_000_000
    assert default_part_bytes(*on_gpu, 1 << 30) == 1 << 20
    assert 4e12 / default_part_bytes(*on_gpu, stored) < 250_000


def test_the_image_pins_what_the_package_needs():
    extras = "adapters", "dataflow", "quantized", "s3"
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "deploy/requirements.txt").read_text(), re.M))
    for needed in map(Requirement, requires("corpusppl")):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
            assert needed.specifier.contains(pins[needed.name.replace(".", "-")]), needed
    python = (ROOT / ".python-version").read_text().strip()
    assert f"apache/beam_python{python}_sdk:{pins['apache-beam']} " in (ROOT / "deploy/Dockerfile").read_text()


def test_the_alert_looks_for_what_the_audit_logs():
    alerts = (ROOT / "deploy/terraform/alerts.tf").read_text()
    for words in (gate.NEW_DRIFT_LOGGED, gate.OPEN_DRIFT_LOGGED, gate.NO_BASELINE_LOGGED, gate.NO_REPORT_LOGGED):
        assert words in alerts
