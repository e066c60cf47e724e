"""Operations on every leaf of one tree: `convert`, `to_device` and `describe`."""

from typing import Any, Literal

import numpy as np

from ._array import ArrayBackend
from ._backend import Backend
from ._backends.registry import backend_for, conversion_target, is_convertible
from ._dtypes import dtype_name, is_floating
from ._errors import Fault, as_typed, brief
from ._tree.leaves import convert_leaf, map_leaves, move_tree
from ._tree.lookahead import schema_to_show
from ._tree.options import Lists, Paths, options_for

_HEADINGS = ("path", "library", "dtype", "shape", "device", "size")


def convert(tree: Any, library: Literal["numpy", "torch", "jax"], *, floats: Any = None) -> Any:
    """The tree with every array of numbers in one library. Other leaves stay as they are.

    NumPy and torch share memory where they can, and NumPy gets a read-only view of a JAX array.
    Between JAX and anything that can be written to, there is a copy. Resizing a tensor in place
    moves its memory, so convert it again afterwards.

    Args:
        tree: Any tree.
        library: "numpy", "torch" or "jax".
        floats: A dtype, such as "float32", to which all floating arrays are rounded.

    Raises:
        TreeError: If a value would change, or a gradient or a mask be lost.

    Examples:
        >>> treecat.convert({"x": np.array([0.1]), "name": "a"}, "torch", floats="float32")
        {'x': tensor([0.1000]), 'name': 'a'}
    """
    target = conversion_target("library", library)
    name = floats and (floats.__name__ if isinstance(floats, type) else dtype_name(floats))
    if floats is not None and not (
        is_floating(name) and target.dtype_named(name, None) is not None
    ):
        raise ValueError(
            f"floats must be a floating dtype that {library} has, not {brief(floats)}."
        )

    def change(backend: Backend, leaf: Any) -> Any:
        if not (name and is_convertible(backend, leaf) and is_floating(dtype_name(leaf.dtype))):
            return convert_leaf(backend, leaf, target)
        if target.dtype_named(dtype_name(leaf.dtype), None) is None:  # float64, for JAX
            leaf = _rounded(backend.to_numpy(leaf), "float32")
        return _rounded(convert_leaf(backend_for(type(leaf)), leaf, target), name)  # type: ignore[arg-type]

    try:
        return map_leaves(change, tree)
    except Fault as fault:
        if library == "jax" and "float64" in fault.problem:
            fault.remedy = 'Pass floats="float32" to round them, or set jax_enable_x64.'
        raise fault.explain("convert", "tree") from None


def _rounded(array: Any, name: str) -> Any:
    backend = backend_for(type(array))
    assert isinstance(backend, ArrayBackend)
    if dtype_name(array.dtype) == name:
        return array
    xp = backend.namespace(array)
    with np.errstate(all="ignore"):
        rounded = backend.astype(array, backend.dtype_named(name, array))
        is_finite = backend.is_traced(array) or xp.isfinite(xp.sum(rounded))  # one quick pass
    if not is_finite and xp.any(xp.isinf(rounded) & ~xp.isinf(array)):
        raise Fault(f"has values that are too large for {name}", "Scale or clip them first.")
    return rounded


def to_device[T](tree: T, device: Any) -> T:
    """The tree with its arrays on `device`, those in lists included.

    An array that is already there is not copied. NumPy arrays and other leaves stay as they are.

    Examples:
        >>> treecat.to_device({"x": torch.zeros(2), "name": "a"}, "meta")["x"].device
        device(type='meta')
    """
    try:
        return move_tree(tree, device)  # type: ignore[no-any-return]
    except Fault as fault:
        raise fault.explain("move", "tree") from None


def describe(tree: Any, *, lists: Lists = None, whole: Paths = None) -> str:
    """A table with a line for each leaf. It reads no values and copies nothing.

    Examples:
        >>> print(treecat.describe({"x": np.zeros((500, 4)), "names": ["a", "b"], "loss": 0.5}))
        path       library  dtype    shape     device  size
        ['x']      numpy    float64  (500, 4)  cpu     16.0 kB
        ['names']  python   list     (2,)
        ['loss']   python   float
    """
    lines = [_HEADINGS]
    try:
        schema, leaves = schema_to_show(tree, options_for(0, lists, whole))
    except Fault as fault:
        raise fault.explain("describe", "tree") from None
    for path, backend, leaf in zip(schema.paths(), schema.backends, leaves, strict=True):
        cells = _cells(backend, leaf)
        if cells[0]:
            lines.append((as_typed(path) or "(root)", backend.library, *cells))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cells(backend: Backend, leaf: Any) -> tuple[str, str, str, str]:
    try:
        _, dtype, shape, device, nbytes = backend.summary(leaf)
    except Fault:  # what cannot be cut can still be named
        return type(leaf).__name__, "?", "", ""
    return dtype, "" if shape is None else str(shape), device, _size(nbytes)


def _size(nbytes: int | None) -> str:
    if nbytes is None:
        return ""
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if nbytes >= 1000**power:
            return f"{nbytes / 1000**power:.1f} {unit}"
    return f"{nbytes} B"
