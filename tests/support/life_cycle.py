"""A model of a run's life. Random steps act on two real run folders, and the model says what must hold after each.

python -m tests.support.life_cycle 1000    # until 1,000 faults have struck
"""

import gc
import json
import logging
import random
import shutil
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpusppl import pipeline
from corpusppl.schemas.errors import RunError, UsageError
from corpusppl.transforms.model.process import RARE_COLLECTIONS
from corpusppl.transforms.store.storage import Folder
from corpusppl.transforms.token_scores import TokenScores
from tests.support import corpora, models
from tests.support.runs import ONE_THREAD, Run, assert_same_rows

CHANGES = ("write", "copy_from", "move", "remove_files", "remove")
READS = ("read", "names", "exists")
OTHER_FLAGS = [{"sample": 0.6}, {"no_text": True}, {"group_by": "lang"}, {"stride": 8}, {"part_bytes": 700}]
FAULTS = ("kills", "store errors", "damaged files", "takeovers")


@contextmanager
def at_request(number, methods, act):
    """Call `act(is_first)` before the request of that number to a run's folder, and before each later one."""
    state = {"left": number, "is_acting": False, "has_struck": False}

    def watched(method):
        def request(*arguments, **options):
            is_progress = any("progress/" in str(argument) for argument in arguments[1:2])
            if not state["is_acting"] and not is_progress and "_report" not in threading.current_thread().name:
                state["left"] -= 1
                if state["left"] < 0:
                    is_first, state["is_acting"], state["has_struck"] = not state["has_struck"], True, True
                    try:
                        act(is_first)
                    finally:
                        state["is_acting"] = False
            return method(*arguments, **options)

        return request

    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(Folder, name, watched(getattr(Folder, name)))
        yield state


def stored_scores(run):
    """The hashes of the texts whose scores can be read from a run's files, whole or not, by the parts' settings."""
    found = set()
    for path in run.glob("documents/*.parquet"):
        with suppress(OSError, ValueError, pa.ArrowException):
            pq.read_table(run / "tokens" / path.name, page_checksum_verification=True)
            hashes = pq.read_table(path, page_checksum_verification=True)["text_hash"].to_pylist()
            found |= {(path.name[:16], one) for one in hashes}
    return found


