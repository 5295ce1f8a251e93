"""From traced curves to semilandmarks, which have the same number, direction and start on every specimen."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.dataset import Curve, Dataset, Origin, Specimen
from cytomorph.shapes.curves import (
    LEAST_SEMILANDMARKS,
    arc_shares,
    even_shares,
    find_curves,
    on_curves,
    resample,
    semilandmark_names,
)
from cytomorph.shapes.pose import as_complex, as_pairs

# How many points each curve gets: one number for all, which may be 0, or those of a model's curves by name.
Semilandmarks: TypeAlias = int | Mapping[str, int] | None

MOST_KEPT, USUAL_COUNT = 64, 30

_COMPARED_POINTS, _REFERENCES = 60, 3
# In Procrustes distance: the costs of changing a tracing, of a mirror image, and of lying otherwise in the image.
_CHANGE_COST, _MIRROR_COST, _POSE_COST = 0.05, 0.1, 0.1
_DECIMALS = 3


class _Tracing(NamedTuple):
    """A curve, with its specimen's landmarks as complex numbers."""

    curve: Curve
    landmarks: Array


def counts_in(names: Sequence[str]) -> dict[str, int]:
    """Give the number of points of each curve among these landmarks."""
    return {curve.name: len(curve.indices) for curve in find_curves(names)}


def with_curves(dataset: Dataset) -> Dataset:
    """Take the semilandmarks out of the landmarks, and give them as each specimen's curves."""
    indexed = find_curves(dataset.names)
    if not indexed:
        return dataset
    fixed = tuple(np.array(dataset.names, object)[~on_curves(dataset.names)])

    def split(one: Specimen) -> Specimen:
        curves = tuple(
            Curve(name, one.points[at], closed, tuple(one.origin[i] for i in at), one.confidence[at], one.radius[at])
            for name, at, closed in indexed
        )
        return replace(one.reordered(dataset.names, fixed), curves=curves + one.curves)

    return replace(dataset, names=fixed, specimens=[*map(split, dataset.specimens)])


def with_semilandmarks(datasets: Sequence[Dataset], semilandmarks: Semilandmarks = None) -> list[Dataset]:
    """Turn each specimen's curves into further landmarks, alike in all the datasets. Their notes say what was done.

    By default, a curve keeps its points where most specimens have the same few, and is otherwise resampled evenly.
    """
    settled = {name: count for dataset in datasets for name, count in counts_in(dataset.names).items()}
    is_traced = any(specimen.curves for dataset in datasets for specimen in dataset.specimens)
    if not is_traced and (not settled or semilandmarks is None or semilandmarks == settled):
        return list(datasets)
    datasets = [with_curves(dataset) for dataset in datasets]
    fixed = list(dict.fromkeys(name for dataset in datasets for name in dataset.names))
    tracings: dict[str, dict[Specimen, _Tracing]] = {}
    for dataset in datasets:
        for specimen in dataset.specimens:
            landmarks = as_complex(specimen.reordered(dataset.names, fixed).points)
            for curve in specimen.curves:
                tracings.setdefault(curve.name, {})[specimen] = _Tracing(curve, landmarks)
    counts = {**settled, **semilandmarks} if isinstance(semilandmarks, Mapping) else settled
    curves, notes = {}, list[str]()
    for name, traced in tracings.items():
        count = semilandmarks if isinstance(semilandmarks, int) else counts.get(name)
        if alike := _alike(traced, count, notes, is_asked=isinstance(semilandmarks, int)):
            curves[name] = alike
    first, *others = (_flattened(dataset, list(curves.values())) for dataset in datasets)
    return [first.with_notes(*notes), *others]


def turned_like(line: Array, landmarks: Array, usual: Array, usual_landmarks: Array, *, closed: bool) -> Array:
    """Give a traced line the direction and the start of another specimen's. All four are complex points."""
    target = np.append(usual_landmarks, _even_points(Curve("", as_pairs(usual), closed)))
    return line[_order(_Tracing(Curve("", as_pairs(line), closed), landmarks), target)]


