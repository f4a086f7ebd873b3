"""Check the CUDA back end against float32 and time it, on random models of real shapes.

It downloads nothing, and needs only torch, transformers and numpy. From the checkout: python -m benchmarks.gpu
"""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

if find_spec("corpusppl") is None:  # a bare checkout has the same layout as the installed package
    sys.modules["corpusppl"] = ModuleType("corpusppl")
    sys.modules["corpusppl"].__path__ = [str(Path(__file__).parents[1])]

from benchmarks.measures import needed_flops, rms
from benchmarks.plain_loop import plain_loop
from benchmarks.tables import print_table
from corpusppl.schemas.protocol import ScoringProtocol
from corpusppl.transforms.arrays import Ints
from corpusppl.transforms.inference.backends import candidate_backends
from corpusppl.transforms.inference.gpus import cudnn_attention, why_no_gpu
from corpusppl.transforms.inference.hardware import release_gpu_memory
from corpusppl.transforms.inference.probe import InFloat32
from corpusppl.transforms.inference.scorer import Scorer
from corpusppl.transforms.inference.windows import Windows, cut_windows


def llama(width: int, inner: int, layers: int, vocabulary: int = 128_256, **more: Any) -> dict[str, Any]:
    shape = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers, "vocab_size": vocabulary}
    return {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, **shape, **more}


SHAPES = {
    "gpt2": {"model_type": "gpt2"},
    "llama-3.2-1b": llama(2048, 8192, 16, tie_word_embeddings=True),
    "llama-3.1-8b": llama(4096, 14336, 32),
    "tiny": llama(256, 512, 3, 5000, max_position_embeddings=128),
}
# For each kind of document, the batch sizes at which the plain loop is tried.
PLAIN_BATCHES = {"short": (128, 512), "mixed": (4, 16), "long": (4, 16)}
# The float32 check needs twice the memory, so it takes only the first layers.
FLOAT32_LAYERS = 4
CHECKED_TOKENS = 8000
INT8_RMS = 0.1

Corpus = tuple[Ints, Windows]


class Corpora:
    """Random documents. Each timing gets new ones, since repeated lengths would hide work done for each shape."""

    def __init__(self, config: Any) -> None:
        window = min(config.max_position_embeddings, 2048)
        self.protocol = ScoringProtocol("default", window, window, 0)
        self._vocabulary, self._generator = config.vocab_size, np.random.default_rng(0)

    def draw(self, kind: str, tokens: int) -> Corpus:
        window = self.protocol.window
        counts = {
            "short": self._generator.integers(5, 40, tokens),
            "mixed": self._generator.lognormal(np.log(window / 4), 1.2, tokens).astype(int) + 1,
            "long": np.full(tokens, window),
        }[kind]
        counts = counts[: np.searchsorted(np.cumsum(counts), tokens) + 1]
        return self._generator.integers(1, self._vocabulary, counts.sum()), cut_windows(counts, self.protocol)


