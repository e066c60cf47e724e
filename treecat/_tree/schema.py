"""A schema: a tree's structure, and the backend and options of each leaf. One walker makes it."""

import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from .._backend import Backend, LeafOptions
from .._backends.python import IMMUTABLE, ROWS, SCALAR, WHOLE, are_immutable, may_have_rows
from .._backends.registry import backend_for, backends_for
from .._errors import Fault, Path
from .node import Node, Purpose, Root
from .options import Options, Reading
from .plain import MAX_DEPTH, PLAIN, Plain, open_plain, too_deep
from .records import Fields, Tuple
from .rules import NODES, is_container, rule_for
from .structure import Structure

_SAMPLED = 17  # entries that show whether a tuple is one of scalars
_RECORD_DEPTH = 3  # to which containers of scalars count as scalars
ANY_ROWS = -1  # for a step that may filter or multiply the rows of its batch
_ROOT = Root()


class Decision(NamedTuple):
    """How the list or tuple at a path is read."""

    reading: Reading
    check: Callable[[Any], None] | None = None  # for the fields of later items


class Unread(NamedTuple):
    """A list or tuple that could be rows or fields. Until that is decided, it is a leaf of rows."""

    position: int
    path: Path
    is_in_list: bool  # as a field


class Schema:
    __slots__ = ("backends", "has_lists", "has_read_files", "options", "structure", "unread")
    structure: Structure
    backends: list[Backend]
    options: list[LeafOptions]
    unread: Sequence[Unread]
    has_lists: bool
    has_read_files: bool  # whether opening a container has read its arrays into memory

    def paths(self) -> list[Path]:
        return self.structure.paths()

    def map(self, function: Callable[..., Any], *by_leaf: Iterable[Any]) -> list[Any]:
        """`function` of the entries of `by_leaf` for each leaf. A Fault gets the leaf's path."""
        results: list[Any] = []
        try:
            for arguments in zip(*by_leaf):
                results.append(function(*arguments))
        except Fault as fault:
            raise self.locate(fault, len(results)) from None
        return results

    def locate(self, fault: Fault, position: int) -> Fault:
        return fault.under(self.paths()[position])

    def require_paths_used(self, options: Options) -> None:
        """Raises for a path in an option that matches nothing."""
        if options.varies:
            paths = self.paths()
            for option in options.all:
                option.require_used(paths)


def flatten(
    tree: Any,
    options: Options,
    purpose: Purpose,
    decisions: Mapping[Path, Decision] = {},
    batch_rows: int | None = None,
) -> tuple[Schema, list[Any]]:
    """The tree's schema and its leaves. `batch_rows` is for a step's output."""
    schema = Schema()
    schema.unread, schema.has_lists, schema.has_read_files = (), False, False
    is_child = _stops_at_rows if purpose == "map" else _stops_at_lists
    is_plain = type(tree) in PLAIN and not options.whole.varies
    node, leaves = open_plain(tree, is_child, 0) if is_plain else (_ROOT, [tree])
    backends = schema.backends = backends_for(leaves)
    if None in backends or options.whole.varies:
        walker = _Walker(schema, options, purpose, decisions, is_child, batch_rows)
        structure, leaves = walker.walk(node, leaves, backends, ()), walker.leaves
        schema.structure = structure.inner.get(0, structure) if node is _ROOT else structure
    else:
        schema.structure = Structure(node, {}, len(leaves))
    if options.uniform is None:
        schema.options = options.of_leaves(schema.paths())
    else:
        schema.options = [options.uniform] * len(leaves)
    if options.names_axes:
        schema.options = schema.map(_with_own_axis, schema.backends, leaves, schema.options)
    return schema, leaves