def _alike(
    traced: Mapping[Specimen, _Tracing], count: int | None, notes: list[str], *, is_asked: bool
) -> dict[Specimen, Curve]:
    """Give one curve the same points on all the specimens that have it."""
    closed = 2 * sum(one.curve.closed or _is_ring(one.curve) for one in traced.values()) > len(traced)
    curves = {specimen: _cleaned(one.curve, closed) for specimen, one in traced.items()}
    label = f"{'outline' if closed else 'curve'} {next(iter(curves.values())).name}"
    count = _usual_count(list(curves.values())) if count is None else count
    if count < LEAST_SEMILANDMARKS:
        notes.append(f"Left out {label}{', as asked' if is_asked else ': it has fewer than three points'}.")
        return {}
    whole = [specimen for specimen, curve in curves.items() if _is_whole(curve)]
    orders = _orders([_Tracing(curves[specimen], traced[specimen].landmarks) for specimen in whole])
    turned = {specimen: order for specimen, order in zip(whole, orders, strict=True) if _is_changed(order)}
    curves |= {specimen: _taken(curves[specimen], order) for specimen, order in turned.items()}

    kept = [one for one in whole if len(curves[one].points) == count and (not is_asked or _is_modelled(curves[one]))]
    shares = even_shares(count, closed=closed)
    if kept and not is_asked and (2 * len(kept) > len(whole) or any(_is_modelled(curves[one]) for one in kept)):
        shares = np.mean([arc_shares(as_complex(curves[one].points), closed=closed) for one in kept], axis=0)
    elif not is_asked:
        kept = []
    resampled = {one: _resampled(curves[one], shares) for one in set(whole).difference(kept)}
    alike = {one: curve for one, curve in (curves | resampled).items() if len(curve.points) == count}
    broken = [one for one, curve in curves.items() if one not in alike and np.isfinite(curve.points).any()]
    if resampled:
        notes.append(f"Resampled {label} to {count} points, on {len(resampled):,} of {len(alike):,} specimens.")
    if turned:
        notes.append(f"Gave {label} the usual direction{' and start' * closed} on {_listed(list(turned))}.")
    if broken:
        notes.append(f"Left out {label} on {_listed(broken)}, where it has gaps or no length.")
    return alike


def _listed(specimens: Sequence[Specimen]) -> str:
    rest = f" and {len(specimens) - 10} more" if len(specimens) > 10 else ""
    return ", ".join(specimen.label for specimen in specimens[:10]) + rest


def _is_ring(curve: Curve) -> bool:
    return len(curve.points) > LEAST_SEMILANDMARKS and bool((curve.points[0] == curve.points[-1]).all())


def _is_whole(curve: Curve) -> bool:
    return len(curve.points) > 1 and bool(np.isfinite(curve.points).all() and np.ptp(curve.points, axis=0).any())


def _is_modelled(curve: Curve) -> bool:
    """Tell whether it began as a prediction, whose points are already those of a model."""
    return not {Origin.PREDICTED, Origin.ACCEPTED, Origin.CORRECTED}.isdisjoint(curve.origin)


def _cleaned(curve: Curve, closed: bool) -> Curve:
    """Give it a mark for each point, and an outline its first point only once."""
    marked = Specimen("", curve.points, origin=curve.origin, confidence=curve.confidence, radius=curve.radius)
    curve = Curve(curve.name, curve.points, closed, marked.origin, marked.confidence, marked.radius)
    return _taken(curve, np.arange(len(curve.points) - 1)) if closed and _is_ring(curve) else curve


def _taken(curve: Curve, order: IntArray) -> Curve:
    origin = tuple(curve.origin[index] for index in order)
    return Curve(curve.name, curve.points[order], curve.closed, origin, curve.confidence[order], curve.radius[order])


def _resampled(curve: Curve, shares: FloatArray) -> Curve:
    """Each new point takes the marks of the nearest old one."""
    line = as_complex(curve.points)
    nearest = np.interp(shares, arc_shares(line, closed=curve.closed), np.arange(len(line))).round().astype(int)
    return replace(
        _taken(curve, nearest), points=as_pairs(resample(line, shares, closed=curve.closed)).round(_DECIMALS)
    )


def _usual_count(curves: Sequence[Curve]) -> int:
    if modelled := [len(curve.points) for curve in curves if _is_modelled(curve)]:
        count, times = Counter(modelled).most_common(1)[0]
        if count <= MOST_KEPT or times > 1:
            return count
    counts = [len(curve.points) for curve in curves if _is_whole(curve)] or [len(curves[0].points)]
    count, times = Counter(counts).most_common(1)[0]
    return count if count <= MOST_KEPT and 2 * times > len(counts) else min(int(np.median(counts)), USUAL_COUNT)


