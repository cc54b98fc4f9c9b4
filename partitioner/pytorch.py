"""The backend that `torch.compile` finds under the name `partitioner`, and the way to the plans behind it.

    compiled = torch.compile(model, backend="partitioner", options={"devices": ["NPU", "CPU"]})

Importing this imports torch.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import torch

from .core.errors import OptionError
from .frontends.api import partition
from .frontends.plan import Plan
from .frontends.pytorch.compiled import CompiledGraph
from .frontends.pytorch.options import check_options

__all__ = ["backend", "plans"]

_graphs: weakref.WeakValueDictionary[int, CompiledGraph] = weakref.WeakValueDictionary()
_numbers = count()


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph of dynamo's. `options` are the arguments of `partition`, and `check_weights`."""
    check_options(options, mode, partition)
    graph = _graphs[next(_numbers)] = CompiledGraph(module, options or {}, partition)
    return graph


def plans(model: torch.nn.Module | None = None) -> list[Plan]:
    """Return the plans that calls of a compiled module have made so far, oldest graph first.

    There is one for each graph that dynamo captured. Without `model`, return all that exist.
    """
    graphs = list(_graphs.values())
    if model is None:
        return [plan for graph in graphs for use in list(graph.uses.values()) for plan in use.plans]
    if not isinstance(model, torch.nn.Module):
        raise OptionError(
            f"plans takes a module, not {model!r:.60}. For a function, call it with no argument."
        )
    if isinstance(model, torch._dynamo.OptimizedModule):
        chosen = torch._dynamo.eval_frame.innermost_backend(model.dynamo_ctx.callback)
        graphs = [
            graph for graph in graphs if graph.options == getattr(chosen, "kwargs", {}).get("options", {})
        ]
    own = {id(each) for each in (*model.modules(), *model.parameters())}
    uses = (use for graph in graphs for key, use in list(graph.uses.items()) if not own.isdisjoint(key))
    return [plan for use in uses for plan in use.plans]
