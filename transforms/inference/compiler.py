"""torch.compile for one back end on one device, without its silent fall to eager mode."""

import logging
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from ...schemas.errors import first_line

logger = logging.getLogger(__name__)


class Compiler:
    """Runs functions compiled, for any number of rows. Once compiling fails, it says so and runs them as they are."""

    def __init__(self) -> None:
        self.has_failed = False

        def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # Dynamo keeps its graphs on the code object, eight at most. With a copy of the code, each device and each
        # model has its own eight. `fullgraph` makes it an error to need more, or to leave a part uncompiled.
        own_copy = FunctionType(call.__code__.replace(), globals())
        self._call = torch.compile(own_copy, dynamic=True, fullgraph=True)

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The first tensor among `args` is [..., rows, width]. Each width is compiled anew, which gives wide loads."""
        first = next(argument for argument in (*args, *kwargs.values()) if isinstance(argument, Tensor))
        if first.shape[-2] > 1 and not self.has_failed:  # Dynamo would compile a size of one anew
            from torch._dynamo import exc, mark_static

            mark_static(first, first.ndim - 1)
            try:
                return self._call(function, *args, **kwargs)
            except (exc.TorchDynamoException, exc.FailOnRecompileLimitHit) as error:
                self.has_failed = True
                reason = first_line(getattr(error, "inner_exception", error))
                logger.warning("Scoring goes on more slowly, without torch.compile: %s", reason)
        return function(*args, **kwargs)

    def compile_layer(self, layer: nn.Module) -> None:
        """Unlike `Module.compile`, this makes no reference cycle, which would keep the weights on the GPU."""
        forward, reference = type(layer).forward, weakref.ref(layer)
        layer.forward = lambda *args, **kwargs: self.run(forward, reference(), *args, **kwargs)

    def compile_row_wise(self, layer: nn.Module) -> None:
        """For a layer that treats each row alone. The rows are laid end to end, so any batch takes the same graph."""
        forward, reference = type(layer).forward, weakref.ref(layer)
        layer.forward = lambda x: self.run(forward, reference(), x.flatten(0, -2)).view(x.shape)
