"""Turn a model's files into plain weights on the CPU: dequantized, with any adapter merged, and without towers."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import AutoConfig

from ...schemas.errors import CorpuspplError, first_line
from ...schemas.model import ModelSource
from ...schemas.protocol import Precision
from ..store.urls import display
from . import architecture, checkpoint, quantization
from .extras import require_extras
from .files import adapter_file, model_folder

if TYPE_CHECKING:
    from .adapter import Adapter
    from .gguf_file import GgufFile

logger = logging.getLogger(__name__)


class Weights:
    """Making one reads only the config, and refuses what that alone rules out."""

    def __init__(self, source: ModelSource, folder: Path) -> None:
        self.source, self.folder, self.base = source, folder, source.base or source
        self.name, self.trust = display(self.base.name), {"trust_remote_code": source.trust_remote_code}
        self.base_folder = model_folder(source.base, weights=False) if source.base else folder
        self.gguf: GgufFile | None = None
        if self.base.gguf_file:
            require_extras(display(source.name), "gguf", is_adapter=bool(source.base))
            from . import gguf_file

            self.gguf = gguf_file.GgufFile.open(self.name, self.base_folder / self.base.gguf_file)
        self.config = self.gguf.config() if self.gguf else AutoConfig.from_pretrained(self.base_folder, **self.trust)
        self.quantization = "gguf" if self.gguf else quantization.method_of(self.config)
        architecture.require_causal(self.name, self.config)
        quantization.require_supported(self.name, self.config)
        require_extras(display(source.name), self.quantization, is_adapter=bool(source.base))

    def count_parameters(self) -> int:
        """Of the language model as the config describes it, with all its experts."""
        model = self._skeleton(None)
        architecture.drop_towers(model)
        return int(model.num_parameters())

    def check(self) -> int:
        """Refuse what `load` would, from names and shapes alone if possible. Gives the number of parameters."""
        adapter = self._fetch()
        model, report = self._skeleton(adapter), None
        if not self.gguf:
            tensors = checkpoint.stored_shapes(self.name, self.base_folder, self.config)
            quantization.require_scales(self.name, self.config, tensors)
        if self.quantization == "bitsandbytes":  # which keeps the shapes of its weights in the values of other tensors
            return int(self.load("bfloat16").num_parameters())
        try:
            if not self.gguf:
                options = quantization.dequantizing(model.config)
                model, report = checkpoint.rehearse_loading(model, tensors, options)
            model = self._finish(model, report, adapter)
        except CorpuspplError:
            raise
        except Exception as error:  # a quantizer or a model's own code may need real values
            logger.info("Loading the weights to check them, since their shapes did not do: %s", first_line(error))
            model = self.load("bfloat16")
        return int(model.num_parameters())

    def load(self, precision: Precision) -> Any:
        """Unless the precision is float32, the weights stay as they were stored, so they are never widened whole."""
        adapter = self._fetch()
        options = {"config": self.config, **checkpoint.LOADING_OPTIONS, **self.trust}
        if self.gguf:
            model, report = self.gguf.load(precision, **options)
        else:
            options |= quantization.dequantizing(self.config)
            dtype = "float32" if precision == "float32" else "auto"
            model, report = self._auto_class(adapter).from_pretrained(self.base_folder, dtype=dtype, **options)
        model = self._finish(model, report, adapter)
        if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # torch's fused attention would drop the cap
        return model.eval()

    def _fetch(self) -> Adapter | None:
        """Fetch the base's weights, if this is an adapter."""
        if not self.source.base:
            return None
        from .adapter import Adapter

        adapter = Adapter(display(self.source.name), adapter_file(self.folder))
        self.base_folder = model_folder(self.source.base, weights=True)
        return adapter

    def _auto_class(self, adapter: Adapter | None) -> Any:
        return architecture.auto_class(self.config, prefer_wrapper=bool(adapter and adapter.was_trained_on_wrapper))

    def _skeleton(self, adapter: Adapter | None) -> Any:
        with torch.device("meta"):
            return self._auto_class(adapter).from_config(deepcopy(self.config), dtype=torch.float32, **self.trust)

    def _finish(self, model: Any, report: dict[str, Any] | None, adapter: Adapter | None) -> Any:
        if report:
            checkpoint.require_whole(self.name, model.config, report, is_quantized=bool(self.quantization))
        if self.gguf:
            self.gguf.finish(model)
        if self.quantization == "bitsandbytes":
            model = model.dequantize()
        if adapter:
            model = adapter.merge_into(model)
        architecture.drop_towers(model)
        return model
