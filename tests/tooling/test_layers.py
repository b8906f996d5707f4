"""The layer check passes what the design allows, and catches each planted violation."""

import pytest

from tools.check_layers import violations

HEADERS = (
    "include/railyard/client.hpp", "src/base/text.hpp", "src/store/store.hpp",
    "src/store/posix/file.hpp", "src/store/s3/request.hpp", "src/container/log.hpp",
    "src/front/cli/flags.hpp",
)


def check(root, file, text):
    for name, content in {**dict.fromkeys(HEADERS, ""), file: text}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return list(violations(root))


@pytest.mark.parametrize("file, include", [
    ("src/base/a.cpp", '"railyard/client.hpp"'),
    ("src/base/a.cpp", "<vector>"),
    ("src/store/s3/a.cpp", '"store/s3/request.hpp"'),
    ("src/store/s3/a.cpp", '"store/store.hpp"'),
    ("src/store/open.cpp", '"store/posix/file.hpp"'),
    ("src/front/cli/a.cpp", '"base/text.hpp"'),
])
def test_allows(tmp_path, file, include):
    assert check(tmp_path, file, f"#include {include}\n") == []


@pytest.mark.parametrize("file, include, target", [
    ("src/base/a.cpp", '"store/store.hpp"', "src/store/store.hpp"),
    ("src/base/a.cpp", "<store/store.hpp>", "src/store/store.hpp"),
    ("src/transfer/a.hpp", '"../container/log.hpp"', "src/container/log.hpp"),
    ("src/front/cli/a.cpp", '"container/log.hpp"', "src/container/log.hpp"),
    ("src/api/a.cpp", '"front/cli/flags.hpp"', "src/front/cli/flags.hpp"),
    ("src/store/s3/a.cpp", '"store/posix/file.hpp"', "src/store/posix/file.hpp"),
    ("src/store/posix/a.cpp", '"store/s3/request.hpp"', "src/store/s3/request.hpp"),
    ("include/railyard/a.hpp", '"base/text.hpp"', "src/base/text.hpp"),
])
def test_catches(tmp_path, file, include, target):
    assert check(tmp_path, file, f"\n#include {include}\n") == [
        f"{file}:2: may not include {target}"]


def test_a_new_folder_must_be_given_a_layer(tmp_path):
    assert check(tmp_path, "src/util/a.cpp", "") == ["src/util/a.cpp: is in no layer"]
