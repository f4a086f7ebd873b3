"""A GGUF file as a transformers model. This adds what transformers' own reader drops without a word."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gguf
import torch
import transformers.modeling_gguf_pytorch_utils
from tokenizers import pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, GgufConfig, PreTrainedTokenizerFast
from transformers.integrations.gguf.gguf_config_mapping import GGUF_CONFIG_ARCHS
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS
from transformers.integrations.gguf.reader import read_gguf_metadata

from ...schemas.errors import UsageError
from ...schemas.protocol import Precision

# Those whose metadata `_complete` covers. transformers has a newer reader for a few more, which is complete.
ARCHITECTURES = ("llama", "qwen2", "qwen3", "gemma2", "gemma3")
ROPE_FACTORS = "rope_freqs.weight"
# The names of ways to split text, as llama.cpp defines them.
SPLIT_AS_GPT2 = ("default", "gpt-2", "olmo", "mpt")
SPLIT_DIGITS_FIRST = ("smollm", "starcoder", "refact", "command-r")
KEEP_WHOLE_WORDS = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "lfm2", "tekken")
ORIGINAL = "score the transformers checkpoint that it was made from"

# This reader's progress bar ignores transformers' settings, and would fill a nightly job's log.
vars(transformers.modeling_gguf_pytorch_utils).update(tqdm=transformers.utils.logging.tqdm)


@dataclass(frozen=True)
class GgufFile:
    name: str
    path: Path
    metadata: dict[str, Any]

    @classmethod
    def open(cls, name: str, path: Path) -> GgufFile:
        metadata, _ = read_gguf_metadata(str(path))
        if metadata.get("split.count", 1) > 1:
            raise UsageError(f"{name} is one part of a model; join the parts with: llama-gguf-split --merge")
        if metadata.get("general.type") == "adapter":
            raise UsageError(f"{name} is an adapter; merge it into its base with llama-export-lora, or {ORIGINAL}")
        if (architecture := metadata["general.architecture"]) not in (*ARCHITECTURES, *GGUF_CONFIG_ARCHS):
            raise UsageError(f"{name} is a {architecture} model, which cannot be read from GGUF exactly; {ORIGINAL}")
        return cls(name, path, metadata)

    @property
    def architecture(self) -> str:
        return str(self.metadata["general.architecture"])

    def config(self) -> Any:
        config = copy.deepcopy(self._header().config)
        if self.architecture in ARCHITECTURES:
            self._complete(config)
        return config

    def tokenizer(self) -> Any:
        with _alone(self.path) as folder:
            tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, gguf_file=self.path.name)
        backend, split = tokenizer.backend_tokenizer, self.metadata.get("tokenizer.ggml.pre", "default")
        if self.metadata["tokenizer.ggml.model"] != "gpt2":
            return tokenizer
        if split in SPLIT_DIGITS_FIRST:
            digits = pre_tokenizers.Digits(individual_digits=True)
            backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
        elif split not in (*SPLIT_AS_GPT2, *GGUF_PRE_TOKENIZER_SPLITS):
            raise UsageError(f"{self.name} splits text by the rules {split!r}, which transformers lacks; {ORIGINAL}")
        backend.model.ignore_merges = split in KEEP_WHOLE_WORDS
        return tokenizer

    def load(self, precision: Precision, **options: Any) -> Any:
        """The model, and transformers' loading info."""
        options |= {"gguf_file": self.path.name, "quantization_config": GgufConfig(dequantize=True)}
        with _alone(self.path) as folder:
            dtype = "bfloat16" if precision == "bfloat16" else "float32"
            return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **options)

    def finish(self, model: Any) -> None:
        """Deal with the tensors that transformers skips. `model` may be on the meta device."""
        _, stored, factors = self._header()
        if self.architecture in ARCHITECTURES and stored != (wanted := model.num_parameters()):
            raise UsageError(f"{self.name} has {stored:,} weights where its model would use {wanted:,}; {ORIGINAL}")
        # Llama 3.1 and later slow their rotary embedding down, each frequency by a factor of its own.
        if factors is not None:
            model.get_decoder().rotary_emb.inv_freq /= factors

    def _header(self) -> _Header:
        return _read_header(self.path, self.path.stat().st_ctime_ns)

    def _complete(self, config: Any) -> None:
        def stored(key: str) -> Any:
            return self.metadata.get(f"{self.architecture}.{key}")

        width_per_head = config.hidden_size // config.num_attention_heads
        config.head_dim = stored("attention.key_length") or width_per_head
        if stored("rope.dimension_count") not in (None, config.head_dim):
            raise UsageError(f"{self.name} rotates only part of each head; {ORIGINAL}")
        if self.architecture.startswith("gemma"):
            # The file does not say so, but the 27B models scale their queries by the width of the model.
            is_27b = (self.architecture, config.num_hidden_layers) in (("gemma2", 46), ("gemma3", 62))
            config.query_pre_attn_scalar = width_per_head if is_27b else config.head_dim
        for softcap in ("attn_logit_softcapping", "final_logit_softcapping"):
            if stored(softcap):
                setattr(config, softcap, stored(softcap))

        rope = config.rope_parameters.get("full_attention", config.rope_parameters)
        scaling, factor = stored("rope.scaling.type") or "linear", stored("rope.scaling.factor")
        if scaling not in ("none", "linear", "yarn"):
            raise UsageError(f"{self.name} scales its rotary embedding by {scaling!r}; {ORIGINAL}")
        if factor and scaling != "none":
            rope.update(rope_type=scaling, factor=factor)
        if factor and scaling == "yarn":
            original = stored("rope.scaling.original_context_length") or config.max_position_embeddings
            rope.update(original_max_position_embeddings=original)


class _Header(NamedTuple):
    config: Any
    weights: int
    rope_factors: torch.Tensor | None


@lru_cache(maxsize=1)  # these readers take seconds over the vocabulary
def _read_header(path: Path, _changed_at: int) -> _Header:
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}  # which fails if the file is cut short
    factors = torch.tensor(tensors.pop(ROPE_FACTORS).data) if ROPE_FACTORS in tensors else None
    with _alone(path) as folder:
        config = AutoConfig.from_pretrained(folder, gguf_file=path.name)
    return _Header(config, sum(int(tensor.n_elements) for tensor in tensors.values()), factors)


@contextmanager
def _alone(path: Path) -> Iterator[str]:
    """A folder that holds only this file. transformers would prefer a tokenizer or an adapter that lies beside it."""
    with TemporaryDirectory(prefix="corpusppl-") as folder:
        Path(folder, path.name).symlink_to(path)
        yield folder
