"""The ways to run a batch through a model, fastest first."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..arrays import Ints, offsets_of, ranges
from . import attention, layers
from .batches import Batch, plan_by_length, plan_packed, plan_padded
from .compiler import Compiler
from .hardware import to_device
from .head import HeadReached, HeadTap, LogitCurve, TiledHead
from .probe import Traits
from .windows import Windows


class PlainBackend:
    """The model's own forward pass, one window at a time. A back end changes the model that it is given."""

    name = "plain"
    packs: ClassVar[bool] = False
    compiles: ClassVar[bool] = False
    autocasts: ClassVar[bool] = True
    is_compact: ClassVar[bool] = False
    is_reentrant = False
    """Whether several threads may run batches at once."""

    def __init__(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.device, self.dtype = model, device, dtype
        self.query_block = attention.QUERY_BLOCK[device.type]
        layers.place_weights(model, device, dtype, autocast=self.autocasts, compact=self.is_compact)

    @classmethod
    def obstacle(cls, model: Any, traits: Traits, window: int) -> str | None:
        """Why this back end cannot run the model, for reasons that the probe's scores would not show."""
        return None

    def prepare(self, first_tokens: Ints, load_model: Callable[[], Any]) -> None:
        """Get ready for windows that begin with these tokens instead of the prefix."""

    def plan(self, tokens: Ints, windows: Windows, budget: int, streams: int) -> list[Windows]:
        return plan_by_length(windows, budget=1)

    def nll(self, batch: Batch) -> Tensor:
        logits = self._forward(batch).flatten(0, 1)  # [rows, vocabulary]
        rows = to_device(batch.scored_rows[batch.target_rows], self.device).split(256)
        ids = to_device(batch.target_ids, self.device).split(256)
        loss = nn.functional.cross_entropy
        return torch.cat([loss(logits[r].float(), i, reduction="none") for r, i in zip(rows, ids, strict=True)])

    def _forward(self, batch: Batch) -> Tensor:
        # A window shorter than the longest repeats its last token, which a causal model's earlier rows cannot see.
        steps = np.minimum(np.arange(batch.lengths[-1]), batch.lengths[:, None] - 1)  # [windows, longest]
        input_ids = to_device(batch.input_ids[offsets_of(batch.lengths)[:-1, None] + steps], self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocasts and self.dtype == torch.bfloat16):
            logits: Tensor = self.model(input_ids=input_ids, use_cache=False).logits
        return logits


class BucketedBackend(PlainBackend):
    """The model's own layers on windows of equal length, and a tiled head."""

    name = "bucketed"

    def __init__(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        assert traits.curve is not None
        head = model.get_output_embeddings()
        self.compiler = Compiler() if self.compiles else None
        self.head = self._make_head(head, traits.curve, device, dtype)
        model.set_submodule(next(name for name, module in model.named_modules() if module is head), HeadTap())
        self._tune(model, traits, device, dtype)
        super().__init__(model, traits, device, dtype)

    def _make_head(self, head: nn.Linear, curve: LogitCurve, device: torch.device, dtype: torch.dtype) -> TiledHead:
        return TiledHead(head, curve, device, dtype, self.compiler)

    def _tune(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        pass

    @classmethod
    def obstacle(cls, model: Any, traits: Traits, window: int) -> str | None:
        return "its head is more than a linear layer, a scale and a soft-cap" if traits.curve is None else None

    def plan(self, tokens: Ints, windows: Windows, budget: int, streams: int) -> list[Windows]:
        return plan_by_length(windows, budget)

    def nll(self, batch: Batch) -> Tensor:
        try:
            self._forward(batch)
        except HeadReached as reached:
            hidden = reached.hidden.flatten(0, -2)[to_device(self._scored_outputs(batch), self.device)]
        else:
            raise NotImplementedError("the model does not call its head as a module")
        nll = self.head.nll(hidden, batch)
        if self.compiler and self.compiler.has_failed:
            self.name = self.name.removesuffix("+compiled")  # the run records what really ran
        return nll

    def _scored_outputs(self, batch: Batch) -> Ints:
        """Where the scored rows are among all that the model computed, padding included."""
        return ranges(np.arange(len(batch.lengths)) * batch.lengths[-1], batch.lengths)[batch.scored_rows]


class PaddedBackend(BucketedBackend):
    """Windows of nearly equal length with padding on the right, on tuned linear layers. It suits recurrent models."""

    name = "padded"
    autocasts = False
    is_reentrant = True

    def _tune(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        layers.tune_layers(model, device, dtype, last_layer=frozenset(), skipped=traits.uncalled_layers)

    @classmethod
    def obstacle(cls, model: Any, traits: Traits, window: int) -> str | None:
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope" and window > rope["original_max_position_embeddings"]:
            return "its rotary embedding depends on the longest window in a batch"
        return super().obstacle(model, traits, window)

    def plan(self, tokens: Ints, windows: Windows, budget: int, streams: int) -> list[Windows]:
        return plan_padded(windows, budget)


class PackedBackend(PaddedBackend):
    """Windows of any length end to end in one sequence, on tuned layers."""

    name = "packed"
    packs = True

    def _tune(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        model.set_attn_implementation(attention.IMPLEMENTATION)
        last_layer = layers.decoder_layers(model)[-1]
        self.last_layer = frozenset(map(id, last_layer.modules()))
        self._tune_layers(model, device, dtype)
        self.last_layer = frozenset(map(id, last_layer.modules()))  # the ids of replaced modules may be used again

    def _tune_layers(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        layers.tune_layers(model, device, dtype, self.last_layer)

    @classmethod
    def obstacle(cls, model: Any, traits: Traits, window: int) -> str | None:
        config = model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
        if kinds or any(isinstance(m, nn.Conv1d) for m in model.get_decoder().modules()):
            return "it has layers other than full or sliding attention"
        if not model.is_backend_compatible():
            return "its attention cannot be replaced"
        if traits.counts_rows:
            return "its attention depends on a row's place in the batch"
        return super().obstacle(model, traits, window)

    def plan(self, tokens: Ints, windows: Windows, budget: int, streams: int) -> list[Windows]:
        return plan_packed(tokens, windows, budget, streams)

    def _scored_outputs(self, batch: Batch) -> Ints:
        return batch.scored_rows

    def _packing(self, batch: Batch) -> attention.Packing:
        return attention.Packing(batch, self.device, self.dtype, self.last_layer, self.query_block)

    def _forward(self, batch: Batch) -> Tensor:
        input_ids = to_device(batch.input_ids, self.device)[None]
        with self._packing(batch):
            logits: Tensor = self.model(
                input_ids=input_ids,
                position_ids=to_device(batch.positions, self.device)[None],
                # Without a mask, transformers waits for the device to search the positions for boundaries.
                attention_mask=torch.ones_like(input_ids, dtype=torch.bool),
                use_cache=False,
            ).logits
        return logits


class CompiledBackend(PackedBackend):
    """The packed back end with its elementwise work fused by torch.compile. For bfloat16 on a GPU."""

    name = "packed+compiled"
    compiles = True

    def _tune(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        assert self.compiler is not None
        model.set_attn_implementation(attention.IMPLEMENTATION)
        # "auto" would choose by the number of rows, and each choice would be compiled anew.
        chosen = model.get_experts_implementation().items()
        model.set_experts_implementation({part: "grouped_mm" if way == "auto" else way for part, way in chosen})
        # The last layer skips no rows here. Sharing the others' graph saves more than that would.
        self.last_layer = frozenset()
        self._tune_layers(model, device, dtype)
        for layer in layers.decoder_layers(model):
            self.compiler.compile_layer(layer)


class CompiledPaddedBackend(PaddedBackend):
    """The padded back end for bfloat16 on a GPU. Recurrent layers loop in Python, so only the others are compiled."""

    name = "padded+compiled"
    compiles = True

    def _tune(self, model: Any, traits: Traits, device: torch.device, dtype: torch.dtype) -> None:
        assert self.compiler is not None
        super()._tune(model, traits, device, dtype)
        for layer in layers.decoder_layers(model):
            for module in layer.children():
                if layers.is_row_wise(module):
                    self.compiler.compile_row_wise(module)
                elif type(module).__name__.endswith("Attention"):
                    layers.attend_in_bfloat16(module, device)


Backend = type[PlainBackend]


def candidate_backends(device: torch.device, dtype: torch.dtype) -> list[Backend]:
    backends = [CompiledBackend, PackedBackend, CompiledPaddedBackend, PaddedBackend, BucketedBackend, PlainBackend]
    may_compile = device.type == "cuda" and dtype == torch.bfloat16
    return [backend for backend in backends if may_compile or not backend.compiles]
