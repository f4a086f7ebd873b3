"""What corpusppl assumes about Beam beyond its documented interface. These fail when Beam changes it."""

import copy
import logging

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions

from corpusppl.pipeline.runners.beam_internals import callers_logging_kept, split_arguments, worker_error
from corpusppl.pipeline.runners.embedded import CachedViews
from corpusppl.schemas.errors import UsageError


def run_embedded(step):
    with beam.Pipeline("FnApiRunner", PipelineOptions(["--direct_num_workers=2"])) as pipeline:
        _ = pipeline | beam.Impulse() | beam.Map(step)


def test_beams_parser_tells_its_options_from_equal_words():
    words = ["a", "--job_name", "a", "--no_auth", "a", "--job_nam=b"]
    assert split_arguments(words) == (["--job_name", "a", "--no_auth"], ["a", "a", "--job_nam=b"])
    with pytest.raises(UsageError, match="--num_workers"):
        split_arguments(["--num_workers=many"])


def test_cached_views_share_their_values_as_new_ones_do():
    options = CachedViews(["--direct_num_workers=3"])
    view = options.view_as(DirectOptions)
    options.view_as(StandardOptions).view_as(DirectOptions).direct_num_workers += 1
    copied = copy.deepcopy(options)  # as a Pipeline does
    copied.view_as(DirectOptions).direct_num_workers += 1
    assert options.view_as(DirectOptions) is view
    assert (view.direct_num_workers, copied.get_all_options()["direct_num_workers"]) == (4, 5)


def test_a_workers_error_is_found_in_the_runners():
    def refuse(_):
        raise UsageError("two\nlines")

    with pytest.raises(Exception, match="two") as raised:
        run_embedded(refuse)
    found = worker_error(raised.value)
    assert (type(found), str(found)) == (UsageError, "two\nlines")
    assert worker_error(OSError("no space")) is None


def test_the_warning_about_parallelism_is_dropped_for_the_launch_alone(caplog):
    with callers_logging_kept():
        run_embedded(len)
    assert "parallelism" not in caplog.text
    run_embedded(len)
    assert "parallelism" in caplog.text


@pytest.mark.parametrize(("error", "is_logged"), [(UsageError, False), (ValueError, True)])
def test_an_error_that_explains_itself_is_raised_and_not_also_logged(error, is_logged, caplog):
    def refuse(_):
        raise error("refused")

    caplog.set_level(logging.WARNING)
    with callers_logging_kept(), pytest.raises(Exception, match="refused"):
        run_embedded(refuse)
    assert ("Traceback" in caplog.text) == is_logged


def test_a_launch_sets_up_no_logging_for_its_caller(score, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    score(corpus, output=tmp_path)
    assert logging.getLogger().handlers == []
