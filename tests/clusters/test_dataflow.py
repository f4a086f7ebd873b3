"""All of Dataflow that can be checked without a cloud project. Storage is an emulator, and no job is sent."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import fsspec
import pytest
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.runners.dataflow.internal import apiclient
from google.cloud import dataflow

from corpusppl.pipeline import read_audit, submit
from corpusppl.pipeline.launch.launcher import launch
from corpusppl.pipeline.launch.listing import Listing
from corpusppl.pipeline.runners import execution
from corpusppl.schemas.errors import UsageError
from corpusppl.schemas.options import LaunchOptions
from corpusppl.transforms.read.files import InputFile
from tests.support import stores
from tests.support.corpora import ROOT
from tests.support.installs import copy_checkout, install_apart
from tests.support.runs import Run, assert_equal_runs

IMAGE = "images.test/project/repository/corpusppl:1"
ACCELERATOR, MEMORY = "beam:resources:accelerator:v1", "beam:resources:min_ram_bytes:v1"
CLOUD = [
    "--runner=DataflowRunner",
    "--project=a-project",
    "--region=us-central1",
    "--temp_location=gs://corpora/temp",
    "--no_auth",
]
# A worker's side of the staged graph: the same steps, unpickled by whichever corpusppl is installed.
RUN_GRAPH = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

graph = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for environment in graph.components.environments.values():
    environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    del environment.dependencies[:]
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
print(sys.modules["corpusppl.transforms.stage"].__file__)
"""


@pytest.fixture
def job(gcs, tiny_model, corpus):
    stores.upload(f"{gcs}/model", {path.name: path.read_bytes() for path in tiny_model.iterdir()})
    stores.upload(f"{gcs}/in/2027-01-01", {"corpus.jsonl": corpus.read_bytes()})
    return {"inputs": f"{gcs}/in/2027-01-01", "model": f"{gcs}/model", "output": f"{gcs}/run"}


def request(job, *flags, **options):
    """The environment of the real request, each step's resource hints, and the request's size with its graph."""
    built = submit(**job, **options, beam_args=[*CLOUD, f"--sdk_container_image={IMAGE}", "--dry_run=true", *flags]).job
    environment = apiclient.Environment([], built.options, "8", "gs://corpora/graph", built.proto_pipeline).proto
    parts = built.proto_pipeline.components
    hints = {
        step.unique_name: dict(parts.environments[step.environment_id].resource_hints)
        for step in parts.transforms.values()
        if step.environment_id and not step.subtransforms
    }
    return environment, hints, built.proto_pipeline.ByteSize() + len(dataflow.Environment.serialize(environment))


def test_the_default_request_has_a_gpu_for_scoring_alone(job):
    environment, hints, _ = request(job)
    (pool,) = environment.worker_pools
    gpus = {step: asked[ACCELERATOR] for step, asked in hints.items() if ACCELERATOR in asked}
    assert gpus == {"Score/ScoreTask": b"type:nvidia-l4;count:1;install-nvidia-driver:latest"}
    assert int(hints["Stage/ReadAndTokenize"][MEMORY]) == 12e9 < int(hints["Score/ScoreTask"][MEMORY])
    assert {image.container_image for image in pool.sdk_harness_container_images} == {IMAGE}
    assert {"no_use_multiple_sdk_containers", "use_runner_v2"} <= set(environment.experiments)
    assert "use_multiple_sdk_containers" not in environment.experiments
    assert (pool.num_threads_per_worker, pool.disk_size_gb, list(environment.service_options)) == (2, 81, [])
    assert not fsspec.filesystem("gs").find(job["output"])


def test_the_users_choices_win(job):
    environment, hints, _ = request(
        job, "--resource_hints=accelerator=type:nvidia-h100-80gb;count:2", "--disk_size_gb=300"
    )
    assert [asked[ACCELERATOR] for asked in hints.values() if ACCELERATOR in asked] == [
        b"type:nvidia-h100-80gb;count:2"
    ]
    assert (environment.worker_pools[0].num_threads_per_worker, environment.worker_pools[0].disk_size_gb) == (4, 300)

    older = "worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver"
    environment, hints, _ = request(job, f"--dataflow_service_options={older}")
    assert (list(environment.service_options), any(hints.values())) == ([older], False)
    assert not [asked for asked in request(job, device="cpu")[1].values() if ACCELERATOR in asked]


