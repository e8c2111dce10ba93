"""Between libE57Format's tree of nodes and plain Python values."""

from types import ModuleType
from typing import Any

import numpy as np

from malca.io.extras import require
from malca.io.motion import pose_of
from malca.io.quaternions import quaternion_from_rotation, rotation_from_quaternion


def import_extra() -> ModuleType:
    return require("pye57", "pye57")


def value_of(node: Any) -> Any:
    """A dict, list, string, number or bytes; None for points. Other programs' extensions are left out."""
    libe57 = import_extra().libe57
    if isinstance(node, libe57.StructureNode):
        names = [node.get(index).elementName() for index in range(node.childCount())]
        values = {name: value_of(node[name]) for name in names if ":" not in name}
        return {name: value for name, value in values.items() if value is not None}
    if isinstance(node, libe57.VectorNode):
        return [value_of(node[index]) for index in range(node.childCount())]
    if isinstance(node, libe57.BlobNode):
        return bytes(node.read_buffer())
    if isinstance(node, libe57.ScaledIntegerNode):
        return node.scaledValue()
    return node.value() if isinstance(node, libe57.IntegerNode | libe57.FloatNode | libe57.StringNode) else None


def node_of(image: Any, value: Any) -> Any:
    libe57 = import_extra().libe57
    if isinstance(value, dict):
        node = libe57.StructureNode(image)
        for name, child in value.items():
            node.set(name, node_of(image, child))
        return node
    if isinstance(value, list):
        node = libe57.VectorNode(image, True)
        for child in value:
            node.append(node_of(image, child))
        return node
    if isinstance(value, bytes):  # Empty until `fill_blobs`.
        return libe57.BlobNode(image, len(value))
    kinds = {str: libe57.StringNode, int: libe57.IntegerNode, float: libe57.FloatNode}
    return kinds[type(value)](image, value) if type(value) in kinds else value


def fill_blobs(node: Any, value: Any) -> None:
    """Write the bytes in `value`, which is possible only once its node is part of the file."""
    if isinstance(value, bytes):
        node.write(np.frombuffer(bytearray(value), np.uint8), 0, len(value))
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            fill_blobs(node[key], child)


def pose_from(description: dict[str, Any]) -> np.ndarray:
    stated = description.get("pose", {})
    rotation = rotation_from_quaternion([stated.get("rotation", {}).get(part, 0) for part in "wxyz"])
    return pose_of(rotation, np.array([stated.get("translation", {}).get(axis, 0) for axis in "xyz"]))


def with_pose(description: dict[str, Any], pose: np.ndarray) -> dict[str, Any]:
    rotation = dict(zip("wxyz", quaternion_from_rotation(pose[:3, :3]), strict=True))
    return description | {
        "pose": {"rotation": rotation, "translation": dict(zip("xyz", pose[:3, 3].tolist(), strict=True))}
    }


def dtype_of(node: Any) -> np.dtype:
    """Of the field that a node of a prototype declares."""
    libe57 = import_extra().libe57
    if isinstance(node, libe57.IntegerNode):
        limits: list[np.iinfo] = [np.iinfo(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "i8")]
        return next(limit.dtype for limit in limits if limit.min <= node.minimum() and node.maximum() <= limit.max)
    is_single = isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE
    return np.dtype(np.float32 if is_single else np.float64)


def range_of(node: Any) -> tuple[float, float] | None:
    """The limits that a node of a prototype states, unless they are only those of a float."""
    is_scaled = isinstance(node, import_extra().libe57.ScaledIntegerNode)
    low, high = (node.scaledMinimum(), node.scaledMaximum()) if is_scaled else (node.minimum(), node.maximum())
    return (low, high) if max(-low, high) < 1e18 else None


def declaration(image: Any, dtype: np.dtype, limits: tuple[float, float] | None = None) -> Any:
    libe57 = import_extra().libe57
    if dtype.kind != "f":
        low, high = map(int, limits or (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)))
        return libe57.IntegerNode(image, max(low, min(high, 0)), low, high)
    precision = libe57.E57_SINGLE if dtype == np.float32 else libe57.E57_DOUBLE
    return libe57.FloatNode(image, float(limits[0]) if limits else 0.0, precision, *map(float, limits or ()))


def staging_for(image: Any, dtypes: dict[str, np.dtype], rows: int) -> tuple[dict[str, np.ndarray], Any]:
    """An array for each field, and the buffers by which the library reads or fills them."""
    libe57 = import_extra().libe57
    arrays = {name: np.empty(rows, "d" if dtype.kind == "f" else "q") for name, dtype in dtypes.items()}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(image, name, array, rows, True, True))
    return arrays, buffers
