"""What every back end is given, and what it returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from malca._tensors import gather
from malca.geometry.mesh import Mesh
from malca.geometry.normals import turn_normals
from malca.geometry.procrustes import weighted_svd
from malca.geometry.pyramid import Level
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.nonrigid.graph import Attachment, DeformationGraph, NodeMotions
from malca.nonrigid.patches import Patches, cloud_patches, mesh_patches, patch_size
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.scans.prepared import PreparedScan

_MOST_VERTICES, _DOUBTFUL = 100_000, 0.15


class Deformation(NamedTuple):
    """Where each of the pair's samples goes ``(S, 3)``, and the linear map ``(S, 3, 3)`` around it."""

    places: Tensor
    jacobians: Tensor


def trust(matches: Correspondences) -> Tensor:
    """Weights from the chances that the matches are right. Doubtful ones count for little, unless all are doubtful."""
    return (matches.weights / matches.weights.max()).square() if len(matches.weights) else matches.weights


@dataclass(frozen=True)
class Shape:
    """One cloud or mesh in its working frame."""

    surface: Surface  # at about a voxel
    patches: Patches
    links: Tensor  # (E, 2), rows of the surface that are neighbours
    vertices: Tensor  # (V, 3), of a mesh
    vertex_rows: Tensor  # (V,), the point of the surface that each belongs to
    feature_points: Tensor  # (M, 3), at which it is matched
    whole: bool

    @classmethod
    def of(cls, scan: PreparedScan, frame: Frame, finest: Level, feature_points: Tensor) -> Self:
        """The normals point outward, or to the sensor, where that is known."""
        whole = bool(scan.outside and finest.facing.any())
        sureness = finest.facing.abs().clamp(min=_DOUBTFUL if whole else 1)  # low inside a skull, say
        normals = finest.normals * sureness.copysign(finest.facing)[:, None]
        surface = Surface(NeighborIndex(finest.points), normals)
        if scan.mesh is None:
            rows = torch.arange(len(normals), device=normals.device)[:, None].expand_as(finest.neighbors)
            links = torch.stack([rows, finest.neighbors], -1).flatten(0, 1)
            return cls(surface, cloud_patches(surface, whole), links, normals[:0], links[:0, 0], feature_points, whole)
        mesh = Mesh(frame.to_working(scan.mesh.vertices), scan.mesh.faces.to(normals.device))
        patches, vertices, rows = mesh_patches(mesh, patch_size(len(normals)))
        winding = scan.outside.winding if scan.outside else 0
        normals = winding * patches.normals if winding else gather(normals, surface.tree.query(patches.points)[1][:, 0])
        surface, patches = Surface(NeighborIndex(patches.points), normals), patches._replace(normals=normals)
        stride = 1 + len(rows) // _MOST_VERTICES
        return cls(surface, patches, patches.edges, vertices[::stride], rows[::stride], feature_points, whole)

    @cached_property
    def feature_rows(self) -> Tensor:
        """For each point of the surface, the nearest of the feature points."""
        return NeighborIndex(self.feature_points).query(self.surface.points)[1][:, 0]

    def rows_of(self, points: Tensor) -> Tensor:
        """The points of the surface that these belong to. Where a mesh's limbs touch, its vertices tell best."""
        if not len(self.vertices):
            return self.surface.tree.query(points)[1][:, 0]
        return self.vertex_rows[NeighborIndex(self.vertices).query(points)[1][:, 0]]


@dataclass(frozen=True)
class SurfacePair:
    """The shape that is deformed and the one that it should reach."""

    shapes: tuple[Shape, Shape]
    initial: Tensor  # (4, 4), the pose to start from when the matches give none
    landmarks: Correspondences | None = None  # which every warp keeps

    @classmethod
    def of(
        cls,
        pair: ScanPair,
        matched: MatchedPair,
        landmarks: tuple[Tensor, Tensor] | None = None,
    ) -> Self:
        """``landmarks`` are in the caller's frames."""
        sides = zip(pair.scans, matched.scans, strict=True)
        source, target = (Shape.of(scan, own.frame, own.encoding.pyramid[0], own.level.points) for scan, own in sides)
        known = None
        if landmarks:
            own, other = (scan.frame.to_working(places) for scan, places in zip(matched.scans, landmarks, strict=True))
            known = Correspondences(own, other, own.new_ones(len(own)))
        start = matched.to_working(torch.eye(4))
        return cls((source, target), start, known)

    @property
    def source(self) -> Surface:
        return self.shapes[0].surface

    @property
    def target(self) -> Surface:
        return self.shapes[1].surface

    @property
    def whole(self) -> bool:
        """Whether both are whole shapes, so that each should cover the other."""
        return all(shape.whole for shape in self.shapes)

    @cached_property
    def samples(self) -> tuple[Tensor, Tensor]:
        """Where a warp is stored ``(S, 3)``, and the point of the surface ``(S,)`` that each belongs to.

        They are the source's surface, then a mesh's vertices, then the landmarks.
        """
        shape, points = self.shapes[0], self.source.points
        parts = [(points, torch.arange(len(points), device=points.device)), (shape.vertices, shape.vertex_rows)]
        if self.landmarks:
            parts.append((self.landmarks.source, shape.rows_of(self.landmarks.source)))
        return torch.cat([places for places, _ in parts]), torch.cat([rows for _, rows in parts])

    @cached_property
    def graph(self) -> DeformationGraph:
        return DeformationGraph(self.shapes[0].patches)

    @cached_property
    def attachment(self) -> Attachment:
        """Of the source's surface."""
        return self.graph.attach(self.source.points)

    def rigid_fit(self, matches: Correspondences, fallback: Tensor | None = None) -> Tensor:
        fit = weighted_svd(matches.source, matches.target, trust(matches))
        return torch.where(fit.valid, fit.matrix, self.initial if fallback is None else fallback)

    def deformation(self, motions: NodeMotions) -> Deformation:
        points, rows = self.samples
        attachment = self.graph.attach(points, rows if len(self.shapes[0].vertices) else None)
        return Deformation(motions.move(attachment), motions.blend_rotations(attachment))

    def moved(self, warp: NodeMotions | Deformation) -> Surface:
        """The source's surface under a warp."""
        normals = self.source.normals
        if isinstance(warp, NodeMotions):
            return Surface(NeighborIndex(warp.move(self.attachment)), warp.turn(self.attachment, normals))
        return Surface(
            NeighborIndex(warp.places[: len(normals)]), turn_normals(warp.jacobians[: len(normals)], normals)
        )

    def length_changes(self, moved: Surface) -> tuple[Tensor, Tensor]:
        """How much each link of the source has grown ``(E,)``, and its length before."""
        ends = (gather(surface.points, self.shapes[0].links) for surface in (self.source, moved))
        before, after = (each.diff(dim=1)[:, 0].norm(dim=1) for each in ends)
        return after - before, before