def test_a_machine_type_goes_to_the_gpu_workers_alone(job):
    environment, hints, _ = request(job, "--machine_type=g2-standard-16")
    accelerator = hints["Score/ScoreTask"][ACCELERATOR]
    assert accelerator == b"type:nvidia-l4;count:1;machine_type:g2-standard-16;install-nvidia-driver:latest"
    assert (environment.worker_pools[0].machine_type, int(hints["Stage/ReadAndTokenize"][MEMORY])) == ("", 12e9)
    environment, hints, _ = request(job, "--machine_type=n2-standard-8", device="cpu")
    assert (environment.worker_pools[0].machine_type, any(hints.values())) == ("n2-standard-8", False)
    with pytest.raises(UsageError, match="only with a g2 machine, not with n2-standard-8"):
        request(job, "--machine_type=n2-standard-8")
    with pytest.raises(UsageError, match="ignores --machine_type"):
        request(job, "--machine_type=g2-standard-8", f"--resource_hints=accelerator={accelerator.decode()}")


def test_workers_are_sized_by_the_checkpoint_and_a_gpu_too_small_is_refused(job, monkeypatch):
    monkeypatch.setattr("corpusppl.transforms.model.resolve.check_weights", lambda *_: 21 * 10**9)
    with pytest.raises(UsageError, match="42 GB in bfloat16, too much for an L4"):
        request(job)
    environment, hints, _ = request(job, "--resource_hints=accelerator=type:nvidia-a100-80gb;count:1")
    assert (environment.worker_pools[0].disk_size_gb, int(hints["Score/ScoreTask"][MEMORY])) == (165, 97e9)


def test_the_request_does_not_grow_with_the_input(job, monkeypatch):
    small = request(job)[2]
    files = [InputFile(place, 0, f"corpora/in/{place}.jsonl", f"{place}.jsonl", 1 << 28) for place in range(100_000)]
    monkeypatch.setattr("corpusppl.pipeline.launch.launcher.find_input", lambda _: Listing((job["inputs"],), files))
    assert request(job)[2] < small + 1000 < 200_000


def test_the_template_stages_a_graph_and_a_package_that_score(job, gcs, plain_run, tmp_path):
    """The launcher gets what Dataflow passes: its own options, and each parameter of the template."""
    parameters = {
        "input": f"{gcs}/in/{{date}}",
        "model": job["model"],
        "output": f"{gcs}/runs/{{date}}",
        "sdk_container_image": IMAGE,
        "date": "2027-01-01",
        "flags": "--group-by 'lang' --audit --device cpu --setup_file=setup.py",
    }
    for declared in json.loads((ROOT / "deploy/dataflow/metadata.json").read_text())["parameters"]:
        assert all(re.fullmatch(pattern, parameters[declared["name"]]) for pattern in declared.get("regexes", [".+"]))
    own = {
        "job_name": "corpusppl",
        "template_location": "gs://corpora/staging/template_launches/1/job_object",
        "staging_location": "gs://corpora/staging",
        "service_account_email": "job@a-project.test",
        "labels": '{"goog-dataflow-provided-template-type":"flex"}',
        "max_num_workers": 8,
        "dataflow_endpoint": "http://localhost:9",
    }
    words = [f"--{name}={value}" for name, value in (own | parameters).items()]
    checkout = copy_checkout(tmp_path)
    subprocess.run([sys.executable, ROOT / "deploy/dataflow/launcher.py", *CLOUD, *words], cwd=checkout, check=True)

    store = fsspec.filesystem("gs", use_listings_cache=False)
    staged = {path.rpartition("/")[2]: store.cat_file(path) for path in store.find("corpora/staging")}
    sent = dataflow.Job.from_json(staged["job_object"])
    assert sent.environment.service_account_email == own["service_account_email"]
    assert sent.environment.worker_pools[0].autoscaling_settings.max_num_workers == 8
    assert beam_runner_api_pb2.Pipeline.FromString(staged["pipeline.pb"]).components.transforms
    assert not store.exists(f"{gcs}/runs/2027-01-01/summary.json")

    shutil.rmtree(checkout)
    (tmp_path / "workflow.tar.gz").write_bytes(staged["workflow.tar.gz"])
    python = install_apart(tmp_path / "workflow.tar.gz", tmp_path / "env")
    ran = subprocess.run(
        [python, "-c", RUN_GRAPH], input=staged["pipeline.pb"], stdout=subprocess.PIPE, cwd=tmp_path, check=True
    )
    assert ran.stdout.decode().startswith(str(tmp_path / "env"))
    assert_equal_runs(Run(f"{gcs}/runs/2027-01-01"), plain_run)
    assert read_audit(f"{gcs}/runs/2027-01-01").verdict == "no_baseline"


