"""Names of materials and textures that a mesh file gives relative to its own folder."""

import os
from pathlib import Path


def relinked(name: str, old_folder: Path, new_file: Path) -> str:
    """The name by which `new_file` finds what `name` meant in `old_folder`."""
    if Path(name).is_absolute() or not os.path.isfile(old_folder / name):  # noqa: PTH113 (Path raises on long names)
        return name
    if old_folder.anchor != new_file.anchor:  # Another drive.
        return (old_folder / name).as_posix()
    return Path(os.path.relpath(old_folder / name, new_file.parent)).as_posix()
