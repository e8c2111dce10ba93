"""The records in which LAS states a coordinate system: WKT, or GeoTIFF keys."""

import struct
from typing import Any

from malca.io.frames import CoordinateSystem

_USER, _WKT, _KEYS = "LASF_Projection", 2112, 34735
_MODEL_KEY, _GEOGRAPHIC_KEY, _PROJECTED_KEY, _USER_DEFINED = 1024, 2048, 3072, 32767
_PROJECTED, _GEOGRAPHIC = 1, 2


def states_crs(vlr: Any) -> bool:
    return vlr.user_id == _USER or (vlr.user_id, vlr.record_id) == ("liblas", _WKT)


def crs_of(header: Any) -> CoordinateSystem | None:
    vlrs = filter(states_crs, (*header.vlrs, *(header.evlrs or ())))
    records = tuple((vlr.user_id, vlr.record_id, vlr.description, bytes(vlr.record_data_bytes())) for vlr in vlrs)
    data = {number: content for _, number, _, content in records}
    wkt, directory = data.get(_WKT, b"").strip(b"\0 \n'\"").decode("utf-8", "replace"), data.get(_KEYS, b"")
    entries = struct.iter_unpack("<4H", directory[8 : len(directory) // 8 * 8])
    keys = {key: value for key, location, _, value in entries if key and not location}
    if not (wkt or keys):
        return None
    in_degrees = (
        _PROJECTED_KEY not in keys and keys.get(_MODEL_KEY, _GEOGRAPHIC * (_GEOGRAPHIC_KEY in keys)) == _GEOGRAPHIC
    )
    code = keys.get(_GEOGRAPHIC_KEY if in_degrees else _PROJECTED_KEY, 0)
    return CoordinateSystem(wkt or f"EPSG:{code}" * (0 < code < _USER_DEFINED), records, in_degrees)


def set_crs(header: Any, crs: CoordinateSystem | None, lost: list[str]) -> None:
    """Replace whatever system the header states."""
    import laspy

    if crs == crs_of(header):
        return
    for vlrs in (header.vlrs, header.evlrs or []):
        vlrs[:] = [vlr for vlr in vlrs if not states_crs(vlr)]
    records = () if crs is None else crs.las_records or _records_for(crs)
    if crs and not records:
        lost.append(f"the coordinate system {crs.text[:60]!r}, which is neither WKT nor an EPSG code")
    header.vlrs.extend(laspy.VLR(*record) for record in records)
    if header.version.minor >= 4:
        numbers = {number for _, number, _, _ in records}
        header.global_encoding.wkt = _WKT in numbers or (not records and header.point_format.id >= 6)


def _records_for(crs: CoordinateSystem) -> tuple[tuple[str, int, str, bytes], ...]:
    if crs.epsg and crs.epsg < _USER_DEFINED:
        model, key = (_GEOGRAPHIC, _GEOGRAPHIC_KEY) if crs.is_in_degrees else (_PROJECTED, _PROJECTED_KEY)
        return (
            (
                _USER,
                _KEYS,
                "GeoTIFF keys",
                struct.pack("<12H", 1, 1, 0, 2, _MODEL_KEY, 0, 1, model, key, 0, 1, crs.epsg),
            ),
        )
    return ((_USER, _WKT, "OGC WKT", crs.text.encode() + b"\0"),) if "[" in crs.text else ()
