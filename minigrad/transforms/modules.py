"""A module as an argument: a transform puts its own Values in place of the parameters."""

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any

from .batching import bare


def is_module(x: Any) -> bool:
    return hasattr(x, "named_parameters")


def trained(module: Any) -> dict[str, Any]:
    """The parameters that are not frozen, by name."""
    named = module.named_parameters()
    return {name: x for name, x in named if getattr(bare(x, down_to=1), "node", None)}


class Replica:
    """A copy of a module with `new(parameter)` for each that is trained. It shares all else."""

    def __init__(self, module: Any, new: Callable[[Any], Any]) -> None:
        originals = module.modules()
        if any(hook.function for each in originals for hook in each._hooks):
            raise ValueError(
                "grad and stop_gradient make a copy of a module, which its hooks, or those of "
                "nn.watch, would not know for theirs: use backward(), mg.gradients(loss(model), "
                "model.parameters()) or mg.no_grad()"
            )
        self.copies = {id(x): x for x in module.parameters() + module.buffers()}
        for each in originals:
            holders = {member.name.partition(".")[0] for member in each._own_members()}
            for name, item in vars(each).items():
                owner = item.__self__ if type(item) is MethodType else item
                if name not in holders and id(owner) not in map(id, originals):
                    self.copies[id(item)] = item
        # The results of ops that it holds, such as `self.w.T`, still come from the originals.
        self.results = {x.item.node for x in module._members() if x.role == "result"} - {None}
        for x in trained(module).values():
            self.copies[id(x)] = new(x)
            self.copies[id(x)].in_a_layer = True  # so that the copy's `parameters()` lists it
        self.module = copy.deepcopy(module, self.copies)
        self.before = [(each, dict(vars(self.copies[id(each)]))) for each in originals]

    def hand_back(self) -> None:
        """Give the original any attribute that a call has set on the copy, such as a state."""
        ours = set(map(id, self.copies.values()))
        for original, before in self.before:
            for name, item in vars(self.copies[id(original)]).items():
                if name in before and item is before[name]:
                    continue
                if not (id(item) in ours and (is_module(item) or hasattr(item, "in_a_layer"))):
                    setattr(original, name, item)
