"""Every task of the project. `python noxfile.py` takes nox's arguments and needs only Python."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent

if __name__ == "__main__":
    home = ROOT / ".nox" / "nox"
    venv.create(home, with_pip=True, symlinks=os.name != "nt")
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "nox>=2025.10.14"], check=True)
    sys.exit(subprocess.call([python, "-m", "nox", "--noxfile", __file__, *sys.argv[1:]]))

import nox  # noqa: E402

nox.options.default_venv_backend = "venv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
TORCH = "torch==2.13.0"


def group(*names: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, *names)


def install(session: nox.Session, *requirements: str) -> None:
    session.install("--editable", ".", *requirements)


def pinned(*requirements: str) -> list[str]:
    return [line.replace(">=", "==") for line in requirements]


def options(backends: str) -> tuple[str, ...]:
    return f"--with={backends}", "--numprocesses=auto", "--maxprocesses=4", "--quiet"


def pytest(session: nox.Session, backends: str, *arguments: str) -> None:
    session.run("pytest", *options(backends), *(session.posargs or arguments))


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Train and evaluate a small model through treecat."""
    install(session, TORCH, "scikit-learn")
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
    install(session, TORCH, *group("types"))
    session.run("mypy")
    session.run("mypy", "tests/typed.py")  # the types that users get


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/. A warning is an error."""
    install(session, *group("docs"))
    session.run("zensical", *(session.posargs or ["build", "--strict", "--clean"]))


@nox.session
def wheel(session: nox.Session) -> None:
    """Build a wheel from the sdist, install it, and use it outside the checkout."""
    session.install("build")
    built = Path(session.create_tmp()).resolve()
    session.run("python", "-m", "build", "--outdir", built, silent=True)
    session.install("--force-reinstall", max(built.glob("*.whl"), key=os.path.getmtime))
    session.chdir(built)
    session.run("python", "-I", ROOT / "tests" / "installed.py")


@nox.session(python=PYTHONS)
def numpy(session: nox.Session) -> None:
    """The tests with neither torch nor JAX installed."""
    install(session, *group("test"))
    pytest(session, "numpy")


@nox.session
def torch(session: nox.Session) -> None:
    """The tests with torch, and without JAX."""
    install(session, TORCH, *group("test"))
    pytest(session, "torch")


@nox.session
def jax(session: nox.Session) -> None:
    """The tests with JAX, and without torch."""
    install(session, "jax", *group("test"))
    pytest(session, "jax")


@nox.session
def lowest(session: nox.Session) -> None:
    """The tests with the lowest declared version of each requirement but torch."""
    jax = PROJECT["project"]["optional-dependencies"]["jax"]
    install(session, *pinned(*PROJECT["project"]["dependencies"], *jax), *group("test"))
    pytest(session, "jax")


@nox.session(venv_backend="none")
def old_torch(session: nox.Session) -> None:
    """The tests with the lowest torch, pandas and transformers, on conda's own Python."""
    if not shutil.which("micromamba"):
        session.skip("It needs micromamba: pip's builds of an old torch take gigabytes.")
    home = ROOT / ".nox" / "old_torch"
    packages = "python=3.11", "pip", "numpy=1.26", "pytorch-cpu=2.4", "torchvision"
    if not home.exists():
        channel = "--channel=conda-forge", "--override-channels"
        session.run(
            "micromamba", "create", "--yes", "--quiet", f"--prefix={home}", *channel, *packages
        )
    python = home / "python.exe" if os.name == "nt" else home / "bin" / "python"
    libraries = "numpy==1.26.*", "pandas==2.2.*", "transformers==4.57.*", *group("test")
    session.run(python, "-m", "pip", "install", "--quiet", "--editable", ".", *libraries)
    session.run(
        python, "-m", "pytest", *options("torch,pandas,transformers,torchvision"), *session.posargs
    )


@nox.session
def models(session: nox.Session) -> None:
    """Real Hugging Face models, which it downloads (700 MB)."""
    install(session, TORCH, "transformers", *group("test"))
    pytest(session, "models", "tests/test_models.py")


@nox.session
def together(session: nox.Session) -> None:
    """The tests with every library at once, and the examples in the docs."""
    install(session, TORCH, *group("test", "ecosystem"))
    pytest(session, "torch,jax,strict,dask,ecosystem")


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """The generated tests on 25 times as many inputs, new ones on each run."""
    install(session, TORCH, *group("test", "ecosystem"))
    pytest(session, "torch,jax,strict,dask", "--hypothesis-profile=long", "-m", "hypothesis")


@nox.session(default=False)
def cuda(session: nox.Session) -> None:
    """The tests with tensors on a GPU, and the GPU's benchmarks."""
    install(session, TORCH, *group("test"))
    pytest(session, "torch,cuda")
    session.run("python", "-m", "benchmarks", "gpu")


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Time treecat against its peers. Add `-- --write` to update the performance page."""
    install(session, TORCH, *group("benchmarks"))
    session.run("python", "-m", "benchmarks", *session.posargs)
