"""What every step of a scoring job is told, and what the steps hand to each other. Rows stay in storage."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
import xxhash

from ..schemas.manifest import FileRecord, PartRecord
from ..schemas.options import ReadOptions
from ..schemas.summary import RunMetadata
from .model.cache import ScorerConfig
from .profile import Profile
from .read.checks import InputTally
from .read.files import InputFile
from .store.launch import Launch
from .store.run_folder import RunFolder


@dataclass(frozen=True)
class Job:
    launch: Launch
    inputs: tuple[str, ...]
    reading: ReadOptions
    scorer: ScorerConfig
    metadata: RunMetadata
    reuse: RunFolder | None
    overwrite: bool

    def earlier_run(self, is_own: bool) -> RunFolder:
        """The run's own folder, or that of `--reuse`. Stored descriptors hold no URL, since one may have a secret."""
        return self.launch.run if is_own or self.reuse is None else self.reuse

    def name_part(self, place: object) -> str:
        """A retry gives a part the same name. No other launch does, so one name always stands for the same rows."""
        return f"{self.metadata.fingerprint()}-{xxhash.xxh3_128_hexdigest(f'{self.launch.id} {place}'.encode())}"


class _Bulky:
    """Beam pickles an element at each step to estimate its size. So fields with many records are packed by msgspec."""

    packed: ClassVar[tuple[str, ...]]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: msgspec.msgpack.encode(getattr(self, name)) for name in self.packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in self.packed:
            setattr(self, name, msgspec.msgpack.decode(state[name], type=type(self).__annotations__[name]))


@dataclass
class EarlierFiles:
    """What one earlier manifest or plan says of some input files."""

    is_own: bool
    is_finished: bool
    files: dict[str, FileRecord] = field(default_factory=dict)
    parts: dict[str, PartRecord] = field(default_factory=dict)
    """All parts that hold rows of these files."""
    verified: list[str] = field(default_factory=list)
    """The parts whose checksums the store's listing has confirmed."""


@dataclass
class Shard:
    """Input files that one worker stages."""

    files: list[InputFile]
    earlier: list[EarlierFiles]


class EarlierPart(msgspec.Struct, frozen=True):
    """A part that may hold scores for some of the texts that were read."""

    name: str
    is_own: bool
    documents: int


class CarriedPart(msgspec.Struct, frozen=True):
    """An earlier part with rows of unchanged files."""

    name: str
    is_own: bool
    record: PartRecord
    kept_sources: list[str]
    """If some of its files have changed or gone, the rows of the others go into a new part."""

    @property
    def is_whole(self) -> bool:
        return len(self.kept_sources) == len(self.record.sources)

    def new_name(self, job: Job) -> str:
        return self.name if self.is_whole else job.name_part([self.name, self.kept_sources])


@dataclass(frozen=True)
class Task:
    """Parts that are staged and scored together: one large part, or as many small ones as make up its size."""

    parts: dict[str, PartRecord]
    documents: int
    tokens: int
    longest: int = 0
    """The tokens of its longest document."""
    rejections_left: int = 0
    """How many more bad records `--max-rejected` allows in the whole corpus. The plan fills it in."""

    @property
    def name(self) -> str:
        return next(iter(self.parts))


@dataclass
class Staged(_Bulky):
    """What staging found in one or more shards."""

    packed = ("files", "tasks", "carried")
    tally: InputTally = field(default_factory=InputTally)
    files: dict[str, FileRecord] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    carried: list[CarriedPart] = field(default_factory=list)

    def add(self, other: Staged) -> None:
        self.tally.add(other.tally)
        self.files |= other.files
        self.tasks += other.tasks
        self.carried += other.carried


@dataclass
class Plan(_Bulky):
    packed = ("tasks", "carried", "earlier")
    tasks: list[Task]
    carried: list[CarriedPart]
    earlier: list[EarlierPart]
    carried_profile: Profile | None = None
    """Of all the parts that are carried whole. If it is None, each part's own profile is read."""


@dataclass
class CarriedBatch(_Bulky):
    packed = ("parts",)
    parts: list[CarriedPart]
    profile: Profile | None
    """What to add to the run's profile instead of reading those of the whole parts."""


@dataclass
class Outcome(_Bulky):
    """One or more parts that are now in the run."""

    packed = ("parts",)
    profile: Profile = field(default_factory=Profile)
    parts: dict[str, PartRecord] = field(default_factory=dict)
    tokens_computed: int = 0
    parts_carried: int = 0

    def add(self, other: Outcome) -> None:
        self.profile.add(other.profile)
        self.parts |= other.parts
        self.tokens_computed += other.tokens_computed
        self.parts_carried += other.parts_carried
