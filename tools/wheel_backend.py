"""How pip builds the Python package: with CMake, and with nothing that must be downloaded.

`--config-settings build=DIR` takes a build that is there already, such as build/release.
"""

import base64
import hashlib
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def _cmake(*words: str | Path) -> None:
    subprocess.run(["cmake", *words], check=True)


def _build(given: str | None) -> Path:
    build = ROOT / (given or f"build/{sys.implementation.cache_tag}")
    if not given:
        _cmake("-S", ROOT, "-B", build, "-GNinja", "-DBUILD_TESTING=OFF", "-DRAILYARD_MPI=OFF",
               f"-DPython_EXECUTABLE={sys.executable}")
    if not (build / "python").is_dir():
        sys.exit(f"{build} has no Python package; install pybind11-dev and python3-dev")
    _cmake("--build", build, "--target", "railyard_python")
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
        files = {f"railyard/{path.name}": path.read_bytes()
                 for path in sorted(Path(tree, "railyard").iterdir())}

    version = re.findall(r"Railyard VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
    python = f"cp{sysconfig.get_config_var('py_version_nodot')}"
    tag = f"{python}-{python}{sys.abiflags}-{re.sub('[-.]', '_', sysconfig.get_platform())}"
    info = f"railyard-{version}.dist-info"
    for name, text in {
        "METADATA": f"Metadata-Version: 2.1\nName: railyard\nVersion: {version}\n"
                    "Summary: Moves checkpoints and datasets over every NIC and gateway\n"
                    "Requires-Python: >=3.10\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: railyard\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[fsspec.specs]\nrailyard = railyard.fsspec:RailyardFileSystem\n",
    }.items():
        files[f"{info}/{name}"] = text.encode()
    records = "".join(_record(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n".encode()

    wheel = f"railyard-{version}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel
