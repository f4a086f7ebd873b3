"""Signals and lost connections: when a job is cancelled, and when its working files go."""

import os
import signal
import sys
import time

import pytest

from corpusppl.pipeline.launch import launcher
from corpusppl.pipeline.runners import execution
from corpusppl.schemas.errors import RunError, UsageError
from corpusppl.schemas.options import LaunchOptions
from corpusppl.transforms.store.launch import Launch
from tests.support import corpora
from tests.support.runs import start_process

LOST = ConnectionError("no route")
LIBRARY_CALL = "import corpusppl.pipeline as p; p.score({!r}, model={!r}, output={!r}, reuse={!r}, device='cpu')"


class RemoteJob:
    """Answers as a Beam result does. Each question takes the next of `answers`, and the last one stays."""

    def __init__(self, *answers, refuses_cancel=False):
        self.answers, self.refuses_cancel, self.was_cancelled = list(answers), refuses_cancel, False

    @property
    def state(self):
        if self.was_cancelled:
            return "CANCELLED"
        answer = self.answers.pop(0) if self.answers[1:] else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return answer() if callable(answer) else answer

    def wait_until_finish(self):
        return self.state

    def cancel(self):
        if self.refuses_cancel:
            raise LOST
        self.was_cancelled = True


@pytest.fixture
def launch_remotely(corpus, tiny_model, tmp_path, monkeypatch):
    """Runs the launcher against a `RemoteJob`, or against an error in the request that submits it."""
    monkeypatch.setattr(execution, "SECONDS_BETWEEN_POLLS", 0.01)
    monkeypatch.setattr(execution, "SECONDS_WITHOUT_CONTACT", 0.5)

    def launch(job):
        def submit(_pipeline):
            if isinstance(job, Exception):
                raise job
            return job

        monkeypatch.setattr("apache_beam.Pipeline.run", submit)
        flags = ["--runner=PortableRunner", "--job_endpoint=127.0.0.1:9"]
        urls = {"inputs": corpus.as_uri(), "model": tiny_model.as_uri(), "output": tmp_path.as_uri()}
        return launcher.launch(LaunchOptions(**urls, device="cpu", beam_args=flags), wait=True)

    return launch


def has_work(run):
    return any(run.glob("_work/*/*"))


def sending(number):
    def send():
        os.kill(os.getpid(), number)
        return "RUNNING"

    return send


def test_a_lost_connection_is_ridden_out(launch_remotely, tmp_path):
    job = RemoteJob(LOST, LOST, LOST, "RUNNING", LOST, "RUNNING", "DONE")
    launch_remotely(job)
    assert (job.answers, job.was_cancelled, has_work(tmp_path)) == (["DONE"], False, True)


@pytest.mark.parametrize("job", [RemoteJob(LOST), LOST], ids=["while waiting", "while submitting"])
def test_a_job_that_may_be_running_keeps_its_files(job, launch_remotely, tmp_path, caplog):
    with pytest.raises((RunError, ConnectionError), match="no route"):
        launch_remotely(job)
    assert has_work(tmp_path)
    assert f"{tmp_path}/summary.json exists" in caplog.text


@pytest.mark.parametrize(
    ("answers", "error", "message"),
    [
        (["CANCELLED"], RunError, "^the job ended as CANCELLED$"),
        ([RuntimeError("no quota\nat all"), LOST, "FAILED"], RunError, "^the job ended as FAILED: no quota$"),
        (
            [RuntimeError("corpusppl.schemas.errors.UsageError: no GPU [while running"), "FAILED"],
            UsageError,
            "^no GPU$",
        ),
    ],
)
def test_a_job_that_has_ended_loses_its_files(answers, error, message, launch_remotely, tmp_path):
    with pytest.raises(error, match=message):
        launch_remotely(RemoteJob(*answers))
    assert not has_work(tmp_path)


@pytest.mark.parametrize("refuses_cancel", [False, True])
def test_the_callers_own_handler_stays_and_cancels_the_job(refuses_cancel, launch_remotely, tmp_path, request):
    def time_out(*_):
        raise TimeoutError("the scheduler's")

    earlier = signal.signal(signal.SIGTERM, time_out)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, earlier))
    job = RemoteJob(sending(signal.SIGTERM), "RUNNING", refuses_cancel=refuses_cancel)
    with pytest.raises(TimeoutError, match="scheduler's"):
        launch_remotely(job)
    job.answers = ["DONE"]
    assert (job.was_cancelled, has_work(tmp_path)) == (not refuses_cancel, refuses_cancel)
    assert signal.getsignal(signal.SIGTERM) is time_out


@pytest.mark.parametrize("first", [sending(signal.SIGINT), "FAILED"], ids=["after a signal", "after an error"])
def test_signals_do_not_cut_the_clean_up_short(first, launch_remotely, tmp_path, monkeypatch, request):
    def remove_under_signals(launch, remove=Launch.remove_own_work):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        remove(launch)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores Ctrl-C.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    monkeypatch.setattr(Launch, "remove_own_work", remove_under_signals)
    with pytest.raises(KeyboardInterrupt):
        launch_remotely(RemoteJob(first, "RUNNING"))
    assert not has_work(tmp_path)
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))) == [signal.default_int_handler, signal.SIG_DFL]


@pytest.mark.parametrize("caller", ["command", "library"])
def test_sigterm_leaves_no_working_files(caller, tiny_model, plain_run, tmp_path):
    """The reused run knows the model, so the launcher need not import torch."""
    path, run = corpora.write_jsonl(tmp_path / "a.jsonl", corpora.records(6000)), tmp_path / "run"
    command = ["-m", "corpusppl.pipeline", "score", path, "--model", tiny_model, "--output", run, "--no-text"]
    command += ["--reuse", plain_run.location, "--device=cpu"]
    call = LIBRARY_CALL.format(*map(str, [path, tiny_model, run, plain_run.location]))
    arguments = command if caller == "command" else ["-c", call]
    process = start_process([sys.executable, *arguments])
    while not any(run.glob("_work/*/*.task")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.terminate()
    process.communicate()
    # A program that has no handler of its own still dies of the signal.
    assert process.returncode == (143 if caller == "command" else -signal.SIGTERM)
    assert not (run / "_work").exists()
    assert not (run / "summary.json").exists()
