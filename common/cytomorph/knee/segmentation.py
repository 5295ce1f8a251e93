"""A segmented knee, which nudges can correct (Kashyap et al. 2016, section 2.2)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from cytomorph.arrays import BoolArray, FloatArray, IntArray
from cytomorph.knee.choices import Side
from cytomorph.knee.evidence import Gaps, find_gaps, unclear_gaps
from cytomorph.knee.graphs import KneeGraph
from cytomorph.knee.labels import CARTILAGE_OF, NAMES
from cytomorph.knee.nudges import Nudge, NudgeError, held_nodes
from cytomorph.knee.preparing import PreparedScan
from cytomorph.surfaces.filling import fill_box
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.search import SurfaceSearch
from cytomorph.surfaces.volume import Volume

# Thinner cartilage than this, in millimetres, is bare bone.
_THINNEST = 0.35
# Each point of a nudge holds this many columns, which are looked for among this many nearest nodes.
_HELD_COLUMNS = 4
_NEAREST_NODES = 96
_TRACING_STEP = 0.4
_NUDGE_REACH = 3.0
# The cost of each node between a surface and its nudge. It outweighs the image on all the columns that must follow.
_NUDGE_COST = 30_000
# Smoothing until a value has spread over this area carries a trace of it about 10 mm.
_CLOSING_MM2, _TRACE = 180.0, 0.01


@dataclass(frozen=True)
class Tracking:
    """How a knee was solved with its other visits.

    Attributes
    ----------
    visits
        The names of all, in time order.
    columns
        The checksum of the columns that they share.
    doubt
        Why this visit cannot be compared with the first, if so.
    """

    visits: tuple[str, ...]
    columns: int
    doubt: str = ""


@dataclass(frozen=True)
class Findings:
    """What the segmenter found out about a knee, besides its surfaces.

    Attributes
    ----------
    costs
        The kind of costs used.
    warnings
        Reasons to doubt the result. A knee without any passed every check.
    lies_as
        Its side in the scan's coordinates, which may be mirrored. Medial and lateral follow from it.
    """

    side: Side
    costs: str
    warnings: tuple[str, ...] = ()
    lies_as: Side = "unknown"
    tracking: Tracking | None = None


@dataclass(eq=False)
class Segmentation:
    """A knee's surfaces, which nudges and edits can correct. Making one solves its graph, and so does each correction.

    Attributes
    ----------
    costs
        For each surface, in the order of the label values, (n_columns, n_nodes) integers before any nudge.
    has_data
        The scan's grid, false where it is only padding.
    gaps
        Where the joint's surface lies outside the scan or has no signal. None if that was not looked for.
    uncertainty
        For each bone, the error to expect in the thickness on each column of its joint, in millimetres. Empty if the
        model has no column network.
    painted
        For each surface, the node at which a hand edit holds each column, or -1. Empty if there is no edit.
    heights, unaided
        For each surface, its node on each column, and that node before any correction or other visit.
    """

    graph: KneeGraph
    costs: Sequence[IntArray]
    has_data: Volume
    findings: Findings
    gaps: Gaps | None = None
    uncertainty: Sequence[FloatArray] = ()
    painted: Sequence[IntArray] = field(default=(), init=False)
    _nudges: dict[str, Nudge] = field(default_factory=dict, init=False)
    _trees: dict[int, KDTree] = field(default_factory=dict, init=False)
    _holds: dict[str, tuple[IntArray, IntArray]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._search = SurfaceSearch(self.graph.constraints(), self.costs)
        self._bases = [self.graph.base_mesh(index) for index in range(len(self.graph.columns))]
        # The node at which nudges hold each column, or -1.
        self._targets = [np.full(len(costs), -1) for costs in self.costs]
        self.heights = self.unaided = self._search.solve()
        # After `settle`, two sets of heights for each surface: solved alone, and together with the other visits.
        self._settled: list[tuple[IntArray, IntArray]] = []

    @property
    def nudges(self) -> list[Nudge]:
        """The strokes that hold, oldest first."""
        return list(self._nudges.values())

    @property
    def unseen(self) -> Gaps:
        """The gaps, and the columns that are too uncertain and that nobody has corrected."""
        held = map(self.is_held, range(len(self._bases)))
        unclear = map(unclear_gaps, self.graph.bones, self._bases, self.uncertainty, held)
        return Gaps.joined([*([self.gaps] if self.gaps else []), *unclear])

    def is_held(self, index: int) -> BoolArray:
        """Mark the columns of the bone with this index on which a nudge or an edit holds either surface."""
        return (self._targets[2 * index] >= 0) | (self._targets[2 * index + 1] >= 0)

    def corrected_costs(self) -> list[IntArray]:
        """Give the costs with the pull of nudges and edits."""
        return [costs + self._pull(targets) for costs, targets in zip(self.costs, self._targets, strict=True)]

    def settle(self, heights: Sequence[IntArray]) -> None:
        """Take the heights found together with other visits. They hold wherever later nudges move nothing."""
        self._settled = list(zip(self._search.solve(), heights, strict=False))
        self._solve()

    def nudge(self, *nudges: Nudge) -> None:
        """Add nudges and solve again. Where two disagree the later one holds, and a reused name replaces a stroke."""
        names = {nudge.stroke for nudge in nudges}
        self.set_nudges([*(nudge for nudge in self.nudges if nudge.stroke not in names), *nudges])

    def withdraw(self, *strokes: str) -> None:
        """Take strokes back. The surfaces become what they would be had these never been drawn."""
        if unknown := set(strokes) - self._nudges.keys():
            raise NudgeError(f"There is no stroke named {min(unknown)!r} to withdraw.")
        self.set_nudges(nudge for nudge in self.nudges if nudge.stroke not in strokes)

    def set_nudges(self, nudges: Iterable[Nudge]) -> None:
        """Make these the only nudges. If one is refused, nothing changes."""
        wanted = {nudge.stroke: nudge for nudge in nudges}
        self._holds = {
            name: self._holds[name] if self._nudges.get(name) == nudge else self._nodes_on(nudge)
            for name, nudge in wanted.items()
        }
        self._nudges = wanted
        self._solve()

    def follow(self, edited: Volume, solved: Volume) -> None:
        """Hold the surfaces where a person's map differs from the `solved` one. That outweighs nudges."""
        self.set_painted(held_nodes(self.graph, self.heights, solved, edited))

    def set_painted(self, nodes: Sequence[IntArray]) -> None:
        """Hold each surface at these nodes, or nowhere on a column with -1, and solve again."""
        self.painted = nodes
        self._solve()

    def look_for_gaps(self, scan: Volume) -> None:
        """Set `gaps` for a stored state that has none. Without a model, the joint is the cartilage and its holes."""
        joints = {}
        for bone, mesh in zip(self.graph.bones, self._bases, strict=True):
            rounds = round(_CLOSING_MM2 / mesh.areas.mean())
            widened = mesh.smooth_values(self._is_covered(bone).astype(float), rounds) > _TRACE
            # It is narrowed a little more than it was widened, as the rim is dull in whole scans too.
            joints[bone] = mesh.smooth_values(widened.astype(float), rounds) > 1 - _TRACE / 3
        prepared = PreparedScan.of(Volume(scan.values, self.has_data.affine))
        self.gaps = find_gaps(prepared, dict(zip(self.graph.bones, self._bases, strict=True)), joints)

    def _solve(self) -> None:
        targets = [np.full(len(costs), -1) for costs in self.costs]
        for name, (columns, nodes) in self._holds.items():
            targets[self._nudges[name].surface - 1][columns] = nodes
        for target, painted in zip(targets, self.painted, strict=False):
            target[painted >= 0] = painted[painted >= 0]
        for surface, (new, old) in enumerate(zip(targets, self._targets, strict=True)):
            if len(changed := np.flatnonzero(new != old)):
                self._search.set_costs(surface, changed, self.costs[surface][changed] + self._pull(new[changed]))
        self._targets = targets
        self.heights = self._search.solve()
        moved = [now != then for now, (then, _) in zip(self.heights, self._settled, strict=False)]
        for surface, (_, together) in enumerate(self._settled):
            # `surface ^ 1` is the other surface of the same bone.
            self.heights[surface] = np.where(moved[surface] | moved[surface ^ 1], self.heights[surface], together)

    def _pull(self, targets: IntArray) -> IntArray:
        """Give the extra costs that draw a surface to each column's target node, or none where that is -1."""
        return _NUDGE_COST * np.abs(np.arange(self.graph.size.n_nodes) - targets[:, None]) * (targets[:, None] >= 0)

    def check(self, nudge: Nudge) -> None:
        """Raise a NudgeError if a stroke lies where its surface cannot go."""
        self._nodes_on(nudge)

    def shortfall(self, stroke: str) -> float:
        """Measure how far, in millimetres, the constraints or other strokes keep the surface from a stroke."""
        columns, nodes = self._holds[stroke]
        return float(
            np.abs(self.heights[self._nudges[stroke].surface - 1][columns] - nodes).max() * self.graph.size.spacing
        )

    def meshes(self) -> dict[int, Mesh]:
        """Give each structure's outer surface. Cartilage has its bone's faces, and lies on it where that is bare."""
        meshes = {}
        for index, bone in enumerate(self.graph.bones):
            cartilage = CARTILAGE_OF[bone]
            inner, outer = self._smoothed(bone), self._smoothed(cartilage)
            outer = np.where(self._is_covered(bone), np.maximum(outer, inner), inner)
            for surface, heights in ((bone, inner), (cartilage, outer)):
                meshes[surface] = self._bases[index].moved(self.graph.columns[index].at(heights))
        return meshes

    def labels(self) -> Volume:
        """Give the label map, on the scan's own grid."""
        has_data, affine = self.has_data.values, self.has_data.affine
        values, meshes = np.zeros(has_data.shape, np.uint8), self.meshes()
        for surface in (*(CARTILAGE_OF[bone] for bone in self.graph.bones), *self.graph.bones):
            box, inside = fill_box(meshes[surface], values.shape, affine)
            values[box][inside] = surface
        return Volume(values * has_data, affine)

    def _is_covered(self, bone: int) -> BoolArray:
        return (self.heights[CARTILAGE_OF[bone] - 1] - self.heights[bone - 1]) * self.graph.size.spacing > _THINNEST

    def _smoothed(self, surface: int) -> FloatArray:
        """Even out the steps between nodes, but not where a nudge holds the surface."""
        heights = self.heights[surface - 1]
        # Learned cartilage costs are smooth already, and more smoothing would wear down the plates' rims.
        if surface not in CARTILAGE_OF and self.findings.costs != "gradient":
            return heights.astype(float)
        smooth = self._bases[(surface - 1) // 2].smooth_values(heights.astype(float), 1)
        return np.where(self._targets[surface - 1] >= 0, heights, smooth)

    def _nodes_on(self, nudge: Nudge) -> tuple[IntArray, IntArray]:
        """Give the columns that a stroke crosses, and the node of each that lies nearest to it."""
        index = (nudge.surface - 1) // 2
        if index >= len(self._bases):
            raise NudgeError(
                f"Stroke {nudge.stroke!r} is for the {NAMES[nudge.surface]}, which this result does not have."
            )
        if index not in self._trees:
            self._trees[index] = KDTree(self.graph.columns[index].points.reshape(-1, 3), balanced_tree=False)
        distances, found = self._trees[index].query(nudge.traced(_TRACING_STEP), _NEAREST_NODES)
        if (worst := distances[:, 0].max()) > _NUDGE_REACH:
            raise NudgeError(
                f"Stroke {nudge.stroke!r} lies {worst:.0f} mm beyond where the surface of the {NAMES[nudge.surface]} "
                "can go. Check which surface it names, and that its points are millimetres in the scan's LPS space."
            )
        columns, nodes = np.divmod(found, self.graph.size.n_nodes)
        kept = np.zeros(found.shape, bool)
        for point, near in enumerate(columns):
            kept[point, np.sort(np.unique(near, return_index=True)[1])[:_HELD_COLUMNS]] = True
        nearest_first = np.argsort(distances[kept], kind="stable")
        held, firsts = np.unique(columns[kept][nearest_first], return_index=True)
        return held, nodes[kept][nearest_first][firsts]