class Life:
    def __init__(self, folder, model, seed):
        self.folder, self.model, self.random = folder, model, random.Random(seed)
        self.runs = [folder / "one", folder / "two"]
        self.files = {f"{name}.jsonl": self.new_rows() for name in "bdfhj"}
        self.flags, self.fresh_runs, self.counts = {}, {}, Counter()
        self.asked = {run: [] for run in self.runs}
        """For each run, the requests whose result it may hold: the last that finished, and any that failed since."""
        self.damaged = set()

    def new_rows(self):
        rows = corpora.records(self.random.choice([1, 2, 3, 25]), seed=self.random.random(), words=12)
        return rows + [{"text": None}] * (self.random.random() < 0.2)

    def change_input(self):
        name, kind = self.random.choice(sorted(self.files)), self.random.random()
        if kind < 0.35:
            self.files[f"{self.random.choice('acegik')}.jsonl"] = self.new_rows()
        elif kind < 0.65:
            self.files[name] = [*self.files[name][1:], *self.new_rows()[:1]]
        elif kind < 0.75:
            self.files[f"{self.random.choice('xyz')}.jsonl"] = self.files.pop(name)
        elif len(self.files) > 2:
            del self.files[name]

    def overwrites(self):
        return self.random.random() < 0.15

    def change_flags(self):
        self.flags = {} if self.flags else self.random.choice(OTHER_FLAGS)

    def damage(self):
        run = self.random.choice(self.runs)
        paths = sorted(path for path in run.rglob("*") if path.is_file() and "_work" not in path.parts)
        if not paths:
            return
        path, kind = self.random.choice(paths), self.random.choice(["flip", "truncate", "delete"])
        content = bytearray(path.read_bytes())
        # A flipped digit would leave valid JSON. Users may edit the summary, so it has no checksum.
        if kind == "flip" and content and path.name != "summary.json":
            content[self.random.randrange(len(content))] ^= 1 << self.random.randrange(8)
        else:
            del content[len(content) // 2 :]
        # The two runs may share the file through a hard link.
        self.damaged |= set(self.runs) if path.stat().st_nlink > 1 else {run}
        path.unlink() if kind == "delete" else path.write_bytes(content)
        self.counts["damaged files"] += 1

    def request(self):
        """The present input and flags, with a fresh run of them."""
        key = json.dumps([self.files, self.flags], sort_keys=True)
        if key not in self.fresh_runs:
            folder = self.folder / f"input-{len(self.fresh_runs)}"
            for name, rows in self.files.items():
                corpora.write_jsonl(folder / name, rows)
            options = {"inputs": folder, "model": self.model, "max_rejected": 1, "part_bytes": 900} | self.flags
            try:
                pipeline.score(output=f"{folder}-fresh", **options)
                self.fresh_runs[key] = options, Run(f"{folder}-fresh")
            except RunError:  # such as a sample without documents
                self.fresh_runs[key] = options, None
        return self.fresh_runs[key]

    def launch(self, run, request, overwrite, *, is_undisturbed=False):
        options, fresh = request
        other = self.runs[run == self.runs[0]]
        extra = {"overwrite": overwrite, "reuse": other if stored_scores(other) else None}
        self.asked[run].append(fresh)
        try:
            pipeline.score(output=run, beam_args=ONE_THREAD, **options, **extra)
        except UsageError as refusal:
            assert "--overwrite" in str(refusal) or not is_undisturbed, refusal
            self.counts["refusals"] += 1
            if not (is_undisturbed and self.random.random() < 0.5):
                return False
            keeps_scores = "--reuse" in str(refusal) and stored_scores(run)
            pipeline.score(output=run, **options, overwrite=True, reuse=run if keeps_scores else None)
        except RunError:
            if is_undisturbed and fresh:
                raise
            return False
        self.asked[run] = [fresh]
        self.damaged.discard(run)
        self.counts["finished launches"] += 1
        return True

    def undisturbed_launch(self):
        run, request = self.random.choice(self.runs), self.request()
        before, computed = stored_scores(run), []
        compute = TokenScores.compute

        def watched(scores, *arguments):
            is_reused = scores.reused[np.cumsum(scores.counts) - 1]
            computed.extend(scores.documents["text_hash"].filter(~is_reused).to_pylist())
            return compute(scores, *arguments)

        was_damaged, overwrites = bool(self.damaged), self.overwrites()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TokenScores, "compute", watched)
            is_finished = self.launch(run, request, overwrites, is_undisturbed=True)
        if not is_finished:
            assert stored_scores(run) >= before
        elif not (overwrites or was_damaged):
            settings = next(run.glob("documents/*")).name[:16]
            assert not before & {(settings, one) for one in computed}, "a stored score was computed again"
        assert not is_finished or (run / "summary.json").exists()

    def failing_launch(self, kind):
        """A kill fails every later request, the clean-up's too. A store error fails one, which retries did not mend."""
        run, request = self.random.choice(self.runs), self.request()
        before = stored_scores(run)

        def fail(is_first):
            if is_first or kind == "kills":
                raise RunError("struck")

        methods, number = (CHANGES, self.random.randrange(30))
        if kind == "store errors" and self.random.random() < 0.5:
            methods, number = READS, self.random.randrange(70)
        with at_request(number, methods, fail) as state:
            is_finished = self.launch(run, request, self.overwrites())
        self.counts[kind] += state["has_struck"]
        if not is_finished:
            self.check_nothing_lost(run, before, [request])

    def two_launches(self):
        run, first = self.random.choice(self.runs), self.request()
        self.change_input()
        second, before, finished = self.request(), stored_scores(run), []

        def take_over(is_first):
            if is_first:
                with ThreadPoolExecutor(1) as pool:
                    finished.append(pool.submit(self.launch, run, second, self.overwrites()).result())
                self.asked[run].append(first[1])

        with at_request(self.random.randrange(30), CHANGES, take_over) as state:
            is_finished = self.launch(run, first, self.overwrites())
        self.counts["takeovers"] += state["has_struck"]
        if state["has_struck"]:
            self.asked[run].append(second[1])
        if not (is_finished or any(finished)):
            self.check_nothing_lost(run, before, [first, second])

    def check_nothing_lost(self, run, before, requests):
        """A launch that fails removes scores only if all of its own are in place."""
        after = stored_scores(run)
        texts = {one for _, one in after}
        assert after >= before or any(fresh and texts >= set(fresh.column("text_hash")) for _, fresh in requests)

    def check_whole_runs(self):
        for run in self.runs:
            if (run / "summary.json").exists() and run not in self.damaged:
                stored, failures = Run(run), []
                for fresh in filter(None, self.asked[run]):
                    try:
                        assert_same_rows(stored, fresh)
                        break
                    except AssertionError as failure:
                        failures.append(failure)
                else:
                    raise AssertionError(f"{run} equals none of the {len(failures)} runs that were asked of it")

    def step(self):
        steps = {
            self.undisturbed_launch: 5,
            self.change_input: 4,
            self.change_flags: 1,
            self.damage: 2,
            self.two_launches: 2,
            lambda: self.failing_launch("kills"): 3,
            lambda: self.failing_launch("store errors"): 2,
        }
        self.random.choices(list(steps), list(steps.values()))[0]()
        self.counts["steps"] += 1
        self.check_whole_runs()


def live(folder, model, seed, steps):
    life = Life(folder, model, seed)
    for _ in range(steps):
        life.step()
    return life.counts


def main(faults, first_seed=0):
    gc.set_threshold(*RARE_COLLECTIONS)
    logging.disable()
    counts = Counter()
    with tempfile.TemporaryDirectory() as name:
        model = models.save(Path(name, "model"), models.build("gpt2"), models.byte_level_tokenizer())
        while sum(counts[kind] for kind in FAULTS) < faults:
            seed, folder = first_seed + counts["lives"], Path(name, "life")
            print(f"seed {seed}: {dict(counts)}", flush=True)
            counts += live(folder, model, seed, steps=60) + Counter(lives=1)
            shutil.rmtree(folder)
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
