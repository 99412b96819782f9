"""The Python examples in the README and the manual run as they stand."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUN_ELSEWHERE = ROOT / "docs" / "pytorch.md"
"""tests/pytorch/test_manual.py runs its examples, since some of them download models."""
DOWNLOADING = ROOT / "README.md", ROOT / "docs" / "chat.md", ROOT / "docs" / "checkpoints.md"
PAGES = [
    *(pytest.param(page, marks=pytest.mark.download) for page in DOWNLOADING),
    *(
        page
        for page in sorted(ROOT.glob("docs/*.md"))
        if page not in (RUN_ELSEWHERE, *DOWNLOADING) and BLOCK.search(page.read_text("utf-8"))
    ),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    """A page is one script, run beside a copy of examples/. Its lines keep their numbers."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text(script, "utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_rule_in_the_readme_passes_its_test(tmp_path):
    text = (ROOT / "README.md").read_text("utf-8")
    (rule,) = (block for block in BLOCK.findall(text) if "@rule" in block)
    (test,) = re.findall(r"^```mlir\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    (tmp_path / "rules.py").write_text(rule, "utf-8")
    (tmp_path / "test.mlir").write_text(test, "utf-8")
    command = test.splitlines()[0].removeprefix("// RUN: ").replace("%s", "test.mlir")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)


def sections_of(page):
    """The names by which a link leads to each heading, as GitHub makes them."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda x: x.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose):
        name, _, section = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (section and section not in sections_of(target)):
            broken.append(link)
    assert broken == []


def test_the_architecture_page_shows_the_real_ir():
    script = runpy.run_path(ROOT / "docs" / "update_walk.py")
    text = script["PAGE"].read_text("utf-8")
    assert text == script["page"](), "run python docs/update_walk.py"
    assert {match[2] for match in script["LISTING"].finditer(text)} == set(script["listings"]())
