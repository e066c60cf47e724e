"""Operations on every leaf of one tree: `convert`, `to_device` and `describe`."""

from typing import Any, Literal, TypeVar

from ._errors import Fault, as_typed, brief
from ._leaves.array import ArrayKind
from ._leaves.encodings import ENCODINGS
from ._leaves.kind import Kind
from ._leaves.registry import array_kind, convert_array
from ._tree.flat import Flat
from ._tree.lists import DescribingRule
from ._tree.walk import map_leaves, move_tree

T = TypeVar("T")

_LIBRARIES = ("numpy", "torch", "jax")
_HEADINGS = ("path", "library", "dtype", "shape", "device", "size")


def convert(tree: Any, library: Literal["numpy", "torch", "jax"]) -> Any:
    """The tree with every array in one library. Other leaves stay as they are.

    NumPy and torch share memory where they can, and NumPy gets a read-only view of a JAX array.
    Between JAX and anything that can be written to, there is a copy.

    Raises:
        TreeError: If a value would change, or a gradient or a mask be lost.

    Examples:
        >>> treecat.convert({"x": np.arange(3), "name": "a"}, "torch")
        {'x': tensor([0, 1, 2]), 'name': 'a'}
    """
    if library not in _LIBRARIES:
        raise ValueError(f"library must be 'numpy', 'torch' or 'jax', not {brief(library)}.")
    target = array_kind(library)

    def change(kind: Kind, leaf: Any) -> Any:
        if isinstance(kind, ArrayKind):
            return convert_array(leaf, kind, target)
        if kind.library == "tensordict" and library != "torch":
            raise Fault("is a TensorDict, which holds only tensors", "Call to_dict() on it first.")
        return leaf

    try:
        return map_leaves(change, tree)
    except Fault as fault:
        raise fault.explain("convert", "tree") from None


def to_device(tree: T, device: Any) -> T:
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


def describe(tree: Any) -> str:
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
        flat = Flat(tree, DescribingRule())
    except Fault as fault:
        raise fault.explain("describe", "tree") from None
    for path, kind, leaf in zip(flat.structure.paths(), flat.kinds, flat.leaves, strict=True):
        if kind is not ENCODINGS:
            lines.append((as_typed(path) or "(root)", kind.library, *_cells(kind, leaf)))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cells(kind: Kind, leaf: Any) -> tuple[str, str, str, str]:
    try:
        dtype, shape, device, nbytes = kind.summary(leaf)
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
