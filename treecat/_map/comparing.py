"""Whether two outputs differ by more than rounding."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._array import ArrayBackend
from .._backend import Backend, Ragged, SameInAllRows
from .._backends.python import are_immutable
from .._backends.registry import backend_for
from .._dtypes import dtype_name, is_floating
from .._errors import Fault, Path
from .._tree.node import are_equal
from .._tree.rules import rule_for
from .._tree.schema import open_container
from .row_hashes import of_rows, of_values, shows_rows

# Of the norm of the entries that differ. Other kernels give 4e-7 in float32 and 5e-3 in bfloat16,
# and one step of training gives 8e-2.
_TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "float16": 4e-3}
_COARSEST = 2.5e-2
_OF_THE_SPREAD = 1e-5


def require_alike(old: Any, new: Any) -> None:
    """Raises a Fault at the first difference."""
    comparison = _Comparison()
    comparison.values(old, new, ())
    for path, pairs in comparison.scalars.items():
        before, after = np.array(pairs).T
        _require_close(before, after, _tolerance(before), path)


def _differs(path: Path, problem: str = "has other values") -> Fault:
    return Fault(problem).under(path)


class _Comparison:
    """The entries of a list have its path, so that its floats are judged together."""

    def __init__(self) -> None:
        self.scalars: dict[Path, list[tuple[float, float]]] = defaultdict(list)

    def values(self, old: Any, new: Any, path: Path) -> None:
        if isinstance(old, (np.floating, np.complexfloating)) and type(old) is type(new):
            old, new = np.asarray(old), np.asarray(new)
        if isinstance(old, float) and isinstance(new, float):
            return self.scalars[path].append((old, new))
        if type(old) is list and type(new) is list:
            return self._lists(old, new, path)
        backend, rule = backend_for(type(old)), rule_for(type(old))
        if shows_rows(backend) and backend_for(type(new)) is backend:
            return self._leaves(backend, old, new, path)
        if shows_rows(backend) or (backend is None and rule):
            if type(old).__name__ != type(new).__name__:
                raise _differs(path, f"was a {type(old).__name__}, and is a {type(new).__name__}")
            return self._containers(old, new, rule, path)
        is_equal = are_equal(old, new) or of_values([old]) == of_values([new])
        if not is_equal or type(old).__name__ != type(new).__name__:
            raise _differs(path)
        return None

    def _lists(self, old: Sequence[Any], new: Sequence[Any], path: Path) -> None:
        if len(old) != len(new):
            raise _differs(path, f"had {len(old)} entries, and has {len(new)}")
        has_same_types = [*map(type, old)] == [*map(type, new)]
        if not (has_same_types and are_immutable(old) and old == new):
            for pair in zip(old, new):
                self.values(*pair, path)

    def _containers(self, old: Any, new: Any, rule: str, path: Path) -> None:
        (node, children), (other, others) = (open_container(x, rule, "join") for x in (old, new))
        by_path = dict(zip(reversed(other.paths()), reversed(others)))
        if by_path.keys() != set(node.paths()):
            raise _differs(path, "has other keys or fields")
        if node.paths() != other.paths():
            others = [by_path[step] for step in node.paths()]
        for step, child, twin in zip(node.paths(), children, others):
            self.values(child, twin, path + step)

    def _leaves(self, backend: Backend, old: Any, new: Any, path: Path) -> None:
        (_, dtype, shape, *_), found = backend.summary(old), backend.summary(new)
        if shape != found.shape:
            raise _differs(path, f"had shape {shape}, and has {found.shape}")
        tolerance = None
        if isinstance(backend, ArrayBackend) and (is_floating(dtype) or is_floating(found.dtype)):
            if dtype != found.dtype:
                raise _differs(path, f"had dtype {dtype}, and has {found.dtype}")
            if dtype not in _TOLERANCES and not dtype.startswith("complex"):  # NumPy lacks it
                wide = backend.dtype_named("float32", old)
                old, new = backend.astype(old, wide), backend.astype(new, wide)
                tolerance = _COARSEST
        try:
            before, after = backend.row_values(old, 0), backend.row_values(new, 0)
        except Fault:  # a whole value need not have rows
            before, after = of_values([old]), of_values([new])
        self._rows(before, after, tolerance, path)

    def _rows(self, old: Any, new: Any, tolerance: float | None, path: Path) -> None:
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
            for key in old:
                self._rows(old[key], new[key], tolerance, path)
        elif isinstance(old, SameInAllRows) and isinstance(new, SameInAllRows):
            self.values(old.value, new.value, path)
        elif isinstance(old, Ragged) and isinstance(new, Ragged):
            if not are_equal([old.lengths, *old.inner], [new.lengths, *new.inner]):
                raise _differs(path)
            self._rows(old.values, new.values, tolerance, path)
        elif _kind(old) in "fc" and _kind(new) in "fc" and old.shape == new.shape:
            _require_close(old, new, tolerance or _tolerance(old), path)
        elif _kind(old) == _kind(new) == "O":
            self._lists(_listed(old), _listed(new), path)
        elif not np.array_equal(of_rows(old), of_rows(new)):
            raise _differs(path)


def _kind(rows: Any) -> str:
    return rows.dtype.kind if isinstance(rows, np.ndarray) else "O" if type(rows) is list else "?"


def _listed(rows: Any) -> Any:
    return rows if type(rows) is list else rows.tolist()


def _tolerance(values: Any) -> float:
    """Doubles may have come from float32. An offset, as in times, must not hide a change."""
    name = dtype_name(values.real.dtype)
    if name in _TOLERANCES and name != "float64":
        return _TOLERANCES[name]
    finite = values[np.isfinite(values)]
    with np.errstate(all="ignore"):
        if np.array_equal(finite.real.astype(np.float32), finite.real):
            return _TOLERANCES["float32"]
        spread = np.linalg.norm(finite - finite.mean()) / np.linalg.norm(finite)
    return max(_TOLERANCES["float64"], float(np.nan_to_num(spread)) * _OF_THE_SPREAD)


def _require_close(old: Any, new: Any, tolerance: float, path: Path) -> None:
    """Equal entries are left out, or a mask of large values would hide the others."""
    differs = (old != new) & ((old == old) | (new == new))
    if not differs.any():
        return
    wide = np.result_type(old, np.float64)
    a, b = old[differs].astype(wide), new[differs].astype(wide)
    with np.errstate(all="ignore"):
        scale = np.abs([a, b]).max()
        error = np.linalg.norm((a - b) / scale) / np.linalg.norm(a / scale)
        are_counts = old.itemsize >= 8 and not (np.concat([old, new], None).real % 1).any()
    if are_counts or not error <= tolerance:
        share = f", by {error:.2g} of its norm" if np.isfinite(error) else ""
        raise _differs(path, f"has other values{share}")
