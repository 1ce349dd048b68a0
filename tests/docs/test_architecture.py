"""The architecture page quotes what the compiler really prints, and names what really exists."""

import re

import pytest
from manual import ROOT

import minitvm as mt

PAGE = (ROOT / "docs/architecture.md").read_text()
QUOTES = re.findall(r"^```text (\w+)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("stage", ["kernels", "loops", "asm"])
def test_the_example_is_the_real_text(stage):
    (model,) = re.findall(r"^```mtvm\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)
    printed = mt.inspect(mt.load(model.encode()), stage, target="x86-64-v3")
    quotes = [quote for name, quote in QUOTES if name == stage]
    assert quotes
    for quote in quotes:
        place = 0
        for passage in re.split(r"^ *\.\.\.\n", quote, flags=re.MULTILINE):
            assert passage in printed[place:]
            place = printed.index(passage, place)


def test_the_tables_name_every_folder_and_only_real_files():
    folders = {path.name for depth in ("*/", "*/*/") for path in (ROOT / "src").glob(depth)}
    folders = {name for name in folders if "." not in name}
    table = PAGE.partition("## Folders")[2].partition("###")[0]
    assert folders <= set(re.findall(r"`(\w+)`", table))

    stems = {path.stem for path in (ROOT / "src").rglob("*.cpp")}
    for rows in re.findall(r"^\| File \|.*?\n\n", PAGE, re.DOTALL | re.MULTILINE):
        first_cells = re.findall(r"^\| (`.*?) \|", rows, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) <= stems