def _with_own_axis(backend: Backend, leaf: Any, options: LeafOptions) -> LeafOptions:
    """A name in `dim` is xarray's. Other leaves must leave no doubt about their axis."""
    if backend.has_named_axes or not isinstance(options.axis, str):
        return options
    if backend.stacks and len(backend.summary(leaf).shape or ()) > 1:
        problem = f"has no names for its axes, so there is no dim={options.axis!r}"
        raise Fault(problem, "Give its path a number in dim=.")
    return options._replace(axis=0)


def _stops_at_lists(value: Any) -> bool:
    """Ends a plain layer also at a tuple that may be one of scalars."""
    cls = type(value)
    return cls not in PLAIN or (cls is tuple and not (value and getattr(value[0], "ndim", 0)))


def _stops_at_rows(value: Any) -> bool:
    """Goes into lists too, but not empty ones, or long ones of scalars or flat lists or dicts."""
    cls = type(value)
    if cls is not list:
        return cls not in PLAIN
    if len(value) < _SAMPLED or are_immutable(value):
        return not 0 < len(value) < _SAMPLED
    types = set(map(type, value))
    if types != {list} and types != {dict}:
        return False
    values = chain.from_iterable(value if types == {list} else map(dict.values, value))
    return IMMUTABLE.issuperset(map(type, values))


def _has_no_rows(value: Any, depth: int) -> bool:
    """Whether it is a scalar or, within `depth`, a container of nothing else."""
    backend = backend_for(type(value))
    if backend is not None:
        return not backend.has_rows or getattr(value, "ndim", 1) == 0
    rule = rule_for(type(value))
    if not rule:
        return not may_have_rows(value)
    if not depth or rule == "list":
        return False
    children = open_container(value, rule, "cut")[1]
    return all(_has_no_rows(child, depth - 1) for child in children[:_SAMPLED])


def is_tuple_of_scalars(value: Any, depth: int = 0) -> bool:
    return all(_has_no_rows(entry, depth) for entry in value[:_SAMPLED])


def fits_batch(value: Any, rows: int | None) -> bool:
    """Whether a tuple could have a scalar or a record for each row, as `zip` would give it."""
    if rows not in (len(value), ANY_ROWS) or not is_tuple_of_scalars(value, _RECORD_DEPTH):
        return False
    if rows == ANY_ROWS:
        return not all(type(entry) is tuple for entry in value)
    return not is_square(value, rows)  # then those within it could


def is_square(value: Any, rows: int | None, classes: tuple[type, ...] = (tuple,)) -> bool:
    """Whether it has an entry for each row, and so has each of those."""
    return len(value) == rows and all(type(x) in classes and len(x) == rows for x in value)


def open_container(container: Any, rule: str, purpose: Purpose) -> tuple[Node, Sequence[Any]]:
    """One layer of a container. A list is opened as fields."""
    if rule == "plain" and type(container) is not tuple:
        return open_plain(container, lambda value: value is not container, 0)
    node = (Tuple if rule == "plain" else NODES[rule])(container, purpose)
    return node, node.open(container)


