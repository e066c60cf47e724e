"""One suite for every backend. `--with` names what to test; what it names must be installed."""

import os

import pytest
from hypothesis import HealthCheck, settings

from .backends import BACKENDS, lowered_limits

DEFAULT = "torch,jax,strict,dask,ecosystem"
NEEDS = {
    "test_torch.py": {"torch"},
    "test_collate.py": {"torch"},
    "test_distributed.py": {"torch"},
    "test_jax.py": {"jax"},
    "test_mixed_libraries.py": {"torch", "jax"},
    "test_array_api.py": {"strict", "dask"},
    "test_tables.py": {"ecosystem"},
    "test_frameworks.py": {"ecosystem"},
    "test_stored_data.py": {"ecosystem"},
    "test_training.py": {"ecosystem"},
    "test_upgrade.py": {"ecosystem"},
    "test_private_names.py": {"ecosystem"},
    "test_output_laws.py": {"ecosystem"},
    "test_load_laws.py": {"ecosystem"},
    "test_columns.py": {"ecosystem"},
    "test_trainers.py": {"ecosystem"},
    "test_arrow.py": {"ecosystem"},
    "test_job_inputs.py": {"ecosystem"},
    "test_job_upgrade.py": {"ecosystem"},
    "test_large_files.py": {"ecosystem"},
    "test_loaders.py": {"torch"},
    "test_wrappers.py": {"torch"},
    "test_devices.py": {"torch"},
    "test_pandas.py": {"ecosystem"},
    "test_transformers.py": {"ecosystem"},
    "test_torchvision.py": {"ecosystem"},
    "test_docs.py": {"ecosystem"},
    "test_models.py": {"models"},
    "test_cuda.py": {"cuda"},
}

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **common)
settings.register_profile("long", max_examples=1500, derandomize=False, print_blob=True, **common)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--with",
        default=DEFAULT,
        help=f"any of numpy,{DEFAULT},models,cuda",
    )


def asked_for(config):
    names = {"numpy", *config.getoption("--with").split(",")}
    if unknown := names - {*BACKENDS, *set().union(*NEEDS.values())}:
        raise pytest.UsageError(f"--with does not know {unknown}")
    return names


def pytest_ignore_collect(collection_path, config):
    return None if NEEDS.get(collection_path.name, set()) <= asked_for(config) else True


def pytest_generate_tests(metafunc):
    if "xp" in metafunc.fixturenames:
        names = [name for name in BACKENDS if name in asked_for(metafunc.config)]
        if only := metafunc.definition.get_closest_marker("only"):
            names = [name for name in names if name in only.args]
        metafunc.parametrize("xp", [BACKENDS[name] for name in names], ids=names)


@pytest.fixture
def small_limits():
    with lowered_limits():
        yield
