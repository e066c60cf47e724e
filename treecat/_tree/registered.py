"""Classes that come with their own way to flatten: ours, JAX's, torch's and optree's."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._backends.registry import claim
from .._errors import Attribute
from .._private import private
from .node import Node, Purpose, are_equal, require_length, require_same_static
from .plain import optree_functions

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Any], Any]

REGISTERED: dict[type, tuple[Flatten, Unflatten]] = {}


def is_jax_node(cls: type) -> bool:
    if sys.modules.get("jax") is None:
        return False
    import jax

    if not jax.tree_util.is_tree_node(cls):
        return False
    if not issubclass(cls, tuple):
        return True
    try:  # JAX also opens a namedtuple that is not registered, but keeps no static data for it
        return _jax_layer(cls, (), 0).node_data()[1] is not None
    except ValueError:  # it was registered with static fields
        return True


def _jax_layer(cls: type, static: Any, size: int) -> Any:
    util = sys.modules["jax"].tree_util
    children = [util.tree_structure(0)] * size
    return util.PyTreeDef.from_node_data_and_children(
        util.default_registry, (cls, static), children
    )


def torch_registry() -> Mapping[type, Any]:
    if sys.modules.get("torch") is None:
        return {}
    import torch

    pytree = private(torch.utils, "_pytree", "torch")
    return private(pytree, "SUPPORTED_NODES", "torch")  # type: ignore[no-any-return]


class Registered(Node):
    """A class from `register_node`."""

    stored = ("static",)

    def __init__(self, first: Any, purpose: Purpose) -> None:
        self.cls = type(first)
        children, self.static, *_ = self.functions()[0](first)
        self.keys = self._keys(list(children), first)
        self._fields = self._other_fields(first)

    def _keys(self, children: Sequence[Any], container: Any) -> list[Any]:
        """Each child's key or attribute name where it has one, and otherwise its position."""
        names = _names_of(children, container)
        uses = Counter(map(id, children))
        # One object may be in several places, as after `labels = ids`.
        unclear = [at for at, own in enumerate(names) if len(own) * uses[id(children[at])] > 1]
        if unclear:
            by_position = self._names_by_position(container, len(children))
            for at in unclear:
                names[at] = by_position[at]
        return [own[0] if own else at for at, own in enumerate(names)]

    def _names_by_position(self, container: Any, size: int) -> list[list[Any]]:
        markers = [object() for _ in range(size)]
        try:
            return _names_of(markers, self.build(markers))
        except Exception:  # the class checks its children, so it is safe only to number them
            return [[] for _ in markers]

    def functions(self) -> tuple[Any, Any]:
        return REGISTERED[self.cls]

    def open(self, container: Any) -> Sequence[Any]:
        children, static, *_ = self.functions()[0](container)
        if not are_equal(static, self.static):
            require_same_static(self._other_fields(container), self._fields)  # it names the field
            require_same_static(static, self.static)
        return require_length(list(children), len(self.keys))

    def _other_fields(self, container: Any) -> dict[str, Any]:
        names = getattr(self.cls, "__dataclass_fields__", ())
        return {name: getattr(container, name, None) for name in names if name not in self.keys}

    def build(self, children: Sequence[Any]) -> Any:
        container = self.functions()[1](self.static, tuple(children))
        if hasattr(self.cls, "__post_init__"):
            self._put_back(children, container)
        return container

    def _put_back(self, children: Sequence[Any], container: Any) -> None:
        """Undoes what __post_init__ did to the fields, which have been through it once already."""
        found = list(self.functions()[0](container)[0])
        if len(found) == len(children):
            for names, value, child in zip(_names_of(found, container), found, children):
                if value is not child and len(names) == 1:
                    object.__setattr__(container, names[0], child)


class OptreeNode(Registered):
    def functions(self) -> tuple[Any, Any]:
        return optree_functions(self.cls)


class JaxNode(Registered):
    def functions(self) -> tuple[Any, Any]:
        return sys.modules["jax"].tree_util.flatten_one_level, self._unflatten

    def _names_by_position(self, container: Any, size: int) -> list[list[Any]]:
        util = sys.modules["jax"].tree_util
        keys = [key for key, _ in util.flatten_one_level_with_keys(container)[0]]
        if all(isinstance(key, util.GetAttrKey) for key in keys):
            return [[Attribute(key.name)] for key in keys]
        return super()._names_by_position(container, size)

    def _unflatten(self, static: Any, children: Sequence[Any]) -> Any:
        return _jax_layer(self.cls, static, len(children)).unflatten(children)


class TorchNode(Registered):
    def functions(self) -> tuple[Any, Any]:
        entry = torch_registry()[self.cls]
        return entry.flatten_fn, lambda static, children: entry.unflatten_fn([*children], static)


def _names_of(children: Sequence[Any], container: Any) -> list[list[Any]]:
    """For each child, the keys or attributes of the container that hold it."""
    known: dict[int, list[Any]] = {}
    if hasattr(container, "items") and hasattr(container, "keys"):
        named = list(container.items())
    else:
        names = getattr(container, "__dict__", None) or getattr(container, "__slots__", ())
        named = [(Attribute(name), getattr(container, name, None)) for name in names]
    for name, value in named:
        known.setdefault(id(value), []).append(name)
    return [known.get(id(child), []) for child in children]


def register_node[C: type](
    cls: C, flatten: Flatten | None = None, unflatten: Unflatten | None = None
) -> C:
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
