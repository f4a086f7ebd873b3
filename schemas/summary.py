"""`summary.json`, and the settings that a run's numbers depend on."""

import hashlib
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, Field

from .model import ModelFacts
from .protocol import Device, Precision, ScoringProtocol
from .totals import GroupedFigures

FORMAT_VERSION = 2
MINOR_SETTINGS = ("precision", "scorer")
"""Runs that differ only in these can be held against each other, since scores move far less than with any drift."""


def _absent_in_format_1() -> Any:
    return Field(None, exclude_if=lambda value: value is None)


class ModelMetadata(BaseModel):
    name: str
    revision: str | None
    weights_fingerprint: str
    tokenizer_fingerprint: str
    facts: ModelFacts | None = _absent_in_format_1()
    base_name: str | None = _absent_in_format_1()
    """Of the model that this adapter was merged into."""
    base_revision: str | None = _absent_in_format_1()


class Settings(BaseModel):
    """How a run is scored. It is stored before the first score, so that a resumed run can keep to it."""

    format_version: int = FORMAT_VERSION
    model: ModelMetadata
    protocol: ScoringProtocol
    precision: Precision
    device: Device
    part_bytes: int
    scorer_version: int | None = _absent_in_format_1()
    chat_template: str | None = _absent_in_format_1()
    """The fingerprint of the model's template, in a run of conversations."""

    def deciding(self) -> dict[str, Any]:
        """All that a text's scores depend on, beyond rounding."""
        protocol, facts = asdict(self.protocol), self.model.facts
        return {
            "weights": self.model.weights_fingerprint,
            "tokenizer": facts.tokenizer_behaviour if facts else self.model.tokenizer_fingerprint,
            "protocol": protocol.pop("name"),
            **protocol,
            "precision": self.precision,
            "scorer": self.scorer_version or 1,
            "template": self.chat_template,
        }

    def fingerprint(self) -> str:
        """The names of the run's parts begin with it."""
        deciding = self.deciding()
        if self.chat_template is None:
            del deciding["template"]
        if self.format_version == 1:
            del deciding["scorer"]
        return hashlib.sha256(repr(deciding).encode()).hexdigest()[:16]

    def differing(self, other: Settings) -> dict[str, tuple[Any, Any]]:
        """The deciding settings that differ, each with the other's value and then this one's."""
        ours, theirs = self.deciding(), other.deciding()
        if not (self.model.facts and other.model.facts):  # format 1 has only this hash of the tokenizer
            ours["tokenizer"], theirs["tokenizer"] = self.model.tokenizer_fingerprint, other.model.tokenizer_fingerprint
        return {name: (theirs[name], value) for name, value in ours.items() if value != theirs[name]}

    def differences(self, earlier: Settings, *, but: Collection[str] = ()) -> str:
        """What keeps the earlier scores from standing for these, in words. Empty if nothing does."""
        changes = ((name, *values) for name, values in self.differing(earlier).items() if name not in but)
        return ", ".join(f"{name} ({then!s:.12} then, {now!s:.12} now)" for name, then, now in changes)


class InputMetadata(BaseModel):
    paths: list[str]
    files: int
    stored_bytes: int
    skipped_files: int
    excluded: list[str]
    excluded_files: int
    options: dict[str, Any]
    """The options that decide how files become documents."""


class Work(BaseModel):
    """What the launch that finished the run had to do."""

    tokens_computed: int
    tokens_reused: int
    parts: int
    parts_carried: int | None = _absent_in_format_1()
    """Those of unchanged files, which were taken over as they were."""


class RunMetadata(Settings):
    """What the launcher knows of the summary."""

    inputs: InputMetadata
    sample: float | None
    text_stored: bool
    versions: dict[str, str]
    reader_version: int | None = _absent_in_format_1()

    def gives_same_rows(self, other: RunMetadata) -> bool:
        """Whether one input file gives the same rows under both."""
        ours, theirs = (
            (one.inputs.options | {"max_rejected": None}, one.sample or 1, one.text_stored, one.reader_version)
            for one in (self, other)
        )
        # A run of plain texts may hold a few conversations too.
        templates = {one.model.facts and one.model.facts.chat_template for one in (self, other)}
        return ours == theirs and len(templates) == 1 and not self.differing(other)


class Summary(GroupedFigures, RunMetadata):
    rejected: int
    unscored_tokens: int | None = _absent_in_format_1()
    work: Work
    scoring_paths: list[str]
    note: str = (
        "These figures measure how well the model predicts the text, not its quality or truth. "
        "Text seen in training scores low. Compare perplexities only under one tokenizer, text and protocol; "
        "across tokenizers, compare bits per byte."
    )

    @property
    def has_context(self) -> bool:
        """Whether some documents are conversations or have prompts. hf-strided leaves plain tokens unscored too."""
        is_in_the_rows = self.unscored_tokens and self.protocol.name != "hf-strided"
        return bool(is_in_the_rows or self.chat_template or self.inputs.options.get("prompt_field"))
