"""What clang-tidy is asked does not depend on what it has found clean before."""

import importlib
import json
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "tools"


def test_a_changed_file_is_checked_beside_the_same_neighbours(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    tidy = importlib.import_module("tidy")
    monkeypatch.setattr(importlib.import_module("bundles"), "ROOT", tmp_path)
    monkeypatch.setattr(tidy, "CLEAN", tmp_path / "cache")
    monkeypatch.setattr(tidy, "fingerprint", lambda unit: unit.file.read_text())
    asked = []
    monkeypatch.setattr(tidy, "are_clean_together",
                        lambda units: asked.append([unit.file for unit in units]) or True)
    files = [tmp_path / "src/base" / name for name in ("a.cpp", "b.cpp", "c.cpp")]
    files[0].parent.mkdir(parents=True)
    for file in files:
        file.write_text(f"// {file.name}\n")
    (tmp_path / "compile_commands.json").write_text(json.dumps(
        [{"file": str(file), "directory": ".", "command": "c++ -o a.o"} for file in files]))

    assert tidy.main(tmp_path, set()) == 0
    assert tidy.main(tmp_path, set()) == 0
    assert asked == [files]
    files[1].write_text("// changed\n")
    assert tidy.main(tmp_path, set()) == 0
    assert asked == [files, files]
