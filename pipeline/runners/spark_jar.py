"""A pipeline inside the jar of Beam's Spark runner, laid out as by Beam's `UberJarBeamJob`.

That class can't be used, because it opens a port on every interface to receive the staged files. So this rests on
Beam's internals, as `beam_internals.py` does, and tests/clusters/test_spark.py fails when they change.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from apache_beam.options.pipeline_options import JobServerOptions, PipelineOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.abstract_job_service import UberJarBeamJob as Layout
from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableRunner
from apache_beam.runners.portability.spark_runner import SparkJarJobServer
from google.protobuf.json_format import MessageToJson

MAIN_CLASS = "org.apache.beam.runners.spark.SparkPipelineRunner"


def runner_jar(options: PipelineOptions) -> str:
    """The path of the jar that the options name. A URL is downloaded once."""
    location = SparkJarJobServer(options).path_to_jar()
    return str(SparkJarJobServer.local_jar(location, options.view_as(JobServerOptions).jar_cache_dir))


def add_pipeline(jar: Path, pipeline: Any, options: PipelineOptions) -> list[Callable[[], None]]:
    """For a LOOPBACK environment, this starts the workers in this process. Gives the functions that stop them."""
    stop_workers = PortableRunner.start_and_replace_loopback_environments(pipeline, options)
    pipeline = PortableRunner._optimize_pipeline(pipeline, options)
    for_java = options.get_all_options() | {
        "runner": "org.apache.beam.runners.spark.SparkRunner",
        "app_name": "corpusppl",
    }
    with ZipFile(jar, "a") as archive:
        staged = (
            file for environment in pipeline.components.environments.values() for file in environment.dependencies
        )
        for number, file in enumerate(staged):
            if file.type_urn == common_urns.artifact_types.FILE.urn:
                payload = beam_runner_api_pb2.ArtifactFilePayload.FromString(file.type_payload)
                name = f"{Layout.ARTIFACT_FOLDER}/{number}"
                archive.write(payload.path, name)
                payload.path = f"classpath://{name}"
                file.type_payload = payload.SerializeToString()
        archive.writestr(Layout.PIPELINE_PATH, MessageToJson(pipeline))
        archive.writestr(
            Layout.PIPELINE_OPTIONS_PATH, MessageToJson(JobServiceHandle.encode_pipeline_options(for_java))
        )
        archive.writestr(Layout.PIPELINE_MANIFEST, json.dumps({"defaultJobName": Layout.PIPELINE_NAME}))
    return list(stop_workers)
