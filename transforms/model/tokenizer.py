"""Tokenize whole texts with no special tokens, and find each token's bytes."""

import json
import re
import threading
import unicodedata
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
import xxhash

from ..arrays import Flags, Ints, offsets_of, segment_sums
from . import spans
from .behaviour import behaviour_hash
from .process import run_and_free
from .words import Texts, WordCache, can_cut

# The library takes over a hundred bytes of memory for each byte of text, so it gets about this much at a time.
BYTES_IN_FLIGHT = 1 << 19
# Each call uses all cores, and a second one fills the gaps that the first leaves.
_library_calls = threading.Semaphore(2)
_one_large_text = threading.Lock()


class Tokenizer:
    """Threads may share one."""

    def __init__(self, original: Any) -> None:
        """`original` is a tokenizer of transformers or of the tokenizers library, which this takes over and changes."""
        backend = original.backend_tokenizer if getattr(original, "is_fast", False) else original
        self._original = original
        vocabulary: dict[str, int] = original.get_vocab()
        pieces = [""] * (max(vocabulary.values()) + 1)
        for piece, token in vocabulary.items():
            pieces[token] = piece
        if isinstance(backend, tokenizers.Tokenizer):
            added_tokens = backend.get_added_tokens_decoder()
            self._backend, rules = _plain_backend(backend)
        else:
            added_tokens = original.added_tokens_decoder
            self._backend, rules = None, json.dumps([type(original).__name__, pieces])
        self.special_tokens = {token: added for token, added in added_tokens.items() if added.special}
        self._vocabulary = pieces
        self.fingerprint = xxhash.xxh3_128_hexdigest(rules.encode())
        self._words = WordCache() if self._backend is not None and can_cut(json.loads(rules)) else None
        byte_level = '"type":"ByteLevel"' in rules or hasattr(original, "byte_encoder")
        spelled = [spans.piece_bytes(piece, byte_level=byte_level) for piece in pieces]
        for token, added in added_tokens.items():
            # The only special token that text can give is the unknown token. 0xFF matches no UTF-8 text.
            spelled[token] = b"\xff" if added.special else added.content.encode()
        self._spelling = spans.Spelling(spelled)

    def rules(self) -> str | None:
        """The tokenizer.json that builds this tokenizer again. None for one that is written in Python."""
        return None if self._backend is None else self._backend.to_str()

    def behaviour(self) -> str:
        rules = self.rules()
        return behaviour_hash(json.loads(rules) if rules else None, self._spelling.pieces.to_pylist(), self._encode)

    @property
    def after_special_token(self) -> Tokenizer:
        """The tokenizer for text that follows a special token. Some put a space only before the start of a text."""
        return self._without_leading_space or self

    @cached_property
    def _without_leading_space(self) -> Tokenizer | None:
        rules, setting = self.rules() or "", '"prepend_scheme":"{}"'
        changed = rules.replace(setting.format("first"), setting.format("never"))
        return None if changed == rules else Tokenizer(tokenizers.Tokenizer.from_str(changed))

    def find_token(self, name: str) -> int | None:
        """The token with this id, or else this entry of the vocabulary, or else the one token that this text gives."""
        if name.isascii() and name.isdecimal():
            return int(name) if int(name) < len(self._vocabulary) and self._vocabulary[int(name)] else None
        if name in self._vocabulary:
            return self._vocabulary.index(name)
        ids, _ = self.after_special_token._encode([name])
        return int(ids[0]) if len(ids) == 1 and self._spelling.pieces[ids[0]].as_py() == name.encode() else None

    def ids_of(self, text: str) -> Ints:
        return self._encode([text])[0]

    def tokenize(self, documents: pa.Table) -> pa.Table:
        """To a table with `text`, add `words`, `lossy`, and the lists `token_ids` and `token_bytes`."""
        tables = []
        for begin, end in pairwise(_batch_bounds(pc.binary_length(documents["text"]).to_numpy())):
            few = documents[begin:end]
            is_large = few["text"].nbytes > 4 * BYTES_IN_FLIGHT
            tables.append(self._tokenize_large(few) if is_large else self._tokenize_few(few))
        return pa.concat_tables(tables)

    def _tokenize_large(self, documents: pa.Table) -> pa.Table:
        """One at a time, with its memory given back before the next one starts."""
        with _one_large_text:
            return run_and_free(partial(self._tokenize_few, documents))

    def _tokenize_few(self, documents: pa.Table) -> pa.Table:
        text = documents["text"].combine_chunks()
        texts = Texts(text)
        ids, counts = self._encode(text.to_pylist()) if self._words is None else self._encode_words(texts, self._words)
        sizes, lossy = self._token_bytes(text, ids, counts)
        bounds = offsets_of(counts)
        columns = [
            pa.array(texts.word_counts(), pa.int64()),
            pa.array(lossy),
            pa.LargeListArray.from_arrays(bounds, ids),
            pa.LargeListArray.from_arrays(bounds, sizes),
        ]
        names = [*documents.column_names, "words", "lossy", "token_ids", "token_bytes"]
        return pa.Table.from_arrays(documents.columns + columns, names)

    def _encode_words(self, texts: Texts, cache: WordCache) -> tuple[Ints, Ints]:
        cuts = texts.cuts()
        words, batches = texts.between(cuts), pairwise(_batch_bounds(np.diff(cuts)))
        ids, counts = zip(*(cache.encode(words[begin:end], self._encode) for begin, end in batches), strict=True)
        return np.concatenate(ids), segment_sums(np.concatenate(counts), np.diff(np.searchsorted(cuts, texts.bounds)))

    def _encode(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """The plain way: the int32 ids of all texts end to end, and each text's number of tokens."""
        with _library_calls:
            if self._backend is None:
                lists = [self._original.encode(t, add_special_tokens=False, split_special_tokens=True) for t in texts]
            else:
                lists = [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
            counts = np.fromiter(map(len, lists), np.int64, len(lists))
            return np.fromiter(chain.from_iterable(lists), np.int32, counts.sum()), counts

    def _token_bytes(self, text: pa.Array, ids: Ints, counts: Ints) -> tuple[Ints, Flags]:
        """How many bytes of the text each token covers, and which documents the tokenizer altered."""
        content, spelled = text.cast(pa.large_binary()), self._spelling.spell(ids, counts)
        sizes, bounds = self._spelling.lengths[ids], offsets_of(counts)
        lossy = pc.not_equal(content, spelled).to_numpy(zero_copy_only=False) & (counts > 0)
        if lossy.any():
            # SentencePiece puts a space before the text. That loses nothing, and is no byte of the text.
            padded = pc.binary_replace_slice(content, 0, 0, b" ")
            is_padded = pc.equal(padded, spelled).to_numpy(zero_copy_only=False)
            sizes[bounds[:-1][is_padded]] -= 1
            lossy &= ~is_padded
        for index in np.flatnonzero(lossy):
            span = slice(bounds[index], bounds[index + 1])
            original, written = content[index].as_py(), spelled[index].as_py()
            if (ends := spans.ends_after_nfc(original, written, sizes[span])) is not None:
                lossy[index] = False
            elif (ends := spans.ends_after_drops(original, written, sizes[span], self._spelling.has_token)) is None:
                offsets, lossy[index] = self._offsets(original.decode(), ids[span])
                ends = spans.ends_from_offsets(original, written, sizes[span], offsets)
            sizes[span] = np.diff(ends, prepend=0)
        return sizes, lossy

    def _offsets(self, text: str, ids: Ints) -> tuple[Ints, bool]:
        """Each token's characters, and whether the tokens fail to decode to the text."""
        if self._backend is None:
            pieces = [piece.decode(errors="ignore") for piece in self._spelling.pieces.take(ids).to_pylist()]
            return spans.search_offsets(text, pieces), _differ(self._original.decode(ids.tolist()), text)
        offsets, start = [], 0
        for stretch in self._stretches(text):
            with _library_calls:
                pairs = self._backend.encode(stretch, add_special_tokens=False).offsets
                offsets.append(start + np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2))
            start += len(stretch)
        return np.concatenate(offsets), _differ(self._backend.decode(ids.tolist()), text)

    def _stretches(self, text: str) -> list[str]:
        """A long text in stretches of whole words, if the tokenizer allows that."""
        if self._words is None or len(text) <= BYTES_IN_FLIGHT:
            return [text]
        texts = Texts(pa.array([text], pa.large_string()))
        cuts = texts.cuts()
        return list(texts.between(cuts[_batch_bounds(np.diff(cuts))]).to_pylist())


def _differ(decoded: str, text: str) -> bool:
    """Two texts with the same NFC are the same text by Unicode's definition, so nothing is lost between them."""
    return unicodedata.normalize("NFC", decoded) != unicodedata.normalize("NFC", text)


def _batch_bounds(sizes: Ints) -> list[int]:
    """Indices that cut items of these sizes into batches of about `BYTES_IN_FLIGHT`."""
    batch_of_item = np.cumsum(sizes) // BYTES_IN_FLIGHT
    return [0, *(np.flatnonzero(np.diff(batch_of_item)) + 1).tolist(), len(sizes)]


def _plain_backend(backend: Any) -> tuple[Any, str]:
    """Make it never truncate, pad or give a special token. Also gives its rules as text."""
    backend.no_truncation()
    backend.no_padding()
    backend.post_processor = None
    if isinstance(backend.model, tokenizers.models.BPE):
        backend.model.dropout = None
    if isinstance(backend.model, tokenizers.models.Unigram):
        # A Unigram vocabulary holds the special tokens too, with top scores, so text like them would match.
        state = json.loads(backend.to_str())
        special = {added["content"] for added in state["added_tokens"] if added["special"]}
        model = state["model"]
        model["vocab"] = [[piece, -1e6 if piece in special else score] for piece, score in model["vocab"]]
        backend = tokenizers.Tokenizer.from_str(json.dumps(state))
        backend.encode_special_tokens = True
        _split_inside(backend, [piece for piece in sorted(special) if _is_matched(backend, piece, model["unk_id"])])
    backend.encode_special_tokens = True
    return backend, backend.to_str()


def _is_matched(backend: Any, special: str, unknown: int | None) -> bool:
    """Unknown characters score lower than any entry, so a special token that has some wins despite its low score."""
    return len(special) > 1 and backend.token_to_id(special) in set(backend.encode(special).ids) - {unknown}


def _split_inside(backend: Any, pieces: list[str]) -> None:
    """No token crosses a split."""
    if pieces:
        pattern = tokenizers.Regex("|".join(f"{re.escape(piece[0])}(?={re.escape(piece[1:])})" for piece in pieces))
        steps = [backend.pre_tokenizer, tokenizers.pre_tokenizers.Split(pattern, "merged_with_previous")]
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([step for step in steps if step is not None])