def _orders(tracings: Sequence[_Tracing]) -> list[IntArray]:
    """Give the order of each tracing's points under which it matches the others."""
    ranked = sorted(tracings, key=lambda one: (not _is_modelled(one.curve), np.isnan(one.landmarks).sum()))
    best: list[IntArray] = []
    # The first reference may itself be the odd one.
    for reference in ranked[: 1 if ranked and _is_modelled(ranked[0].curve) else _REFERENCES]:
        target = np.append(reference.landmarks, _even_points(reference.curve))
        orders = [_order(tracing, target) for tracing in tracings]
        best = min(best or orders, orders, key=lambda choice: sum(map(_is_changed, choice)))
        if 2 * sum(map(_is_changed, best)) < len(best):
            break
    return best


def _is_changed(order: IntArray) -> bool:
    return order[:2].tolist() != [0, 1]


def _even_points(curve: Curve) -> Array:
    return resample(as_complex(curve.points), even_shares(_COMPARED_POINTS, closed=curve.closed), closed=curve.closed)


def _order(tracing: _Tracing, target: Array) -> IntArray:
    curve, own, steps = tracing.curve, np.arange(len(tracing.curve.points)), np.arange(_COMPARED_POINTS)
    if Origin.PREDICTED in curve.origin:
        return own
    forwards = (steps + steps[:, None]) % _COMPARED_POINTS if curve.closed else steps[None]
    choices = np.vstack([forwards, forwards[:, ::-1]])
    shapes = np.hstack([np.tile(tracing.landmarks, (len(choices), 1)), _even_points(curve)[choices]])
    known = ~np.isnan(shapes[0] + target)
    # A few landmarks weigh as much as the whole curve.
    weights = np.ones(len(target))
    weights[: len(tracing.landmarks)] = _COMPARED_POINTS / max(len(tracing.landmarks), 1)
    costs = _misfits(shapes[:, known], target[known], weights[known])
    costs[1:] += _CHANGE_COST
    best = int(costs.argmin())
    if not curve.closed or best == 0:
        return own[::-1] if best else own
    apart = arc_shares(as_complex(curve.points), closed=True) - choices[best, 0] / _COMPARED_POINTS
    start = int(np.abs((apart + 0.5) % 1 - 0.5).argmin())
    return np.roll(own, -start) if best < len(forwards) else np.roll(own[::-1], start + 1)


def _misfits(shapes: Array, target: Array, weights: FloatArray) -> FloatArray:
    """Give each shape's Procrustes distance from the target, with the costs of a mirror image and of another pose."""
    both = np.vstack([shapes, target])
    both = (both - both @ weights[:, None] / weights.sum()) * np.sqrt(weights)
    both /= np.linalg.norm(both, axis=1, keepdims=True)
    same, mirrored = (np.sqrt((1 - np.abs(both[:-1] @ side) ** 2).clip(0)) for side in (both[-1].conj(), both[-1]))
    return np.minimum(same, mirrored + _MIRROR_COST) + _POSE_COST * np.linalg.norm(both[:-1] - both[-1], axis=1)


def _flattened(dataset: Dataset, curves: Sequence[Mapping[Specimen, Curve]]) -> Dataset:
    usual = [next(iter(alike.values())) for alike in curves]
    added = [name for one in usual for name in semilandmark_names(one.name, len(one.points), closed=one.closed)]
    names = (*dataset.names, *added)

    def flat(specimen: Specimen) -> Specimen:
        gaps = (_cleaned(Curve("", np.full_like(one.points, np.nan)), closed=False) for one in usual)
        parts: list[Specimen | Curve] = [
            specimen,
            *(alike.get(specimen, gap) for alike, gap in zip(curves, gaps, strict=True)),
        ]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(one, name) for one in parts]) for name in ("points", "confidence", "radius")
        }
        origin = tuple(origin for one in parts for origin in one.origin)
        return replace(specimen.reordered(dataset.names, names), origin=origin, curves=(), **arrays)

    return replace(dataset, names=names, specimens=[*map(flat, dataset.specimens)])
