"""Runs the examples in Markdown pages and docstrings."""

import doctest
import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

ROOT = Path(__file__).parents[1]
INFERENCE = ROOT / "docs" / "guides" / "inference.md"


def blocks(page):
    return re.findall(r"^```(python|pycon)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def scripts(page):
    """The blocks that have a file's name."""
    return re.findall(r'^```python title="(.*?)"\n(.*?)^```', page.read_text("utf-8"), re.M | re.S)


def run_transcript(text, names):
    test = doctest.DocTestParser().get_doctest(text, {}, "example", None, None)
    test.globs = names
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    outcome = runner.run(test, out=report.append, clear_globs=False)
    assert outcome.attempted
    assert not outcome.failed, "".join(report)


def run_page(page, monkeypatch, directory, with_hdf5=False):
    """The page's blocks as one script, in an empty directory."""
    module = module_from_spec(spec_from_file_location("example", directory / "example.py"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(directory)
    monkeypatch.syspath_prepend(directory)
    for name, text in scripts(page):
        (directory / name).write_text(text)
    assert blocks(page)
    for language, text in blocks(page):
        if "h5py" in text and not with_hdf5:
            continue
        if language == "python":
            exec(compile(text, page.name, "exec"), vars(module))
        else:
            run_transcript(text, vars(module))