class _Walker:
    def __init__(
        self,
        schema: Schema,
        options: Options,
        purpose: Purpose,
        decisions: Mapping[Path, Decision],
        is_child: Callable[[Any], bool],
        batch_rows: int | None,
    ) -> None:
        self.leaves: list[Any] = []
        self._unread: list[Unread] = []
        self._schema, self._options, self._purpose = schema, options, purpose
        self._decisions, self._is_child, self._batch_rows = decisions, is_child, batch_rows
        schema.backends, schema.unread = [], self._unread

    def walk(
        self, node: Node, children: Sequence[Any], backends: list[Any], path: Path
    ) -> Structure:
        leaves, found, whole = self.leaves, self._schema.backends, self._options.whole
        inner: dict[int, Structure] = {}
        paths, before = None, len(leaves)
        if None not in backends and not whole.varies:
            leaves += children
            found += backends
            return Structure(node, inner, len(backends))
        for position, (child, backend) in enumerate(zip(children, backends)):
            if backend is None or whole.varies:
                paths = paths or node.paths()
                place = path + paths[position]
                try:
                    is_whole = whole.varies and whole.at(place)
                    opened = WHOLE if is_whole else backend or self._open(child, place, node)
                except Fault as fault:
                    raise fault.under(place) from None
                if isinstance(opened, tuple):
                    inner[position] = self.walk(
                        opened[0], opened[1], backends_for(opened[1]), place
                    )
                    continue
                backend = opened
                is_list = type(child) is list or (
                    self._purpose == "cut" and isinstance(child, list)
                )
                if (
                    backend is ROWS
                    and not is_list
                    and type(child) not in (tuple, range, array.array)
                ):
                    child = list(child)
            leaves.append(child)
            found.append(backend)
        return Structure(node, inner, len(leaves) - before)

    def _open(self, value: Any, path: Path, parent: Node) -> Backend | tuple[Node, Sequence[Any]]:
        """The node and children of a container, or else the backend of a leaf."""
        cls, purpose = type(value), self._purpose
        rule = rule_for(cls)
        if not rule:
            return ROWS if purpose == "cut" and cls in (range, array.array) else SCALAR
        if len(path) >= MAX_DEPTH:
            raise too_deep()
        if purpose == "map":
            if cls is list and (isinstance(parent, Plain) or _stops_at_rows(value)):
                return ROWS
        elif rule == "list" or (cls is tuple and self._may_be_rows(value, path)):
            return self._open_sequence(value, rule, path, parent)
        self._schema.has_read_files |= rule == "archive"
        if (rule == "plain" or cls is list) and not self._options.whole.varies:
            if not self._is_child(value):
                return open_plain(value, self._is_child, len(path))
        return open_container(value, rule, purpose)

    def _may_be_rows(self, value: tuple[Any, ...], path: Path) -> bool:
        if self._purpose == "cut":
            return is_tuple_of_scalars(value, _RECORD_DEPTH)
        if self._purpose == "stack":
            return False
        if path in self._decisions or are_strings(value) or fits_batch(value, self._batch_rows):
            return True
        lists = self._options.lists
        if lists.at(path) != "rows":
            return False
        if lists.varies and lists.names(path) and is_square(value, self._batch_rows):
            raise Fault(
                f'is {len(value)} tuples of {len(value)}, so "rows" could mean it or each of them',
                "If it has a tuple for each row, make it a list. If not, name those in lists=.",
            )
        return all(map(is_scalar, value))

    def _open_sequence(
        self, value: Any, rule: str, path: Path, parent: Node
    ) -> Backend | tuple[Node, Sequence[Any]]:
        lists, decision = self._options.lists, self._decisions.get(path)
        self._schema.has_lists |= rule == "list"
        declared = lists.at(path)
        is_left_open = rule != "list" and not lists.varies and fits_batch(value, self._batch_rows)
        is_meant = rule == "list" or (lists.names(path) and not is_left_open)
        if decision is None and declared and is_meant:
            decision = Decision(declared)
        if decision is None:
            self._unread.append(Unread(len(self.leaves), path, isinstance(parent, Fields)))
        if decision is None or decision.reading == "rows":
            return ROWS
        node, children = open_container(value, rule, self._purpose)
        if isinstance(node, Fields):
            node.check = decision.check
        return node, children


def are_strings(value: Sequence[Any]) -> bool:
    return all(isinstance(entry, (str, bytes)) for entry in value)


def is_rows(value: Any, is_declared: bool = False) -> bool:
    """Whether a later item's value can stand where the first had rows."""
    cls = type(value)
    if cls is tuple:
        return is_tuple_of_scalars(value, _RECORD_DEPTH) if is_declared else are_strings(value)
    return rule_for(cls) == "list"


def is_scalar(value: Any) -> bool:
    backend = backend_for(type(value))
    return not is_container(type(value)) if backend is None else not backend.has_rows
