"""Every task of the project. `python noxfile.py` takes nox's arguments and needs only Python.

All tasks run on the Python that runs this file, and each Python has environments of its own.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENTS = ROOT / ".nox" / sysconfig.get_python_version()

if __name__ == "__main__":
    home = ENVIRONMENTS / "nox"
    venv.create(home, with_pip=True, symlinks=os.name != "nt")
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    tools = "nox>=2026.12.24", "uv>=0.14"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *tools], check=True)
    sys.exit(subprocess.call([python, "-m", "nox", "--noxfile", __file__, *sys.argv[1:]]))

import nox  # noqa: E402

nox.options.default_venv_backend = "uv"  # it links every environment's torch from one cache
nox.options.envdir = str(ENVIRONMENTS)
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = True
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
EVERY_LIBRARY = "torch,jax,strict,dask,ecosystem"


def group(*names: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, *names)


def install(session: nox.Session, package: str, *groups: str) -> None:
    # uv compiles no bytecode, so without caching it each new process would compile torch again.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.install("--editable", package, *group(*groups))


def pytest(session: nox.Session, backends: str, *arguments: str) -> None:
    options = f"--with={backends}", "--numprocesses=auto", "--maxprocesses=4", "--quiet"
    session.run("pytest", *options, *(session.posargs or arguments))


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Train and evaluate a small model through treecat."""
    install(session, ".[torch]", "demo")
    session.run("python", "docs/demo.py")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, on all code."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """mypy in strict mode, on the package."""
    install(session, ".[torch,jax]", "types")
    session.run("mypy")
    session.run("mypy", "tests/typed.py")  # the types that users get


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. A warning is an error."""
    install(session, ".", "docs")
    session.run("zensical", *(session.posargs or ["build", "--strict", "--clean"]))


@nox.session
def wheel(session: nox.Session) -> None:
    """Build a wheel from the sdist, install it, and use it outside the checkout."""
    built = Path(session.create_tmp()).resolve()
    session.run("uv", "build", "--out-dir", built, silent=True)
    session.install("--force-reinstall", max(built.glob("*.whl"), key=os.path.getmtime))
    session.chdir(built)
    session.run("python", "-I", ROOT / "tests" / "installed.py")


@nox.session
def numpy(session: nox.Session) -> None:
    """The tests with neither torch nor JAX installed."""
    install(session, ".", "test")
    pytest(session, "numpy")


@nox.session
def torch(session: nox.Session) -> None:
    """The tests with torch, and without JAX."""
    install(session, ".[torch]", "test")
    pytest(session, "torch")


@nox.session
def jax(session: nox.Session) -> None:
    """The tests with JAX, and without torch."""
    install(session, ".[jax]", "test")
    pytest(session, "jax")


@nox.session
def models(session: nox.Session) -> None:
    """Real Hugging Face models, which it downloads (1.2 GB)."""
    install(session, ".[torch]", "test", "models")
    pytest(session, "models", "tests/test_models.py")


@nox.session
def together(session: nox.Session) -> None:
    """The tests with every library at once, and the examples in the docs."""
    install(session, ".[torch,jax]", "test", "ecosystem")
    pytest(session, EVERY_LIBRARY)


@nox.session(default=False)
def alone(session: nox.Session) -> None:
    """Each test file in a process of its own, where no other can use up a warning or an import."""
    install(session, ".[torch,jax]", "test", "ecosystem")
    options = f"--with={EVERY_LIBRARY}", "--quiet"
    tests = session.run("pytest", *options, "--collect-only", silent=True).splitlines()
    files = sorted({test.partition("::")[0] for test in tests if "::" in test})

    def run(file: str) -> None:
        print(f"{file}:\n{session.run('pytest', *options, file, silent=True, log=False)}")

    with ThreadPoolExecutor(min(os.process_cpu_count(), 4)) as pool:
        list(pool.map(run, files))


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """The generated tests on 25 times as many inputs, new ones on each run."""
    install(session, ".[torch,jax]", "test", "ecosystem")
    pytest(session, "torch,jax,strict,dask", "--hypothesis-profile=long", "-m", "hypothesis")


@nox.session(default=False)
def cuda(session: nox.Session) -> None:
    """The tests with tensors on a GPU, and the GPU's benchmarks."""
    install(session, ".[torch]", "test")
    pytest(session, "torch,cuda")
    session.run("python", "-m", "benchmarks", "gpu")


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Time treecat against its peers. Add `-- --write` to update the performance page."""
    if sys.version_info >= (3, 15):
        session.error("The benchmarks read HDF5, and h5py has no build for Python 3.15. Use 3.14.")
    install(session, ".[torch,jax]", "benchmarks")
    session.run("python", "-m", "benchmarks", *session.posargs)
