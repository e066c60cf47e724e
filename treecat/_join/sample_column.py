"""The columns of `stack` for what is not an array: numbers become one, and the rest a list."""

from collections.abc import Sequence
from operator import countOf
from typing import Any

from .._backends.registry import backend_for
from .._errors import OR_WHOLE, Fault
from .._tree.leaves import copy_tree
from .._tree.schema import is_rows
from .array_checks import ragged_fault
from .column import Column, ValueColumn
from .padded_rows import PackedRows
from .ragged import is_number, not_a_number, number_array, pack_numbers
from .user_rows import can_be_padded, padded_rows


class ScalarSamples(ValueColumn):
    _are_numbers: bool | None = None

    def admit(self, piece: Any, index: int) -> Any:
        # A list for mixed samples would make the batch's type depend on the samples drawn.
        if self._are_numbers not in (None, is_number(type(piece))):
            raise self.mismatch(piece)
        self._are_numbers = is_number(type(piece))
        return super().admit(piece, index)

    def append(self, piece: Any, index: int) -> None:
        if self._are_numbers and type(piece) in (int, float, bool):
            self.parts.append(piece)
        else:
            Column.append(self, piece, index)

    def join_all(self, pieces: Sequence[Any]) -> Any:
        types = set(map(type, pieces))
        return (
            number_array(pieces, types) if all(map(is_number, types)) else super().join_all(pieces)
        )

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        if self._are_numbers:
            return number_array(pieces, set(map(type, pieces)))
        return super().join(pieces, are_copies)


class TableSamples(Column):
    has_rows = False

    def admit(self, piece: Any, index: int) -> Any:
        if backend_for(type(piece)) is not self.backend:
            raise self.mismatch(piece)
        return piece

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        return list(pieces) if are_copies else copy_tree(list(pieces))


class ListSamples(Column):
    has_rows = False
    _are_numbers: bool | None = None  # the first list that is not empty decides

    def admit(self, piece: Any, index: int) -> Any:
        if type(piece) is not list and (type(piece) is tuple or not is_rows(piece)):
            raise self.mismatch(piece)
        piece = piece if type(piece) is list else list(piece)
        if piece and self._are_numbers is not False:
            are_numbers = not self.options.keeps_lists and all(
                map(is_number, set(map(type, piece)))
            )
            if self._are_numbers and not are_numbers:
                raise not_a_number(next(value for value in piece if not is_number(type(value))))
            self._are_numbers = are_numbers
        if self._are_numbers and self.options.fill is None and self.parts:
            if len(piece) != len(self.parts[0]):
                raise ragged_fault((len(piece),), (len(self.parts[0]),), 0, self.options)
        return piece if self._are_numbers else self.moved(piece)

    def copy(self, piece: Any) -> Any:
        return list(piece) if self._are_numbers else copy_tree(piece)

    def join_all(self, pieces: Sequence[Any]) -> Any:
        if countOf(map(type, pieces), list) == len(pieces):
            self.admit(pieces[0], 0)
            are_alike = countOf(map(len, pieces), len(pieces[0])) == len(pieces)
            if self._are_numbers and (are_alike or self.options.fill is not None):
                return self.join(pieces, are_copies=False)  # which checks the numbers
        return super().join_all(pieces)

    def join(self, pieces: Sequence[Any], are_copies: bool) -> Any:
        options = self.options
        are_all_empty = self._are_numbers is None and not options.keeps_lists
        if self._are_numbers or (are_all_empty and is_number(type(options.fill))):
            rows = pack_numbers(pieces, options.fill)
            if options.fill is None and not options.axis:
                return rows.values.reshape(len(pieces), -1)
            return PackedRows(rows, options).all()
        if options.fill is not None and not options.keeps_lists:
            if can_be_padded(pieces, options.fill):  # such as offset pairs
                return padded_rows(pieces, options).all()
        if options.axis and len(pieces) > 1 and all(len(piece) == len(pieces) for piece in pieces):
            raise Fault(
                f"is a list of {len(pieces)} in each of {len(pieces)} samples. The result would "
                f"have the samples first, unlike arrays at dim={options.axis}, and nothing would "
                "show it",
                f"If that is right, give it its own dim={{<path>: 0}}. {OR_WHOLE}",
            )
        return list(pieces) if are_copies else copy_tree(list(pieces))