def test_a_lost_connection_leaves_a_healthy_job_its_files(job, monkeypatch):
    """Beam's own polling, against a client that fails for a while."""
    answers = ["RUNNING", None, None, None, "RUNNING", "DONE"]

    def get_job(job_id):
        if not (state := answers.pop(0) if answers[1:] else answers[0]):
            raise ConnectionError("no route")
        return dataflow.Job(id=job_id, current_state=f"JOB_STATE_{state}")

    def start(runner, _pipeline, options):
        runner.dataflow_client = SimpleNamespace(get_job=get_job, list_messages=lambda *_, **__: ([], None))
        return dataflow_runner.DataflowPipelineResult(get_job("1"), runner, options)

    monkeypatch.setattr(dataflow_runner.DataflowRunner, "run_pipeline", start)
    monkeypatch.setattr(dataflow_runner, "time", SimpleNamespace(sleep=lambda _: None))
    # For this warning alone, Beam would spend twenty seconds looking for credentials.
    monkeypatch.setattr(GoogleCloudOptions, "_warn_if_soft_delete_policy_enabled", lambda *_: None)
    monkeypatch.setattr(execution, "SECONDS_BETWEEN_POLLS", 0.01)
    monkeypatch.setattr(threading, "excepthook", lambda _: None)  # Beam's polling thread dies of the error.
    _, result = launch(LaunchOptions(**job, beam_args=[*CLOUD, f"--sdk_container_image={IMAGE}"]), wait=True)
    assert (result.state, answers) == ("DONE", ["DONE"])
    assert fsspec.filesystem("gs", use_listings_cache=False).find(f"{job['output']}/_work")


def test_the_script_builds_and_launches(tmp_path):
    for name in ("docker", "gcloud"):  # stand-ins that only record their arguments
        (tmp_path / name).write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
        (tmp_path / name).chmod(0o755)
    settings = {
        "PROJECT": "p",
        "REGION": "r",
        "IMAGE": IMAGE,
        "STAGING_BUCKET": "b",
        "SERVICE_ACCOUNT": "s",
        "LAUNCHER_IMAGE": "l:1",
    }

    def calls(*arguments):
        environment = settings | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        printed = subprocess.check_output([ROOT / "deploy/dataflow/run.sh", *arguments], env=environment)
        return list(map(json.loads, printed.splitlines()))

    (build, push, template), (launch,) = calls("build"), calls("launch", "gs://a,b", "m", "gs://o", "--group-by", "x y")
    assert set(re.findall(r"^ARG (\w+)", (ROOT / "deploy/Dockerfile").read_text(), re.M)) == {
        word.partition("=")[0] for word in build if "=" in word
    }
    assert (push[-1], template[3]) == (IMAGE, launch[launch.index("--template-file-gcs-location") + 1])
    assert launch[-1].removeprefix("^~~^").split("~~") == [
        "input=gs://a,b",
        "model=m",
        "output=gs://o",
        f"sdk_container_image={IMAGE}",
        "flags=--group-by 'x y'",
    ]


def test_the_schedules_request_has_only_fields_of_the_api():
    launch = re.search(r"launchParameter = \{(.*?)\n    \}\n", (ROOT / "deploy/terraform/main.tf").read_text(), re.S)[1]
    body = re.sub(r"(\w+) += (?!\{).*", r'"\1": "1",', launch)  # the values are Terraform's business
    body = re.sub(r",(\s*\})", r"\1", "{" + re.sub(r"(\w+) = \{", r'"\1": {', body).replace("}", "},") + "}")
    parsed = dataflow.LaunchFlexTemplateParameter.from_json(body)
    declared = json.loads((ROOT / "deploy/dataflow/metadata.json").read_text())["parameters"]
    assert {one["name"] for one in declared} - set(parsed.parameters) == {"date"}
    assert parsed.environment.service_account_email
