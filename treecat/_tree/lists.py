"""Is a list rows or fields?"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, Literal

from .._errors import Fault, Path
from .._leaves.array import ArrayKind
from .._leaves.kind import Kind
from .._leaves.registry import kind_of_type
from .._leaves.scalars import SCALAR
from .options import ByPath
from .rules import rule_for
from .walk import leaves_in

Reading = Literal["rows", "fields"]
Lists = Reading | Mapping[Any, Reading] | None

_SEARCHED = 256  # a longer list with no array among this many entries is rows


def _length(kind: Kind, leaf: Any, dim: int) -> int | None:
    """The leaf's length along `dim` or, lacking that axis, its first."""
    try:
        return kind.length(leaf, dim)
    except Fault:
        return kind.length(leaf, 0) if dim else None


def _lengths(entries: Any, dim: int) -> set[int | None]:
    return {_length(kind, leaf, dim) for kind, leaf in leaves_in(entries)} - {None}


def _holds_arrays(entries: Sequence[Any], zero_d_too: bool = False) -> bool:
    found = leaves_in(list(islice(entries, _SEARCHED)))
    return any(zero_d_too or getattr(leaf, "ndim", 1) > 0 for _, leaf in found)


def _sort_of(entry: Any) -> Hashable:
    kind = kind_of_type(type(entry))
    if isinstance(kind, ArrayKind) and entry.ndim:
        dtype = entry.dtype
        is_text = getattr(dtype, "kind", "") in ("U", "S")
        return entry.ndim, dtype.kind if is_text else kind.dtype_name(dtype)
    if kind is not None:
        return "scalar" if kind is SCALAR or isinstance(kind, ArrayKind) else kind
    if not rule_for(type(entry)):
        return "scalar"
    return "sequence" if isinstance(entry, Sequence) else "mapping"


def _are_mixed(entries: Sequence[Any]) -> bool:
    present = [entry for entry in entries if entry is not None]
    sizes = {
        id(e): e.shape[0]
        for e in present
        if isinstance(kind_of_type(type(e)), ArrayKind) and e.ndim
    }
    if any(sizes.values()):  # an image without boxes often has np.array([]), which has no say
        present = [entry for entry in present if sizes.get(id(entry)) != 0]
    return len(set(map(_sort_of, present))) > 1


class ListRule:
    """The rule for batches. An answer of None waits for the length of the item's other arrays."""

    names_are_rows = True
    checks_paths = True

    def __init__(self, lists: Lists = None, dim: int = 0) -> None:
        self.option = ByPath("lists", lists, None, (None, "rows", "fields"))
        self.dim = dim

    def read(self, entries: Sequence[Any], path: Path) -> Reading | None:
        reading: Reading | None = self.option.at(path)
        return reading or self.by_itself(entries)

    def by_itself(self, entries: Sequence[Any]) -> Reading | None:
        if not _holds_arrays(entries):
            return "rows"
        if _are_mixed(entries):
            return "fields"
        return "rows" if len(_lengths(entries, self.dim)) > 1 else None

    def agreed_length(self, kinds: Sequence[Kind], leaves: Sequence[Any]) -> int | None:
        """The length of all the item's arrays and tables, if they have one."""
        lengths = set()
        for kind, leaf in zip(kinds, leaves, strict=True):
            if kind.library != "python" and kind_of_type(type(leaf)) is kind:
                lengths.add(_length(kind, leaf, self.dim))
        lengths.discard(None)
        return lengths.pop() if len(lengths) == 1 else None

    def beside(self, entries: Sequence[Any], length: int | None) -> Reading:
        """Reads a list whose arrays are equally long, beside arrays of `length`."""
        own = _lengths(entries, self.dim)
        if length is not None and (len(entries) == length) != (own == {length}):
            return "rows" if len(entries) == length else "fields"
        raise Fault(
            f"is a list of {len(entries)} entries whose arrays are alike, so each could be one row "
            "or a field with rows of its own",
            'Pass lists="rows" or lists="fields", or a dict of them by path.',
        )


class SampleRule(ListRule):
    """The rule for single samples, where "rows" is one value for each sample."""

    names_are_rows = False

    def by_itself(self, entries: Sequence[Any]) -> Reading:
        is_fields = _holds_arrays(entries, zero_d_too=True) and _are_mixed(entries)
        return "fields" if is_fields else "rows"


class DescribingRule(ListRule):
    """The rule for batches, except that it shows an ambiguous list's entries."""

    def beside(self, entries: Sequence[Any], length: int | None) -> Reading:
        try:
            return super().beside(entries, length)
        except Fault:
            return "fields"


BY_ROWS = ListRule()


def list_rule(lists: Lists, dim: int) -> ListRule:
    return BY_ROWS if lists is None and dim == 0 else ListRule(lists, dim)
