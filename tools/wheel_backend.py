"""How pip builds the Python package: with CMake, and with nothing that must be downloaded.

`--config-settings build=DIR` takes a build that is there already, such as build/release.
"""

import base64
import hashlib
import io
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = re.findall(r"Railyard VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
METADATA = (f"Metadata-Version: 2.1\nName: railyard\nVersion: {VERSION}\n"
            "Summary: Moves checkpoints and datasets over every NIC and gateway\n"
            "Requires-Python: >=3.10\n")
SOURCES = ("CMakeLists.txt", "README.md", "cmake", "examples", "include", "lab", "pyproject.toml",
           "src", "tools/wheel_backend.py")


def _cmake(*words: str | Path) -> None:
    if not shutil.which("cmake") or subprocess.call(["cmake", *words]) != 0:
        sys.exit("cannot build Railyard with CMake and Ninja; './dev setup' installs what it needs")


def _build(given: str | None) -> Path:
    build = ROOT / (given or f"build/{sys.implementation.cache_tag}")
    if not given:
        _cmake("-S", ROOT, "-B", build, "-GNinja", "-DBUILD_TESTING=OFF", "-DRAILYARD_MPI=OFF",
               "-DRAILYARD_HDF5=OFF", f"-DPython_EXECUTABLE={sys.executable}")
    if not (build / "python").is_dir():
        sys.exit(f"{build} has no Python package; install pybind11-dev and python3-dev")
    _cmake("--build", build, "--target", "railyard_wheel")
    if not (build / f"python/railyard/_native{sysconfig.get_config_var('EXT_SUFFIX')}").exists():
        sys.exit(f"{build} is built for another Python; leave out --config-settings")
    return build


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def build_wheel(wheel_directory: str, config_settings: dict[str, str] | None = None,
                metadata_directory: str | None = None) -> str:
    build = _build((config_settings or {}).get("build"))
    with tempfile.TemporaryDirectory() as tree:
        _cmake("--install", build, "--component", "python", "--prefix", tree)
        paths = sorted(path for path in Path(tree).rglob("*") if not path.is_dir())
        # A wheel holds no links, so the library goes under its link's name.
        linked = {path.resolve() for path in paths if path.is_symlink()}
        files = {str(path.relative_to(tree)): path.read_bytes() for path in paths
                 if path.is_symlink() or path.resolve() not in linked}

    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    tag = f"{python}-{python}{sys.abiflags}-{re.sub('[-.]', '_', sysconfig.get_platform())}"
    info = f"railyard-{VERSION}.dist-info"
    for name, text in {
        "METADATA": METADATA,
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: railyard\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\nrailyard = _railyard_command:main\n"
                            "[fsspec.specs]\nrailyard = railyard.fsspec:RailyardFileSystem\n",
    }.items():
        files[f"{info}/{name}"] = text.encode()
    records = "".join(_record(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n".encode()

    wheel = f"railyard-{VERSION}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            is_program = name.startswith(("railyard/bin/", "railyard/libexec/"))
            entry.external_attr = (stat.S_IFREG | (0o755 if is_program else 0o644)) << 16
            archive.writestr(entry, content)
    return wheel


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    stem = f"railyard-{VERSION}"
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for name in SOURCES:
            archive.add(ROOT / name, f"{stem}/{name}",
                        filter=lambda each: None if "__pycache__" in each.name else each)
        description = tarfile.TarInfo(f"{stem}/PKG-INFO")
        description.size = len(METADATA)
        archive.addfile(description, io.BytesIO(METADATA.encode()))
    return f"{stem}.tar.gz"
