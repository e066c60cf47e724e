"""Names that other libraries do not promise to keep. docs/code.md lists those in use."""

from typing import Any


def private(owner: Any, name: str, library: str) -> Any:
    """An attribute for which there is no public way. A default would give wrong results."""
    try:
        return getattr(owner, name)
    except AttributeError:
        # Not an AttributeError, which callers may take for an unset field or a damaged file.
        raise ImportError(
            f"treecat needs {name}, which this release of {library} lacks. "
            f"Upgrade treecat, or install the release of {library} that its manual names."
        ) from None
