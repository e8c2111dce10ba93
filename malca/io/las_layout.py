"""The parts of a LAS file's layout that laspy neither checks nor keeps."""

import io
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from malca.io.errors import check_holds, decoding

WAVEFORM_RECORD = ("LASF_Spec", 65535)
_VLR_HEADER_SIZE = 54
_EVLR_HEADER_SIZE = 60
_VERSION_MINOR, _WAVEFORM_POINTER, _EVLR_POINTER = 25, 227, 235
_CODER_SLACK = 4  # bytes by which two encoders may differ when they end a chunk


def check_layout(path: Path) -> None:
    """laspy loops over, and allocates for, whatever these counts say."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(247).ljust(247, b"\0")
        if not start.startswith(b"LASF"):
            raise ValueError("is not a LAS or LAZ file: it does not start with 'LASF'")
        points_offset, vlr_count = struct.unpack_from("<II", start, 96)
        check_holds(max(points_offset, vlr_count * _VLR_HEADER_SIZE, 227), size, "bytes before the points")
        position, evlr_count = struct.unpack_from("<QI", start, 235) if start[25] >= 4 else (0, 0)
        for _ in range(evlr_count):
            check_holds(position + _EVLR_HEADER_SIZE, size, "bytes")
            file.seek(position + 20)
            position += _EVLR_HEADER_SIZE + int.from_bytes(file.read(8), "little")
            check_holds(position, size, "bytes")


def check_chunk_table(path: Path, points_offset: int) -> None:
    """lazrs allocates for the number of chunks that the table states, and ends the process if that fails."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(points_offset)
        table_offset = int.from_bytes(file.read(8), "little", signed=True)
        if table_offset <= points_offset:  # A writer that could not seek puts the offset at the end.
            file.seek(size - 8)
            table_offset = int.from_bytes(file.read(8), "little")
        check_holds(table_offset + 8, size, "bytes")
        file.seek(table_offset + 4)
        check_holds(int.from_bytes(file.read(4), "little"), size, "chunks of at least a byte")


def check_point_count(path: Path, header: Any) -> None:
    """Of an uncompressed file. laspy reads as many points as the header says, however many there are."""
    size, start = path.stat().st_size, header.offset_to_point_data
    check_holds(header.point_count, (size - start) // header.point_format.size, "points")
    counted_end = start + header.point_count * header.point_format.size
    followers = [header.start_of_waveform_data_packet_record, header.start_of_first_evlr * bool(header.number_of_evlrs)]
    end = min([size, *(position for position in followers if position >= counted_end)])
    with path.open("rb") as file:
        file.seek(counted_end)
        if end - counted_end >= header.point_format.size and file.read(min(end - counted_end, 1 << 20)).strip(b"\0"):
            _refuse_count(header, f"{(end - start) // header.point_format.size:,}")


def check_compressed_count(path: Path, header: Any, laszip: bytes, last_points: np.ndarray) -> None:
    """Compare the header with the table of chunks, and the last chunk with the records that were read from it."""
    import lazrs

    with path.open("rb") as file, decoding("LAZ"):
        if laszip[0] < 2:  # No chunks.
            return
        file.seek(header.offset_to_point_data)
        settings = lazrs.LazVlr(laszip)
        chunks = [chunk for chunk in lazrs.read_chunk_table(file, settings) if chunk[1] > header.point_format.size]
        left = header.point_count - sum(count for count, _ in chunks[:-1])  # for the last chunk
        if not chunks or left <= 0:
            has_more = bool(chunks)
        elif settings.uses_variable_size_chunks():
            has_more = chunks[-1][0] > left
        elif header.point_format.id >= 6:  # Such a chunk states its count, after its first point.
            file.seek(header.offset_to_point_data + 8 + sum(size for _, size in chunks[:-1]) + header.point_format.size)
            has_more = int.from_bytes(file.read(4), "little") > left
        else:  # The coder is deterministic, so these points alone must fill the chunk.
            packed = io.BytesIO(lazrs.compress_points(settings, last_points[-left:].tobytes(), False))
            size = lazrs.read_chunk_table(packed, settings)[0][1]
            has_more = left <= len(last_points) and chunks[-1][1] > size + _CODER_SLACK
    if has_more:
        _refuse_count(header, "more")


def _refuse_count(header: Any, held: str) -> None:
    raise ValueError(
        f"the header counts {header.point_count:,} points, but the file holds {held}; "
        "mend the header, for example with `lasinfo -repair`"
    )


def read_waveforms(path: Path, header: Any) -> bytes:
    """The record of waveform samples inside the file, with its header, from which the points count their offsets."""
    start, size = header.start_of_waveform_data_packet_record, path.stat().st_size
    if not start or header.global_encoding.waveform_data_packets_external:
        return b""
    check_holds(start + _EVLR_HEADER_SIZE, size, "bytes up to the waveform data")
    with path.open("rb") as file:
        file.seek(start + 20)
        length = _EVLR_HEADER_SIZE + int.from_bytes(file.read(8), "little")
        file.seek(start)
        # Before 1.4 nothing follows the record, and writers count its length in different ways.
        return file.read(min(length, size - start) if header.version.minor >= 4 else size - start)


def append_waveforms(file: BinaryIO, record: bytes, minor_version: int) -> None:
    position = file.seek(0, io.SEEK_END)
    file.write(record)
    file.seek(_WAVEFORM_POINTER)
    file.write(struct.pack("<Q", position))
    if minor_version >= 4:
        first, count = struct.unpack("<QI", file.read(12))
        file.seek(_EVLR_POINTER)
        file.write(struct.pack("<QI", first if count else position, count + 1))


def set_minor_version(file: BinaryIO, minor_version: int) -> None:
    file.seek(_VERSION_MINOR)
    file.write(bytes([minor_version]))
