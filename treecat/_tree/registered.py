"""Classes that come with their own way to flatten: ours, JAX's, torch's and optree's."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from .._backends.registry import claim
from .._errors import Attribute
from .node import Node, Purpose, require_length, require_same_static
from .plain import optree_functions

C = TypeVar("C", bound=type)
Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Any], Any]

REGISTERED: dict[type, tuple[Flatten, Unflatten]] = {}


def jax_registry() -> Any:
    # The public is_tree_node is missing before JAX 0.10, and says yes to every namedtuple.
    return getattr(sys.modules.get("jax._src.tree_util"), "_registry", ())


def torch_registry() -> Any:
    return getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ())


class Registered(Node):
    """A class from `register_node`."""

    stored = ("static",)

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        children, self.static, *_ = self.functions()[0](first)
        self.keys = _names_of(list(children), first)

    def functions(self) -> tuple[Any, Any]:
        return REGISTERED[self.cls]

    def open(self, container: Any) -> Sequence[Any]:
        children, static, *_ = self.functions()[0](container)
        require_same_static(static, self.static)
        return require_length(list(children), len(self.keys))

    def build(self, children: Sequence[Any]) -> Any:
        return self.functions()[1](self.static, tuple(children))


class OptreeNode(Registered):
    def functions(self) -> tuple[Any, Any]:
        return optree_functions(self.cls)


class JaxNode(Registered):
    def functions(self) -> tuple[Any, Any]:
        entry = jax_registry()[self.cls]
        return entry.to_iter, entry.from_iter


class TorchNode(Registered):
    def functions(self) -> tuple[Any, Any]:
        entry = torch_registry()[self.cls]
        return entry.flatten_fn, lambda static, children: entry.unflatten_fn([*children], static)


def _names_of(children: Sequence[Any], container: Any) -> list[Any]:
    """Each child's key or attribute name where it has one, and otherwise its position."""
    known: dict[int, list[Any]] = {}
    if hasattr(container, "items") and hasattr(container, "keys"):
        named = list(container.items())
    else:
        names = getattr(container, "__dict__", None) or getattr(container, "__slots__", ())
        named = [(Attribute(name), getattr(container, name, None)) for name in names]
    for name, value in named:
        known.setdefault(id(value), []).append(name)
    return [(known.get(id(child)) or [at]).pop(0) for at, child in enumerate(children)]


def register_node(cls: C, flatten: Flatten | None = None, unflatten: Unflatten | None = None) -> C:
    """Makes exactly this class a container, and returns it, so that it can be a decorator.

    It wins over every automatic rule, may be called again, and is seen only by treecat.

    Args:
        cls: The class. Without the two functions it needs a method `tree_flatten()` and a class
            method `tree_unflatten(static, children)`.
        flatten: Gives an object's `(children, static)`. Static data must be equal in all items.
        unflatten: Builds an object from `static` and `children`.

    Examples:
        >>> class Audio:
        ...     def __init__(self, samples, rate):
        ...         self.samples, self.rate = samples, rate
        >>> _ = treecat.register_node(
        ...     Audio,
        ...     lambda audio: ([audio.samples], audio.rate),
        ...     lambda rate, children: Audio(children[0], rate),
        ... )
        >>> joined = treecat.cat([Audio(np.zeros(3), 16_000), Audio(np.ones(2), 16_000)])
        >>> joined.samples.shape, joined.rate
        ((5,), 16000)
    """
    if flatten is None and unflatten is None:
        flatten = getattr(cls, "tree_flatten", None)
        unflatten = getattr(cls, "tree_unflatten", None)
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise TypeError(
            "register_node needs a class with tree_flatten and tree_unflatten, "
            "or a class and both functions."
        )
    REGISTERED[cls] = flatten, unflatten
    try:
        claim(cls, None)
    except TypeError:
        del REGISTERED[cls]
        raise
    return cls
