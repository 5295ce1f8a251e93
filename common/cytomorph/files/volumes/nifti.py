"""NIfTI-1 and NIfTI-2. NiBabel parses the header, and the geometry is worked out here from all that it states."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from cytomorph.arrays import Array, FloatArray
from cytomorph.errors import VolumeError
from cytomorph.files.disk import MEGABYTE
from cytomorph.files.volumes.scan import NO_SIDE, NO_SPACING, Scan, check_shape, has_valid_axes, is_placeholder
from cytomorph.surfaces.volume import Volume

SUFFIXES = (".nii", ".nii.gz")

# By the last three bits of xyzt_units. A header that states no unit means millimetres.
_MILLIMETRES = {1: 1e3, 3: 1e-3}
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_SCANNER_CODE = 1


class _Geometry(NamedTuple):
    """The affine carries the file's (i, j, k, 1) to millimetres in LPS."""

    affine: FloatArray
    is_oriented: bool
    warnings: tuple[str, ...] = ()


def read(path: Path, echo: int | None) -> Scan:
    """Read a NIfTI file. `echo` chooses among several volumes, from 1."""
    # ISA-L inflates twice as fast as zlib.
    with (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        header = _header(file.read(Nifti2Header.sizeof_hdr))
        values = _values(file, header, echo)
        # Only at the end does gzip verify its checksum.
        while file.read(MEGABYTE):
            pass
    affine, is_oriented, warnings = _geometry(header)
    volume = Volume(values, affine[:, [2, 1, 0, 3]])  # NumPy lists the axes in the opposite order.
    return Scan(volume, is_oriented and has_valid_axes(volume) and not is_placeholder(volume), warnings=warnings)


def _header(start: bytes) -> Any:
    for kind in (Nifti2Header, Nifti1Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            if header["magic"] == kind.single_magic and 0 < header["dim"][0] < 8:
                return header
    raise ValueError("no NIfTI header")


def _values(file: Any, header: Any, echo: int | None) -> Array:
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    n_volumes = math.prod(shape[3:])
    check_shape(shape[:3])
    if n_volumes != 1 and echo is None:
        raise VolumeError(f"holds several volumes ({n_volumes}), such as echoes. Save the one to use, or give --echo.")
    if not 1 <= (echo or 1) <= n_volumes:
        raise VolumeError(f"has no echo {echo}, only {n_volumes}.")
    if dtype.names:
        raise VolumeError("has several values in each voxel, such as colours. Save the one to use.")
    n_bytes = math.prod(shape[:3]) * dtype.itemsize
    file.seek(max(header.get_data_offset(), header.single_vox_offset) + n_bytes * ((echo or 1) - 1))
    content = bytearray()
    # In pieces, so that a damaged size takes no more memory than the file holds.
    while len(content) < n_bytes and (piece := file.read(min(n_bytes - len(content), 16 * MEGABYTE))):
        content += piece
    if len(content) < n_bytes:
        raise VolumeError("is cut short: some of its voxels are missing.")
    values = np.frombuffer(content, dtype).reshape(shape[2::-1]).astype(dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0) or dtype.kind == "c":
        return values
    # Rounded as ITK rounds them, since results keep a checksum of their scan.
    return (values.astype(float) * slope + intercept).astype(float if values.dtype == float else np.float32)


def _geometry(header: Any) -> _Geometry:
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    to_lps = _RAS_TO_LPS * [unit, unit, unit, 1]
    sizes = np.abs(header["pixdim"][1:4]).astype(float)
    has_sizes = bool((sizes > 0).all())
    header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *sizes]
    qform = to_lps @ header.get_qform() if header["qform_code"] > 0 and has_sizes else None
    if header["sform_code"] <= 0:
        if not has_sizes:
            raise VolumeError(NO_SPACING)
        return _Geometry(np.diag([*unit * sizes, 1]), False) if qform is None else _Geometry(qform, True)
    sform = to_lps @ header.get_sform()
    if has_sizes:
        sform = _with_voxel_size(sform, unit * sizes)
    if qform is None:
        return _Geometry(sform, True)
    # As ITK does, so that points from 3D Slicer and ITK-SNAP lie where they were placed.
    is_sform_taken = header["sform_code"] == _SCANNER_CODE and has_valid_axes(Volume(np.empty(0), sform))
    name, affine = ("sform", sform) if is_sform_taken else ("qform", qform)
    if np.linalg.det(qform) * np.linalg.det(sform) < 0:
        return _Geometry(affine, False, (f"The header's qform and sform are mirror images of each other, {NO_SIDE}",))
    # A qform keeps a turn of nearly 180 degrees to only three digits.
    if np.abs((qform - sform)[:3, :3] / (unit * sizes)).max() > 0.01 or np.abs(qform - sform)[:3, 3].max() > 0.1:
        return _Geometry(affine, True, (f"The header's qform and sform place it differently. The {name} was taken.",))
    return _Geometry(affine, True)


def _with_voxel_size(sform: FloatArray, sizes: FloatArray) -> FloatArray:
    lengths = np.linalg.norm(sform[:3, :3], axis=0)
    if not np.allclose(lengths, sizes, rtol=0.01):
        first, second = (" x ".join(f"{size:.4g}" for size in stated) for stated in (sizes, lengths))
        raise VolumeError(
            f"its header contradicts itself: the voxels measure {first} mm by its pixdim and qform, but {second} mm "
            "by its sform. Correct the header, or convert the original scan again."
        )
    return sform * [*sizes / lengths, 1]
