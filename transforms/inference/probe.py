"""Learn from a model's own forward pass what every faster back end has to reproduce."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...schemas.errors import UsageError
from ...schemas.protocol import Precision
from ..arrays import Floats, Ints
from .head import LogitCurve
from .layers import linear_layers
from .windows import Windows

PROBE_POSITIONS = 10
PROBE_QUERY_BLOCK = 4
FLOAT32_TOLERANCE = 1e-3  # nats, for the worst token
BFLOAT16_TOLERANCE = 0.15  # nats, for the mean
INT8_TOLERANCE = 0.12  # nats, for the root mean square. It leaves room for chance in so few tokens.
LOCAL_ATTENTION_SETTINGS = ("sliding_window", "attention_chunk_size")


@dataclass(frozen=True)
class Traits:
    """What a back end needs to know of a model, beyond its config."""

    curve: LogitCurve | None
    counts_rows: bool = False
    """Whether its attention numbers the rows itself, as Llama 4's temperature does, instead of reading positions."""
    uncalled_layers: frozenset[str] = frozenset()
    """The linear layers that it did not call. It may use their weights directly, as Mamba does."""
    calibration_texts: Ints | None = None
    """For int8: [texts, positions], each beginning with the prefix."""


@dataclass(frozen=True)
class Probe:
    tokens: Ints
    windows: Windows
    nll: Floats  # [tokens]
    traits: Traits

    def mismatch(self, nll: Floats, precision: Precision) -> str | None:
        errors = np.abs(nll - self.nll)[self.windows.targets()]
        error, limit = {
            "float32": (errors.max(), FLOAT32_TOLERANCE),
            "bfloat16": (errors.mean(), BFLOAT16_TOLERANCE),
            "int8": (np.sqrt(np.square(errors).mean()), INT8_TOLERANCE),
        }[precision]
        return None if error <= limit else f"it differs from the model's own forward pass by {error:.2g} nats"


def random_texts(vocabulary: int, count: int, positions: int) -> Ints:
    """[count, positions + 1], since the last position has a target too."""
    return np.random.default_rng(0).integers(vocabulary // 8, vocabulary // 2, (count, positions + 1))


@contextmanager
def short_sighted(model: Any, positions: int) -> Iterator[None]:
    """Shrink the model's local attention, so that texts of a few positions reach past its edge."""
    config = model.config.get_text_config()
    settings = {name: value for name in LOCAL_ATTENTION_SETTINGS if (value := vars(config).get(name))}
    vars(config).update({name: min(value, positions // 2 + 1) for name, value in settings.items()})
    try:
        yield
    finally:
        vars(config).update(settings)


def attributes_of(model: nn.Module) -> list[object]:
    """All that its modules hold. A forward pass that replaces any of it cannot run on two threads at once."""
    return [value for module in model.modules() for value in (*vars(module).values(), *module.buffers(recurse=False))]


def probe_model(model: Any, texts: Ints) -> Probe:
    """Run three short texts, [3, positions + 1], through the untouched model, in float32, in one pass on the CPU."""
    length = texts.shape[1] - 1
    shared = min((length + 1) // 2, PROBE_POSITIONS // 2)
    texts = np.array([texts[0], np.concatenate([texts[0, :shared], texts[1, shared:]]), texts[2]])

    with short_sighted(model, length), _Watch(model, length) as watch:
        logits, curve = _forward_with_ruler(model, torch.from_numpy(texts[:, :length]))
    log_probabilities = logits.log_softmax(-1)  # [3, length, vocabulary]
    if log_probabilities[:, :-1].isnan().all():
        raise UsageError("the model gives NaN for every token; its weights are probably damaged")
    if (log_probabilities[0, :shared] - log_probabilities[1, :shared]).abs().nan_to_num().max() > FLOAT32_TOLERANCE:
        raise UsageError("the model sees the tokens that it predicts; corpusppl needs a causal language model")

    nll = np.zeros(texts.shape, np.float32)
    nll[:, 1:] = -log_probabilities.gather(-1, torch.from_numpy(texts[:, 1:, None]))[..., 0]
    # The first two windows begin alike, the last two have unscored context, and the third is shorter.
    start = np.arange(3) * (length + 1)
    first, end = start + np.array([1, shared, max(shared - 1, 1)]), start + np.array([length + 1, length + 1, length])
    windows = Windows(start, first, end, np.zeros(3, bool))
    traits = Traits(curve, watch.counts_rows, frozenset(watch.uncalled_layers))
    return Probe(texts.ravel(), windows[windows.first < windows.end], nll.ravel(), traits)


class _Watch(TorchFunctionMode):
    """Sees what a forward pass does that its scores on a short text would not show. See `Traits`."""

    def __init__(self, model: nn.Module, rows: int) -> None:
        super().__init__()
        self.counts_rows, self.uncalled_layers = False, set(linear_layers(model))
        self._rows, self._attention_depth, self._hooks = rows, 0, ExitStack()
        for name, module in model.named_modules():
            if name in self.uncalled_layers:
                self._hooks.enter_context(module.register_forward_hook(partial(self._note_call, name)))
            elif type(module).__name__.endswith("Attention"):
                self._hooks.enter_context(module.register_forward_pre_hook(partial(self._step, 1)))
                self._hooks.enter_context(module.register_forward_hook(partial(self._step, -1)))

    def _note_call(self, name: str, *_: object) -> None:
        self.uncalled_layers.discard(name)

    def _step(self, inwards: int, *_: object) -> None:
        self._attention_depth += inwards

    def __exit__(self, *error: Any) -> None:
        self._hooks.close()
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.counts_rows |= func is torch.arange and self._attention_depth > 0 and len(result) == self._rows
        return result


def _forward_with_ruler(model: Any, inputs: Tensor) -> tuple[Tensor, LogitCurve | None]:
    """The logits, and what the model does after its head.

    Known values replace the head's output at the one position that no window uses. They show
    a scale or a soft-cap exactly, whatever the config calls it and however small real logits are.
    """
    head = model.get_output_embeddings()
    if type(head) is not nn.Linear:
        with torch.no_grad(), InFloat32():
            return model(input_ids=inputs, use_cache=False).logits.float(), None
    ruler = torch.logspace(-4, 6, head.out_features)
    ruler[1:-1:2] *= -1

    def insert_ruler(_module: nn.Module, _args: object, output: Tensor) -> None:
        output.view(-1, len(ruler))[-1] = ruler

    with head.register_forward_hook(insert_ruler), torch.no_grad(), InFloat32():
        logits = model(input_ids=inputs, use_cache=False).logits.float()
    response = logits[-1, -1]
    scale = float(response[0] / ruler[0])
    is_capped = response[-1] < 0.5 * scale * ruler[-1]
    curve = LogitCurve(scale, float(response[-1]) if is_capped else None)
    fits = response.shape == ruler.shape and torch.allclose(curve.apply_(ruler.clone()), response, rtol=1e-5, atol=0)
    return logits, curve if fits else None


class InFloat32(TorchFunctionMode):
    """Widens each operand as it is used, so a 16-bit model needs no float32 copy."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.embedding:  # only the rows that it picks need to be widened
            return _widened(func(*args, **kwargs or {}))
        return func(*_widened(args), **{name: _widened(value) for name, value in (kwargs or {}).items()})


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    return value.float() if isinstance(value, Tensor) and value.dtype in (torch.bfloat16, torch.float16) else value
