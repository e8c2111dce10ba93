"""Telling from its first bytes that a file is not what its extension says."""

import re
from pathlib import Path

from malca.io.errors import regular_file

# What the bytes mean, the extensions that they belong under, and what to do under any other.
_SIGNATURES = [
    (rb"(\xef\xbb\xbf)?ply\s", "PLY data", (".ply",), "rename it to .ply"),
    (rb"# \.PCD|VERSION 0?\.\d", "PCD data", (".pcd",), "rename it to .pcd"),
    (rb"LASF", "LAS or LAZ data", (".las", ".laz"), 'rename it to .las or .laz, which need "laspy[lazrs]"'),
    (rb"ASTM-E57", "E57 data", (".e57",), "rename it to .e57"),
    (rb"\x93NUMPY", "a NumPy array", (".npy",), "rename it to .npy"),
    (rb"\x80\x02\x8a\x0a\x6c\xfc", "torch data", (".pth", ".pt"), "rename it to .pth"),
    (rb"glTF", "GLB data", (".glb",), "rename it to .glb"),
    (
        rb"PK\x03\x04",
        "a zip archive (.npz, .pth, .xlsx)",
        (".pth", ".pt", ".npz"),
        "save one cloud from it in its own file",
    ),
    (rb"\x1f\x8b\x08[\x00\x08]", "gzip data", (), "unpack it first"),
    (rb"CCB2", "a CloudCompare project", (), "export the cloud as PLY"),
    (rb"version https://git-lfs", "a Git LFS pointer", (), "fetch the data with `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page", (), "download the raw file again"),
    (rb"\xff\xfe(.\x00){4}|\xfe\xff(\x00.){4}", "UTF-16 text", (), "save it as UTF-8"),
]


def check_content(path: Path) -> None:
    with regular_file(path).open("rb") as file:
        start = file.read(64)
    if not start:
        raise ValueError("the file is empty")
    for pattern, content, suffixes, remedy in _SIGNATURES:
        if re.match(pattern, start) and path.suffix.lower() not in suffixes:
            raise ValueError(f"holds {content}; {remedy}")
