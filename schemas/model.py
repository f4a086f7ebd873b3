"""Which model scores a run."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from .chat import ChatTemplate


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from: a hub name with its commit, or a folder's path or URL."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False
    base: ModelSource | None = None
    """The model that this one is an adapter of."""

    @property
    def gguf_file(self) -> str | None:
        """If the name ends in that of a GGUF file, the rest of it is the folder or the hub's repository."""
        return self.name.rpartition("/")[2] if self.name.lower().endswith(".gguf") else None


@dataclass(frozen=True)
class ModelFacts:
    """What it takes transformers to learn of a model that passed every check. A run stores them for later launches."""

    key: str
    """A hash of all that the facts follow from: the model's files, and the versions of the checks and libraries."""
    context_length: int | None
    """None if the architecture has no limit."""
    parameters: int
    """Of the language model, with all its experts. It sizes parts and workers."""
    start_token: int | None
    """The tokenizer's BOS, else its EOS."""
    automatic_start_token: int | None
    """The token that the tokenizer puts before a text by itself."""
    tokenizer_fingerprint: str
    """A hash of the tokenizer's rules as the library writes them, which an upgrade may change."""
    tokenizer_behaviour: str
    """A hash of what the tokenizer does. It decides whether two are the same, where both runs have it."""
    chat_template: Annotated[ChatTemplate | None, Field(exclude_if=lambda value: value is None)] = None
    quantization: Annotated[str | None, Field(exclude_if=lambda value: value is None)] = None
    """The method that quantized the checkpoint. Its weights are dequantized for scoring."""


@dataclass(frozen=True)
class PinnedModel:
    """A model as the launcher saw it. Each worker checks its own copy against the fingerprints."""

    source: ModelSource
    weights_fingerprint: str
    facts: ModelFacts
