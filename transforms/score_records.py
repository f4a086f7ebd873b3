"""Score records that are in memory, by the steps that the job takes with a file's."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..schemas.options import FieldOptions, ModelOptions
from .model.cache import ScorerConfig
from .model.chat import require_template
from .model.devices import resolve_hardware
from .model.resolve import resolve_model
from .read.documents import Document, FieldsSeen, Rejected, document_maker, documents_table
from .read.formats.streams import BadRecord, Record
from .token_scores import TokenScores, tokenize_documents

SOURCE = "texts"


def configure_scorer(
    options: ModelOptions, fields: FieldOptions, *, local: bool, is_interactive: bool = False
) -> ScorerConfig:
    model, protocol = resolve_model(options, has_workers=not is_interactive)
    if fields.chat:
        require_template(options.model, model.facts)
    device, precision = resolve_hardware(options.device, options.precision, local=local)
    return ScorerConfig(model, protocol, device, precision, is_interactive=is_interactive)


def as_record(element: Any, fields: FieldOptions) -> Record:
    if isinstance(element, str | list):
        return {fields.text_field: element}
    if isinstance(element, Mapping):
        return dict(element)
    return dict(element._asdict()) if hasattr(element, "_asdict") else BadRecord("not a string, dict or row")


def make_documents(records: Sequence[Record], fields: FieldOptions, seen: FieldsSeen) -> list[Any]:
    """A `Document` or a `Rejected` for each. Its `record` and its `doc_key` are its place in `records`."""
    return list(map(document_maker(SOURCE, 0, fields, seen), records, range(len(records)), strict=True))


def score_documents(items: Sequence[Document | Rejected], config: ScorerConfig) -> tuple[TokenScores, list[Rejected]]:
    table = documents_table([item for item in items if isinstance(item, Document)])
    table, tokenless = tokenize_documents(table, config)
    scores = TokenScores.blank(table, config.protocol)
    unscorable = scores.compute(config)
    rejected = [*(item for item in items if isinstance(item, Rejected)), *tokenless.values(), *unscorable.values()]
    return scores.without(list(unscorable)), sorted(rejected)
