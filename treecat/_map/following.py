"""Notices an output that holds what the step computed for its batch's padding."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._backend import LeafOptions, RowNumbers
from .._cut.pad import Extents
from .._errors import Fault, Path
from .output_sizes import margins_of, sizes_of

_CONVINCING_SHIFTS = 3  # sizes, as two may differ by as much as their batches' widths by chance
_CONVINCING_RATIOS = 5
_KEPT_SIZES = 16
_ROUNDING = 1.5  # by which a strided or pooled output may miss its share of the width


class Link(NamedTuple):
    """That an output's size along an axis follows the width of a padded leaf."""

    axis: int | tuple[Any, ...]  # or where lists are within the output's rows
    source: tuple[Path, int]
    excess: int | None  # over that width. None for a size that is in proportion to it.


class Evidence(NamedTuple):
    sizes: Mapping[int, int] = {}  # by the width of the batch
    was_padded: bool = False
    holds_padding: bool = False  # other than the fill, on the join's side


Links = Mapping[Link, Evidence]


def links_after(
    links: Links | None, leaf: Any, extents: Extents, options: LeafOptions
) -> Links | None:
    """Those that one more batch bears out too. None until a batch has shown any."""
    sizes = sizes_of(leaf, options)
    if sizes is None:
        return links
    found = {}
    for axis, size in sizes.items():
        margins = cache(partial(margins_of, leaf, axis, options))
        for source, extent in extents.items():
            excess = size - extent.width
            for each in (excess, None) if excess else (0,):
                link = Link(axis, source, each)
                known = Evidence() if links is None else links.get(link)
                if known is None:
                    continue
                latest = Evidence({extent.width: size})
                if not known.holds_padding:
                    padding = extent.width - extent.lengths
                    if link.excess is None:
                        padding = padding * size // max(extent.width, 1)
                    if padding.any():
                        is_covered = _cover(margins(), np.minimum(padding, size))
                        is_clean = is_covered and extent.side == options.side
                        latest = Evidence(latest.sizes, True, not is_clean)
                if (together := _together(link, known, latest)) is not None:
                    found[link] = together
    return found


def _cover(margins: RowNumbers, padding: RowNumbers) -> bool:
    if len(margins) != len(padding):  # rows were filtered or multiplied, so any may be any
        count = min(len(margins), len(padding))
        margins, padding = np.sort(margins)[-count:], np.sort(padding)[:count]
    return bool((margins >= padding).all())


def _together(link: Link, *parts: Evidence) -> Evidence | None:
    """None if the sizes disprove the link."""
    pairs = sorted({pair for part in parts for pair in part.sizes.items()})
    if len(dict(pairs)) < len(pairs) or (link.excess is None and not _are_in_proportion(pairs)):
        return None
    if len(pairs) > _KEPT_SIZES:
        pairs = [*pairs[:-1:2], pairs[-1]]
    was_padded = any(part.was_padded for part in parts)
    return Evidence(dict(pairs), was_padded, any(part.holds_padding for part in parts))


def _are_in_proportion(pairs: Sequence[tuple[int, int]]) -> bool:
    """For widths, ascending, and their sizes."""
    widths, sizes = zip(*pairs)
    ratio = sizes[-1] / max(widths[-1], 1)
    are_close = all(abs(size - ratio * width) <= _ROUNDING for width, size in pairs)
    return are_close and list(sizes) == sorted(sizes)


def require_no_padding(links: Links, can_be_joined: bool, is_final: bool) -> None:
    """`can_be_joined` is False for arrays without a fill, which fail at their second width."""
    is_last_chance = is_final or not can_be_joined
    shown = {link: each for link, each in links.items() if _is_shown(link, each, is_last_chance)}
    for axis in {link.axis for link in shown}:
        own = {link: each for link, each in shown.items() if link.axis == axis}
        exact = [each for link, each in own.items() if link.excess == 0]
        shifted = [each for link, each in own.items() if link.excess]
        padded = [each for each in exact or shifted or own.values() if each.was_padded]
        if not can_be_joined or (padded and all(each.holds_padding for each in padded)):
            raise _fault(bool(exact), can_be_joined, isinstance(axis, tuple))


def _is_shown(link: Link, evidence: Evidence, is_last_chance: bool) -> bool:
    """Whether the sizes are unlikely to have followed the widths by chance."""
    count = len(set(evidence.sizes.values()))
    if count < 2 or link.excess == 0:
        return count >= 2
    if link.excess is not None:
        return is_last_chance or count >= _CONVINCING_SHIFTS
    is_likely = count >= _CONVINCING_SHIFTS or _have_whole_ratio(evidence.sizes)
    return count >= _CONVINCING_RATIOS or (is_last_chance and is_likely)


def _have_whole_ratio(sizes: Mapping[int, int]) -> bool:
    """As after a stride, or after repeating each entry."""
    small, large = sorted(max(sizes.items()))
    ratio = round(large / max(small, 1))
    is_repeated = all(size == ratio * width for width, size in sizes.items())
    is_strided = all(abs(width - ratio * size) < ratio for width, size in sizes.items())
    return ratio > 1 and (is_repeated or is_strided)


def _fault(is_exact: bool, can_be_joined: bool, is_within_rows: bool) -> Fault:
    remedy = "Pass trim=[<path>] to cut each row to its own length."
    if is_within_rows:
        remedy = "Return the values for each token as an output of their own, and name it in trim=."
    elif not is_exact:
        remedy = "Return a list of the rows without it, or an entry for each token with trim=."
    remedy += f" To keep those values, pass trim=[]{'' if can_be_joined else ' and pad='}."
    problem = "has a width that follows its batch's, so it holds what was computed for the padding"
    return Fault(problem, remedy)
