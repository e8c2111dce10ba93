"""Point-cloud files. Importing this package loads NumPy and nothing heavier."""

from malca.io.atomic import atomic_write
from malca.io.cloud import PointCloud, check_not_in_degrees
from malca.io.errors import DataLossWarning, PointFileError
from malca.io.extras import require
from malca.io.formats import SUFFIXES, check_writable, count_scans, read_points, read_scan, write_points
from malca.io.frames import CoordinateSystem, ReferenceFrame
from malca.io.parts import write_parts
from malca.io.pickles import load_pickle
from malca.io.transforms import read_transform, write_transform

__all__ = [
    "SUFFIXES",
    "CoordinateSystem",
    "DataLossWarning",
    "PointCloud",
    "PointFileError",
    "ReferenceFrame",
    "atomic_write",
    "check_not_in_degrees",
    "check_writable",
    "count_scans",
    "load_pickle",
    "read_points",
    "read_scan",
    "read_transform",
    "require",
    "write_parts",
    "write_points",
    "write_transform",
]
