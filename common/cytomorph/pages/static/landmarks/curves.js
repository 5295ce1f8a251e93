// Curves, which are runs of a specimen's points.

/** How many points on either side follow a drag of the line, as a share of the curve's. */
const STRETCH = 0.12;

export const curveOf = (specimen, landmark) => specimen?.curves?.find(({ indices }) => indices.includes(landmark));

/** Give the origin of a curve's least finished point, and its usual radius. */
export function summaryOf({ points }, { indices }) {
  const own = indices.map((landmark) => points[landmark]);
  const order = [null, "predicted", "corrected", "placed", "accepted", "rejected"];
  const radii = own.flatMap(({ radius }) => radius ?? []).sort((a, b) => a - b);
  return {
    origin: order.find((origin) => own.some((point) => point.origin === origin)),
    radius: radii[Math.floor(radii.length / 2)],
  };
}

/** List the pairs of neighbouring points that both have a place. */
export function segmentsOf({ points, curves = [] }) {
  return curves.flatMap((curve) =>
    curve.indices
      .map((from, step) => ({ curve, step, from, to: curve.indices[(step + 1) % curve.indices.length] }))
      .slice(0, curve.closed ? undefined : -1)
      .filter(({ from, to }) => points[from].at && points[to].at),
  );
}

/** Give the segment nearest to a place on the screen, how far along it that lies, and how far from it. */
export function nearestSegment(specimen, view, [x, y]) {
  const found = segmentsOf(specimen).map((segment) => {
    const [[x0, y0], [x1, y1]] = [segment.from, segment.to].map((one) => view.toScreen(specimen.points[one].at));
    const [dx, dy] = [x1 - x0, y1 - y0];
    const along = Math.max(0, Math.min(1, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1)));
    return { ...segment, along, distance: Math.hypot(x0 + along * dx - x, y0 + along * dy - y) };
  });
  return found.sort((a, b) => a.distance - b.distance)[0];
}

/** Give the share of a drag that each point near a grabbed segment follows. The curve's ends stay. */
export function stretchAround({ points }, { curve: { indices, closed }, step, along }) {
  const reach = Math.max(1.5, STRETCH * indices.length);
  return indices.flatMap((landmark, place) => {
    const apart = Math.abs(place - step - along);
    const steps = closed ? Math.min(apart, indices.length - apart) : apart;
    const isFixed = place === 0 || (!closed && place === indices.length - 1);
    const isTied = () => points.filter(({ at }) => `${at}` === `${points[landmark].at}`).length > 1;
    if (steps > 0.95 * reach || !points[landmark].at || (isFixed && (!closed || isTied()))) return [];
    return [[landmark, Math.cos((Math.PI * steps) / reach / 2) ** 2]];
  });
}
