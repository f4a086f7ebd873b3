"""Changes to a run, which only its newest launch may make."""

import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...schemas.errors import RunError
from .run_folder import LAUNCH, MANIFEST, PLAN, SUMMARY, WORK, RunFolder, part_files_of

STAGE = "stage"
"""The working file that says how far a launch has come. It holds one of the words below."""
READING, PLANNED, WRITING, FINISHED = b"reading", b"planned", b"writing", b"finished"

SECONDS_FOR_WRITES_TO_END = 10

# The launches of this process that have ended, and how many threads are still writing for each launch.
_ended: set[str] = set()
_writers: Counter[str] = Counter()
_writers_changed = threading.Condition()
# The launches that this process knows to have removed the earlier summary.
_opened: set[str] = set()


@dataclass(frozen=True)
class Launch:
    """One attempt to write a run."""

    run: RunFolder
    id: str

    @classmethod
    def new(cls, run: RunFolder) -> Launch:
        return cls(run, uuid.uuid4().hex)

    @property
    def work(self) -> str:
        return f"{WORK}/{self.id}"

    def claim(self) -> None:
        """Become the newest launch. Removing the others' working files also removes their drafts: see `publish`."""
        self.run.write(LAUNCH, self.id.encode(), scratch=self.work)
        self.remove_older_work()
        self.put_work(STAGE, READING)

    def is_newest(self) -> bool:
        return self.run.read(LAUNCH) == self.id.encode()

    def require_newest(self) -> None:
        if not self.is_newest():
            raise RunError(f"a newer launch has taken over {self.run}, so this one stops")

    def advice_while_running(self) -> str:
        way_on = "If the job has failed or never started, run the same command again."
        return f"The run is whole once {self.run}/{SUMMARY} exists. {way_on}"

    def is_finished(self) -> bool:
        """A runner may repeat a step after the summary was written, even after the working files were removed."""
        stage = self.run.read(f"{self.work}/{STAGE}")
        if stage is None and self.is_newest() and self.run.exists(SUMMARY) and not self.run.exists(PLAN):
            return True
        return (stage or self.get_work(STAGE)) == FINISHED

    def put_work(self, name: str, content: bytes) -> None:
        with self._writing():
            self.run.write(f"{self.work}/{name}", content, scratch=self.work, durable=False)

    def get_work(self, name: str, end: int | None = None) -> bytes:
        content = self.run.read(f"{self.work}/{name}", end=end)
        if content is None:
            self.require_newest()
            raise RunError(f"{self.run}/{self.work}/{name} has vanished; run the command again")
        return content

    def publish(self, name: str, content: bytes) -> None:
        """Write one of the files that every launch writes under the same name, such as the summary.

        The draft exists before the check. A launch that takes over after the check removes it, so the move fails.
        """
        draft = f"{self.work}/{uuid.uuid4().hex}.draft"
        with self._writing():
            self.run.write(draft, content, scratch=self.work)
            self.require_newest()
            self.run.move(draft, name)

    def open_run(self) -> None:
        """Remove the earlier summary. That run stays whole until this launch has something to put in its place."""
        if self.id not in _opened and self.get_work(STAGE) == PLANNED:
            self.remove([SUMMARY])
            self.put_work(STAGE, WRITING)
        _opened.add(self.id)

    @contextmanager
    def adding_parts(self, files: Collection[str]) -> Iterator[None]:
        """Write these files of parts within the block. They are taken back if they land in a newer launch's run."""
        self.require_newest()
        self.open_run()
        try:
            with self._writing():
                yield
        finally:
            if not self.is_newest():
                # If the newer launch has not finished yet, it removes these files itself when it does.
                if (listed := self._files_of_whole_run()) is not None:
                    self.run.remove_files(sorted(set(files) - listed))
                self.require_newest()

    def write_part(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            self.run.write(name, content, scratch=self.work)

    def remove(self, names: Collection[str]) -> None:
        if not names:
            return
        self.require_newest()
        try:
            self.run.remove_files(list(names))
        finally:
            if not self.is_newest():
                # A newer launch may have finished between the check and the removal, with some of these files.
                if not (self._files_of_whole_run() or set()).isdisjoint(names):
                    self.run.remove_files([SUMMARY])
                self.require_newest()

    def remove_older_work(self) -> None:
        older = [f"{WORK}/{name}" for name in self.run.names(WORK) if name != self.id]
        if older:
            self.require_newest()  # after the listing, so that no newer launch's folder is among them
            self.run.remove(*older)

    def remove_own_work(self) -> None:
        """End the launch. Threads of this process that still work for it stop at their next write."""
        with _writers_changed:
            _ended.add(self.id)
            _writers_changed.wait_for(lambda: not _writers[self.id], SECONDS_FOR_WRITES_TO_END)
        self.run.remove(self.work)
        self.run.remove_if_empty(WORK)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with _writers_changed:
            if self.id in _ended:
                raise RunError(f"the launch into {self.run} has ended")
            _writers[self.id] += 1
        try:
            yield
        finally:
            with _writers_changed:
                _writers[self.id] -= 1
                _writers_changed.notify_all()

    def _files_of_whole_run(self) -> set[str] | None:
        manifest = self.run.read_manifest(MANIFEST) if self.run.exists(SUMMARY) else None
        return None if manifest is None else part_files_of(manifest)