def random_model(shape: str, device: torch.device, most_layers: int | None = None) -> Any:
    config = AutoConfig.for_model(**SHAPES[shape])
    config.num_hidden_layers = min(config.num_hidden_layers, most_layers or config.num_hidden_layers)
    torch.manual_seed(0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def timed(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


def roof(device: torch.device) -> float:
    """The sustained rate of a large product. A short burst would run faster, before the GPU reaches its power limit."""
    size, repeats = 8192 if device.type == "cuda" else 128, 1000
    left, right = torch.randn(2, size, size, device=device, dtype=torch.bfloat16)

    def multiply() -> None:
        for _ in range(repeats):
            torch.mm(left, right.T)

    multiply()
    return repeats * 2 * size**3 / timed(multiply, device)


def spelled_out(tokens: Any, windows: Windows) -> list[tuple[list[int], int]]:
    bounds = zip(windows.start, windows.first, windows.end, strict=True)
    return [([0, *tokens[start:end].tolist()], end - first) for start, first, end in bounds]


def exact_nll(model: Any, tokens: Any, windows: Windows) -> Any:
    """In float32, though the weights are widened only one at a time."""
    with InFloat32():
        return plain_loop(model, spelled_out(tokens, windows), 1)


def plain_rate(model: Any, corpus: Callable[[], Corpus], batches: tuple[int, ...]) -> float:
    """Tokens a second at the best batch size that fits. The loop too is spared cuDNN's plan for each shape."""
    rates = []
    with cudnn_attention.off(), suppress(torch.OutOfMemoryError):
        for batch in batches:
            tokens, windows = corpus()
            spelled = spelled_out(tokens, windows)
            plain_loop(model, spelled[:batch], batch)
            rates.append(len(tokens) / timed(partial(plain_loop, model, spelled, batch), model.device))
    return max(rates, default=float("nan"))


def scorer_of(model: Any, protocol: ScoringProtocol, precision: Any) -> Scorer:
    """This uses up the model, so a second back end cannot be tried."""
    device, unused = str(model.device), [model.cpu()]
    release_gpu_memory()
    backends = None if precision == "int8" else candidate_backends(torch.device(device), getattr(torch, precision))[:1]
    return Scorer(unused.pop, protocol, device, precision, backends=backends, tokenize=bytes_as_tokens)


def bytes_as_tokens(text: str) -> Ints:
    return np.frombuffer(text.encode(), np.uint8).astype(np.int32)


def errors_of(scorer: Scorer, corpus: Corpus, exact: Any) -> Any:
    return scorer.score(*corpus)[corpus[1].targets()] - exact


def measure(shape: str, device: torch.device, options: argparse.Namespace) -> tuple[list[list[object]], list[object]]:
    """The rows of the table of speeds, and the row of the table of checks."""
    corpora = Corpora(AutoConfig.for_model(**SHAPES[shape]))
    sample, model = corpora.draw("mixed", CHECKED_TOKENS), random_model(shape, device, FLOAT32_LAYERS)
    exact = exact_nll(model, *sample)
    float32_error = np.abs(errors_of(scorer_of(model, corpora.protocol, "float32"), sample, exact)).max()

    model = random_model(shape, device)
    exact = exact_nll(model, *sample)
    stock_error = rms(plain_loop(model, spelled_out(*sample), 1) - exact)
    flops_per_token = needed_flops(model, sample[1]) / len(sample[0])
    size = int(options.teraflops * 1e12 / flops_per_token)
    draws = {kind: partial(corpora.draw, kind, size) for kind in PLAIN_BATCHES}
    timed_corpora = {kind: draw() for kind, draw in draws.items()}
    flops = {kind: needed_flops(model, windows) for kind, (_, windows) in timed_corpora.items()}
    plain = {kind: plain_rate(model, draw, PLAIN_BATCHES[kind]) for kind, draw in draws.items()}

    scorer = scorer_of(model, corpora.protocol, options.precision)
    error = rms(errors_of(scorer, sample, exact))
    scorer.score(*draws["mixed"]())
    seconds = {kind: timed(partial(scorer.score, *corpus), device) for kind, corpus in timed_corpora.items()}
    speeds, most_flops = [], roof(device)
    for kind, (tokens, _) in timed_corpora.items():
        rate, share = len(tokens) / seconds[kind], flops[kind] / seconds[kind] / most_flops
        figures = f"{rate:,.0f}", f"{rate / plain[kind]:.2f}", f"{share:.0%} of {most_flops / 1e12:.0f}"
        speeds.append([shape, kind, *figures])
    if options.profile:
        with torch.profiler.profile() as profile:
            scorer.score(*draws["mixed"]())
        print(profile.key_averages().table(sort_by="self_device_time_total", row_limit=20))

    is_right = float32_error < 1e-3 and error <= (INT8_RMS if options.precision == "int8" else stock_error)
    errors = f"{float32_error:.1e}", f"{error:.4f}", f"{stock_error:.4f}"
    return speeds, [shape, scorer.backend.name, *errors, "ok" if is_right else "FAILED"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES)[:3])
    parser.add_argument("--precision", choices=["bfloat16", "float32", "int8"], default="bfloat16")
    parser.add_argument("--teraflops", type=float, default=1000, help="the arithmetic in each timing")
    parser.add_argument(
        "--device", default="cuda:0", help="cpu, with --shapes tiny --teraflops 0.01, tries this script"
    )
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda" and (reason := why_no_gpu()):
        parser.error(f"torch finds no GPU: {reason}")
    speeds, checks = zip(*(measure(shape, device, options) for shape in options.shapes), strict=True)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    header = ["shape", "documents", "tokens/s", "vs plain loop in bfloat16", "share of the roof (TFLOP/s)"]
    print_table(f"{options.precision} on {name}", header, [row for rows in speeds for row in rows])
    print_table("Errors in nats", ["shape", "back end", "float32 worst", "RMS", "stock bfloat16 RMS", ""], checks)
    return int(any(row[-1] != "ok" for row in checks))


if __name__ == "__main__":
    sys.exit(main())
