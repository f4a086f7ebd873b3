"""Load a model's config, tokenizer and weights, and refuse what is not a causal language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fasteners import ReaderWriterLock

from ...schemas.errors import CorpuspplError, UsageError, first_line
from ...schemas.model import ModelSource
from ...schemas.protocol import Precision
from ..store.urls import display
from .files import model_folder
from .tokenizer_files import tokenizer_in

if TYPE_CHECKING:
    from .weights import Weights

# transformers imports lazily, and changes process-wide state such as the default dtype while it loads a model.
# A batch that ran meanwhile would be compiled anew, and Dynamo would then restore the wrong dtype for good.
# So loading takes this lock as a writer, and each batch as a reader.
loading_lock = ReaderWriterLock()


@contextmanager
def loading(source: ModelSource, what: str) -> Iterator[None]:
    """Explain a failure of transformers to load something. It raises errors of many types."""
    try:
        with loading_lock.write_lock():
            yield
    except CorpuspplError:
        raise
    except Exception as error:
        name = display(source.name)
        if "trust_remote_code" in str(error):
            raise UsageError(f"{name} runs code of its own; read it, then pass --trust-remote-code") from None
        if isinstance(error, ImportError):  # the command that installs the library comes after the first line
            raise UsageError(f"{name} needs a library: {' '.join(str(error).split())[:500]}") from None
        raise UsageError(f"cannot load the {what} of {name}: {first_line(error)}") from None


def inspect_config(source: ModelSource, folder: Path) -> tuple[int | None, str | None]:
    """The context length, if the model has one, and the method that quantized it, if any."""
    weights = _open(source, folder)
    from .architecture import context_length

    return context_length(weights.config), weights.quantization


def load_tokenizer(source: ModelSource, folder: Path) -> Any:
    """An adapter has its base's tokenizer, unless it comes with its own."""
    if source.base and not any(folder.glob("tokenizer*")):
        return load_tokenizer(source.base, model_folder(source.base, weights=False))
    with loading(source, "tokenizer"):
        if source.gguf_file and (gguf := _open(source, folder).gguf):
            return gguf.tokenizer()
        original = tokenizer_in(folder, trust_remote_code=source.trust_remote_code)
    # Without its files, transformers makes a tokenizer that has only special tokens.
    if len(original) <= len(original.added_tokens_decoder) + 1:
        raise UsageError(f"{display(source.name)} has no tokenizer files")
    return original


def count_parameters(source: ModelSource, folder: Path) -> int:
    """From the config alone."""
    with loading(source, "config"):
        return _open(source, folder).count_parameters()


def check_weights(source: ModelSource, folder: Path) -> int:
    """Refuse what `load_model` would refuse, without loading it if possible. Gives the number of parameters."""
    with loading(source, "weights"), _no_progress_bars():
        return _open(source, folder).check()


def load_model(source: ModelSource, folder: Path, precision: Precision) -> Any:
    with loading(source, "weights"), _no_progress_bars():
        return _open(source, folder).load(precision)


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    """Hide transformers' "Loading weights". Its `disable_progress_bar` would hide the bars of downloads too."""
    from transformers.utils.logging import set_tqdm_hook

    callers_hook = set_tqdm_hook(lambda tqdm, positional, named: tqdm(*positional, **named | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(callers_hook)


def _open(source: ModelSource, folder: Path) -> Weights:
    with loading(source, "config"):
        from .weights import Weights

        return Weights(source, folder)
