"""Load a tokenizer from a model's folder, also one that comes only as a SentencePiece or a tiktoken file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TIKTOKEN_CACHE = "TIKTOKEN_CACHE_DIR"
PROBE = "The ferry left  at 12:30,\nand the ﬁrst lamps burn. Größe 水"


def tokenizer_in(folder: Path, *, trust_remote_code: bool) -> Any:
    from transformers import AutoTokenizer

    with _without_tiktoken_cache():
        declared = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    is_converted = getattr(declared, "is_fast", False) and not (folder / "tokenizer.json").exists()
    tokenizer = _true_to_sentencepiece(declared, folder) if is_converted else declared
    # A multimodal model may keep its chat template only with its processor.
    if not tokenizer.chat_template and (of_processor := folder / "chat_template.json").is_file():
        tokenizer.chat_template = json.loads(of_processor.read_bytes())["chat_template"]
    return tokenizer


def _true_to_sentencepiece(declared: Any, folder: Path) -> Any:
    """A class such as LlamaTokenizer takes only the file's vocabulary, and assumes Llama's algorithm and normalizer.

    Where that gives other ids than SentencePiece does, the general conversion is taken, if that is right.
    """
    from sentencepiece import SentencePieceProcessor
    from transformers import TokenizersBackend

    try:
        own = SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    except OSError, RuntimeError:  # it is absent, or tiktoken's
        return declared
    text = " ".join([PROBE, own.decode(list(range(len(own) - 1, 0, -(len(own) // 200 + 1))))]).strip()

    def agrees(tokenizer: Any) -> bool:
        return bool(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True) == own.encode(text))

    # Some classes renumber the vocabulary, and then their models were trained on those numbers.
    if agrees(declared) or declared.convert_tokens_to_ids(own.id_to_piece(len(own) - 1)) != len(own) - 1:
        return declared
    general = TokenizersBackend.from_pretrained(folder)
    return general if agrees(general) else declared


@contextmanager
def _without_tiktoken_cache() -> Iterator[None]:
    """tiktoken keeps a copy of each file under its path, and would go on reading that after the file is replaced."""
    before, os.environ[TIKTOKEN_CACHE] = os.environ.get(TIKTOKEN_CACHE), ""
    try:
        yield
    finally:
        del os.environ[TIKTOKEN_CACHE]
        os.environ.update({} if before is None else {TIKTOKEN_CACHE: before})
