"""A standalone Spark cluster on loopback, from the distribution that the pyspark package holds."""

import json
import os
import socket
import sys
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tests.support.corpora import ROOT
from tests.support.runs import start_process
from tests.support.stores import HOST, free_ports, is_listening, serving

CLUSTER_DEFAULTS = """
spark.ui.enabled             false
spark.executor.memory        1g
spark.executorEnv.SET_BY     the-cluster
"""


@dataclass
class Cluster:
    folder: Path
    url: str
    environment: dict

    def submit(self, *arguments, properties=""):
        """As deploy/spark tells users to."""
        settings = self.folder / "job.properties"
        settings.write_text((ROOT / "deploy/spark/cpu.properties").read_text() + properties)
        command = [ROOT / "deploy/spark/submit.sh", settings, "--device=cpu", f"--spark_master_url={self.url}"]
        return start_process([*command, *arguments], env=self.environment, cwd=self.folder)

    def executor_logs(self):
        """Those of the newest application, by executor."""
        logs = list(self.folder.glob("worker-*/app-*/*/stderr"))
        newest = max((log.parent.parent.name for log in logs), default="")
        return {log.parent.name: log.read_text() for log in logs if log.parent.parent.name == newest}


@contextmanager
def spark_cluster(folder, **variables):
    """A master and two workers of one core each. Executors inherit `variables`."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through tests/support/loopback-only.sh"
    home = Path(find_spec("pyspark").origin).parent
    path = os.pathsep.join([str(home / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": HOST, "SPARK_SCALA_VERSION": "2.13", "OMP_NUM_THREADS": "1"}
    settings["JDK_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # for JVMs that live for seconds
    (folder / "spark-defaults.conf").write_text(CLUSTER_DEFAULTS)
    environment = os.environ | settings | {"PATH": path, "SPARK_CONF_DIR": str(folder)} | variables
    port, status_port = free_ports(2)
    url = f"spark://{HOST}:{port}"

    def workers_alive():
        if not is_listening(status_port):
            return None
        try:
            with urllib.request.urlopen(f"http://{HOST}:{status_port}/json/") as response:
                return json.load(response)["aliveworkers"]
        except OSError:  # the port opens before the page exists
            return None

    with ExitStack() as stack:

        def start(name, role, arguments, alive):
            (folder / name).mkdir()
            command = [str(home / "bin/spark-class"), f"org.apache.spark.deploy.{role}", "--host", HOST, *arguments]
            stack.enter_context(serving(command, folder / name, lambda: workers_alive() == alive, env=environment))

        start("master", "master.Master", ["--port", str(port), "--webui-port", str(status_port)], 0)
        for number in (1, 2):
            arguments = ["--cores", "1", "--memory", "3g", "--work-dir", ".", "--webui-port", "0", url]
            start(f"worker-{number}", "worker.Worker", arguments, number)
        yield Cluster(folder, url, environment)
