"""What a container holds, by the store's own count."""

from harness.command import Railyard
from harness.places import Place


def data_paths(place: Place, container: str = "box") -> list[str]:
    """Of the files' bytes, in any layout: no record, index or bookkeeping."""
    return [path for path in place.paths(f"{container}/")
            if "/.railyard/" not in path or "/objects/" in path or "/object-" in path]


def data_bytes(place: Place, container: str = "box") -> int:
    return sum(len(place.read(path)) for path in data_paths(place, container))


def expect_counts_agree(railyard: Railyard, place: Place, container: str = "box") -> None:
    info = railyard.json("cont", "query", place / container)
    versions = railyard.json("versions", place / container)
    assert info["version_count"] == len(versions)
    assert info["bytes"] == (sum(version["own_bytes"] for version in versions)
                             + info["held_bytes"] + info["edited_bytes"])
    assert info["stored_bytes"] == data_bytes(place, container)
