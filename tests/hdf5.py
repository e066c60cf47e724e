"""h5py has no build for Python 3.15. On 3.14 it is required, like every other library."""

import importlib.util
import sys

import pytest

is_missing = sys.version_info >= (3, 15) and importlib.util.find_spec("h5py") is None
needs_hdf5 = pytest.mark.skipif(is_missing, reason="HDF5: h5py has no build for Python 3.15")
h5py = None if is_missing else importlib.import_module("h5py")
