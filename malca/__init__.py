"""Point-cloud registration and its building blocks. Names load lazily, so a block imports only what it needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from malca.config import Config as Config
    from malca.geometry.procrustes import RigidFit as RigidFit
    from malca.geometry.procrustes import weighted_svd as weighted_svd
    from malca.geometry.serialization import morton_serialize as morton_serialize
    from malca.io import PointCloud as PointCloud
    from malca.io import read_points as read_points
    from malca.io import write_points as write_points
    from malca.matches import Matches as Matches
    from malca.matching.fused import fused_neighbor_matching as fused_neighbor_matching
    from malca.matching.rematcher import LocalRematcher as LocalRematcher
    from malca.multiway.result import SiteRegistration as SiteRegistration
    from malca.nn.kpfcn import KPFCN as KPFCN
    from malca.nn.kpfcn import BackboneConfig as BackboneConfig
    from malca.nn.mamba import BiMambaEncoder as BiMambaEncoder
    from malca.nn.matcher import DualSoftmaxMatcher as DualSoftmaxMatcher
    from malca.nn.mca import MCALayer as MCALayer
    from malca.ops.backends import set_backend as set_backend
    from malca.registrar import MaLCARegistrar as MaLCARegistrar
    from malca.result import Registration as Registration
    from malca.scans.description import Description as Description
    from malca.scans.prepared import PreparedScan as PreparedScan
    from malca.warp_field import WarpField as WarpField
    from malca.warping import fit_warp as fit_warp

__version__ = "0.1.0"

_HOMES = {
    "BackboneConfig": "nn.kpfcn",
    "BiMambaEncoder": "nn.mamba",
    "Config": "config",
    "Description": "scans.description",
    "DualSoftmaxMatcher": "nn.matcher",
    "KPFCN": "nn.kpfcn",
    "LocalRematcher": "matching.rematcher",
    "MCALayer": "nn.mca",
    "MaLCARegistrar": "registrar",
    "Matches": "matches",
    "PointCloud": "io",
    "PreparedScan": "scans.prepared",
    "Registration": "result",
    "RigidFit": "geometry.procrustes",
    "SiteRegistration": "multiway.result",
    "WarpField": "warp_field",
    "fit_warp": "warping",
    "fused_neighbor_matching": "matching.fused",
    "morton_serialize": "geometry.serialization",
    "read_points": "io",
    "set_backend": "ops.backends",
    "weighted_svd": "geometry.procrustes",
    "write_points": "io",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'malca' has no attribute {name!r}")
    return getattr(import_module(f"malca.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
