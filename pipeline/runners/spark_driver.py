"""Run a pipeline on Spark as one self-contained jar, so that no job server has to listen for it."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import time
import zipfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from apache_beam.options.pipeline_options import JobServerOptions, PipelineOptions, SparkRunnerOptions
from apache_beam.runners.portability import spark_runner
from apache_beam.runners.runner import PipelineResult, PipelineState

from ...schemas.errors import UsageError
from . import spark_jar

logger = logging.getLogger("corpusppl")

PROPERTIES_VARIABLE = "CORPUSPPL_SPARK_PROPERTIES"
# The lines of the driver's log that say why it waits for ever.
WAITING = re.compile("masters are unresponsive|not accepted any resources")
LOG_LINES_KEPT = 1000
SECONDS_TO_STOP, SECONDS_FOR_EXECUTORS = 15, 5


def check(options: PipelineOptions) -> None:
    jar = options.view_as(SparkRunnerOptions).spark_job_server_jar
    if not jar:  # Beam's default is a jar with Spark 3 inside, which Java 25 cannot run
        raise UsageError("Spark needs --spark_job_server_jar; deploy/spark/submit.sh builds that jar and passes it")
    if "://" not in jar and not zipfile.is_zipfile(jar):
        raise UsageError(f"--spark_job_server_jar {jar}: no such jar")
    if (users_file := os.environ.get(PROPERTIES_VARIABLE)) and not os.path.isfile(users_file):
        raise UsageError(f"{PROPERTIES_VARIABLE}={users_file}: no such file")
    if not shutil.which("spark-submit"):
        raise UsageError("there is no spark-submit to run; use your cluster's, or pip install '.[spark]'")


class SparkRunner(spark_runner.SparkRunner):
    """Beam's Spark runner, with a driver process in place of the job server. `is_local` knows it by its name."""

    def __init__(self, options: PipelineOptions, properties: dict[str, str], resources: ExitStack) -> None:
        """`properties` override the cluster's defaults, and give way to the user's file."""
        self.properties, self.resources = properties, resources
        self.master = options.view_as(SparkRunnerOptions).spark_master_url
        self.java = options.view_as(JobServerOptions)
        self.jar = spark_jar.runner_jar(options)
        users_file = os.environ.get(PROPERTIES_VARIABLE)
        self.users_properties = Path(users_file).read_bytes() if users_file else b""

    def run_portable_pipeline(self, pipeline: Any, options: PipelineOptions) -> Driver:
        folder = Path(self.resources.enter_context(TemporaryDirectory(prefix="corpusppl-")))
        jar = Path(shutil.copyfile(self.jar, folder / "corpusppl-job.jar"))
        for stop_workers in spark_jar.add_pipeline(jar, pipeline, options):
            self.resources.callback(stop_workers)
        driver = Driver(self._submit_command(jar))
        self.resources.callback(driver.close)
        return driver

    def _submit_command(self, jar: Path) -> list[str]:
        # As --conf arguments, the secrets among the properties would show in the list of processes.
        own = "".join(f"{name} {value}\n" for name, value in self.properties.items()).encode()
        properties = jar.with_suffix(".properties")
        properties.write_bytes(own + self.users_properties)  # a key's last value wins
        command = ["spark-submit", "--master", self.master, "--deploy-mode", "client", "--class", spark_jar.MAIN_CLASS]
        if self.java.job_server_jvm_properties:
            command += ["--driver-java-options", shlex.join(self.java.job_server_jvm_properties)]
        return [*command, "--load-spark-defaults", "--properties-file", str(properties), str(jar)]


class Driver(PipelineResult):
    """The process of Spark's driver. The job lasts as long as it does."""

    def __init__(self, command: list[str]) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, **pipes, text=True, errors="replace")

    @property
    def state(self) -> str:
        return {None: PipelineState.RUNNING, 0: PipelineState.DONE}.get(self.process.poll(), PipelineState.FAILED)

    def wait_until_finish(self, duration: None = None) -> str:
        assert self.process.stdout is not None
        last_lines: deque[str] = deque(maxlen=LOG_LINES_KEPT)
        with self.process.stdout as log:
            for line in log:
                logger.log(logging.WARNING if WAITING.search(line) else logging.INFO, "Spark: %s", line.rstrip())
                last_lines.append(line)
        if code := self.process.wait():
            raise RuntimeError(describe_failure("".join(last_lines), code))
        return self.state

    def cancel(self) -> None:
        """On SIGTERM the driver asks the cluster to stop its executors, and exits."""
        self.process.terminate()
        try:
            self.process.wait(SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        self.cancel()
        if self.process.returncode:  # Tasks outlive their driver for a moment, and would write working files again.
            time.sleep(SECONDS_FOR_EXECUTORS)


def describe_failure(log: str, code: int) -> str:
    """The innermost cause of the driver's uncaught exception, with all that follows it in the log."""
    uncaught = log.partition('Exception in thread "main" ')[2]
    if "Traceback (most" in uncaught:  # A worker's, which is searched for our own errors.
        return uncaught
    last_line = log.strip().rpartition("\n")[2]
    return uncaught.rpartition("\nCaused by: ")[2] or f"Spark's driver exited with code {code}, after: {last_line}"
