"""llama.cpp as a peer, with Q8_0 weights.

micromamba create --prefix PREFIX --channel conda-forge llama-cpp-python 'llama.cpp=*=cpu*'
"""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

PREFIX_VARIABLE = "LLAMA_CPP_PREFIX"
BATCH_TOKENS, MOST_SEQUENCES = 1024, 64


def converted_to_gguf(name: str) -> Path:
    """A GPT-2 or Llama model, without a tokenizer. Converting is not counted as start-up."""
    import gguf

    path = Path(tempfile.gettempdir(), "corpusppl-gguf", f"{name.replace('/', '--')}.gguf")
    if path.exists():
        return path
    path.parent.mkdir(exist_ok=True)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config, writer = model.config, gguf.GGUFWriter(path, model.config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_feed_forward_length(getattr(config, "intermediate_size", 4 * config.hidden_size))
    if config.model_type == "gpt2":
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for key, tensor in model.named_parameters():
        if isinstance(model.get_submodule(key.rpartition(".")[0]), Conv1D):
            tensor = tensor.t()
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # its rotary embedding pairs neighbouring channels
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        is_matrix = tensor.ndim == 2 and "wpe" not in key
        kind = gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32
        values = gguf.quantize(tensor.detach().contiguous().numpy(), kind)
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class LlamaCpp:
    def __init__(self, name: str) -> None:
        libraries = Path(os.environ[PREFIX_VARIABLE], "lib")
        os.environ["LLAMA_CPP_LIB_PATH"] = str(libraries)
        sys.path += map(str, libraries.glob("python3.*/site-packages"))
        import llama_cpp

        self.library, settings = llama_cpp, llama_cpp.llama_context_default_params()
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        path = bytes(converted_to_gguf(name))
        model = llama_cpp.llama_model_load_from_file(path, llama_cpp.llama_model_default_params())
        settings.n_ctx = settings.n_batch = BATCH_TOKENS
        settings.n_seq_max, settings.kv_unified = MOST_SEQUENCES, True
        settings.n_threads = settings.n_threads_batch = len(os.sched_getaffinity(0))
        self.context = llama_cpp.llama_init_from_model(model, settings)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.batch = llama_cpp.llama_batch_init(BATCH_TOKENS, 0, 1)

    def score(self, windows: Sequence[tuple[list[int], int]], most_sequences: int) -> Any:
        """Each window has its tokens, its last target included, and how many of them it scores."""
        groups: list[list[tuple[list[int], int]]] = [[]]
        for window in windows:
            is_full = len(groups[-1]) == min(most_sequences, MOST_SEQUENCES)
            if is_full or sum(len(ids) - 1 for ids, _ in (*groups[-1], window)) > BATCH_TOKENS:
                groups.append([])
            groups[-1].append(window)
        return np.concatenate([self._score_together(group) for group in groups])

    def _score_together(self, windows: Sequence[tuple[list[int], int]]) -> Any:
        library, batch, row = self.library, self.batch, 0
        for sequence, (ids, count) in enumerate(windows):
            for position, token in enumerate(ids[:-1]):
                batch.token[row], batch.pos[row], batch.logits[row] = token, position, position >= len(ids) - 1 - count
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                row += 1
        batch.n_tokens = row
        library.llama_memory_clear(library.llama_get_memory(self.context), False)
        if library.llama_decode(self.context, batch):
            raise RuntimeError("llama.cpp could not run the batch")
        targets = torch.tensor([token for ids, count in windows for token in ids[-count:]])
        logits = np.ctypeslib.as_array(library.llama_get_logits(self.context), (len(targets), self.vocabulary))
        pieces = zip(torch.from_numpy(logits).split(32), targets.split(32), strict=True)
        return torch.cat([torch.nn.functional.cross_entropy(*piece, reduction="none") for piece in pieces]).numpy()
