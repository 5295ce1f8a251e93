// The image with its points, the magnifier, and the reference specimen.

import { byId } from "../dom.js";
import { label, Viewport } from "../viewport.js";
import { curveOf, nearestSegment, segmentsOf, stretchAround } from "./curves.js";

const COLOURS = { placed: "#56b4e9", corrected: "#56b4e9", accepted: "#3ddc97", predicted: "#ffc43d" };
export const GRAB_DISTANCE = 11;
const POINT_RADIUS = 5;
const LINE_DISTANCE = 6;
const STATUS_COLOURS = { done: COLOURS.accepted, started: COLOURS.placed };
const LOUPE = 180;
const MAGNIFICATION = 4;

export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

function ring(context, [x, y], radius, colour, width) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { strokeStyle: "#000", lineWidth: width + 2 });
  context.stroke();
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.stroke();
}

function line(context, screens, colour, width) {
  context.beginPath();
  for (const screen of screens) context.lineTo(...screen);
  Object.assign(context, { strokeStyle: "#0008", lineWidth: width + 1.5 });
  context.stroke();
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.stroke();
}

/** A curve's radius is measured across it, and so is drawn as a bar. */
function drawCurves(context, view, specimen, selected, hasNames) {
  const { points, curves = [] } = specimen;
  for (const { from, to } of segmentsOf(specimen)) {
    const [start, end] = [from, to].map((landmark) => view.toScreen(points[landmark].at));
    const { origin, radius } = points[from];
    line(context, [start, end], COLOURS[origin], 1.2);
    const reach = (radius * view.zoom) / (distance(start, end) || 1);
    const across = (side) => [start[0] - side * (end[1] - start[1]), start[1] + side * (end[0] - start[0])];
    if (origin === "predicted" && radius * view.zoom > 7) line(context, [across(reach), across(-reach)], "#ffc43d99", 1);
  }
  for (const { indices, label: text } of curves) {
    const placed = indices.filter((landmark) => points[landmark].at);
    for (const landmark of placed) {
      const screen = view.toScreen(points[landmark].at);
      ring(context, screen, 2, COLOURS[points[landmark].origin], 1.5);
      if (landmark === selected) ring(context, screen, 7, "#fff", 1.2);
    }
    if (!placed.length || !(hasNames || indices.includes(selected))) continue;
    const [x, y] = view.toScreen(points[placed[Math.floor(placed.length / 2)]].at);
    label(context, text, x + 10, y - 8);
  }
}

/** Give the middle of some places, where a specimen's number is drawn. */
const centreOf = (places) => [0, 1].map((axis) => places.reduce((sum, at) => sum + at[axis], 0) / places.length);

export function drawPoints(context, view, specimen, selected, hasNames) {
  const { points, names } = specimen;
  drawCurves(context, view, specimen, selected, hasNames);
  points.forEach(({ at, origin, radius }, landmark) => {
    if (!at || curveOf(specimen, landmark)) return;
    const [screen, colour] = [view.toScreen(at), COLOURS[origin]];
    if (origin === "predicted" && radius * view.zoom > 7) {
      context.beginPath();
      context.arc(...screen, radius * view.zoom, 0, 2 * Math.PI);
      Object.assign(context, { strokeStyle: colour, lineWidth: 1.25 });
      context.setLineDash([3, 3]);
      context.stroke();
      context.setLineDash([]);
    }
    ring(context, screen, POINT_RADIUS, colour, 2);
    context.fillStyle = colour;
    context.fillRect(screen[0] - 0.75, screen[1] - 0.75, 1.5, 1.5);
    if (landmark === selected) ring(context, screen, 10, "#fff", 1.2);
    if (hasNames || landmark === selected) label(context, names[landmark], screen[0] + 10, screen[1] - 8);
  });
}

/** Give the box around a specimen's points, or around its whole image. */
export function boxOf({ points, picture }, isWhole) {
  const places = points.filter(({ at }) => at).map(({ at }) => at);
  if (isWhole || places.length < 3) return [[-0.5, -0.5], picture.size.map((side) => side - 0.5)];
  const [low, high] = [Math.min, Math.max].map((pick) => [0, 1].map((axis) => pick(...places.map((at) => at[axis]))));
  const margin = 0.1 * distance(low, high);
  return [low.map((value) => value - margin), high.map((value) => value + margin)];
}

export class Stage {
  specimen = null;
  selected = null;
  /** The first end of a scale that is being measured. */
  ruler = null;
  isDragging = false;
  canGrab = true;
  isPlacing = false;
  /** Whether a drag draws a stroke, as it always does with Shift. */
  isTracing = false;
  #stroke = null;
  #isWhole = true;
  #isFitWhole = true;
  #detail = 0;
  #drawn = "";
  #held = null;

  constructor({ onSelect, onMove, onDrag, onStroke, onOther, onClick }) {
    Object.assign(this, { onSelect, onMove, onDrag, onStroke });
    this.view = new Viewport(byId("stage"), {
      draw: () => this.#draw(),
      grab: (screen, event) => (event.button === 0 ? this.#grab(screen, event) : null),
      click: (place) => {
        const other = this.#otherAt(this.view.toScreen(place));
        if (other) onOther(other.specimen);
        else if (this.#isInside(place)) onClick(place);
      },
      hover: () => this.view.redraw(),
    });
    for (const slider of [byId("brightness"), byId("contrast")]) {
      slider.oninput = () => this.#adjust();
      slider.ondblclick = () => this.#adjust(Object.assign(slider, { value: 0 }));
    }
  }

  show(specimen) {
    const isNew = specimen?.number !== this.specimen?.number || specimen?.specimen !== this.specimen?.specimen;
    this.specimen = specimen;
    if (specimen && isNew) {
      this.#isFitWhole = (this.#isWhole && !this.#others().length) || !specimen.points.every(({ origin }) => origin);
      this.view.fit(...boxOf(specimen, this.#isFitWhole));
    }
    this.view.redraw();
  }

  toggleFit() {
    this.#isFitWhole = !(this.#others().length ? this.#isFitWhole : this.#isWhole);
    this.#isWhole = this.#isFitWhole;
    if (this.specimen) this.view.fit(...boxOf(this.specimen, this.#isWhole));
  }

  cycleDetail() {
    this.#detail = (this.#detail + 1) % 3;
    this.view.redraw();
  }

  /** Bring a landmark into sight, if zooming has left it outside. */
  reveal(landmark) {
    const at = this.specimen?.points[landmark]?.at;
    const isOutside = (value, axis) => value < 20 || value > this.view.size[axis] - 20;
    if (at && this.view.toScreen(at).some(isOutside)) this.view.look(at);
  }

  #isInside(place) {
    return this.specimen?.picture.size.every((side, axis) => place[axis] >= -0.5 && place[axis] <= side - 0.5);
  }

  #adjust() {
    const filter = `brightness(${2 ** byId("brightness").value}) contrast(${2 ** byId("contrast").value})`;
    byId("panes").style.setProperty("--adjustment", filter);
  }

  #nearest(screen) {
    const distances = (this.specimen?.points ?? []).map(({ at }) =>
      at ? distance(this.view.toScreen(at), screen) : 1e9,
    );
    const least = Math.min(...distances);
    // Landmarks may lie close together, so while one is to be placed, a click beside another places it.
    return this.canGrab && least <= (this.isPlacing ? POINT_RADIUS : GRAB_DISTANCE) ? distances.indexOf(least) : null;
  }

  #others() {
    const { specimens = [], specimen: open } = this.specimen ?? {};
    return specimens.filter(({ specimen, places }) => specimen !== open && places.length);
  }

  #otherAt(screen) {
    return this.#others().find(({ places }) => distance(this.view.toScreen(centreOf(places)), screen) <= 12);
  }

  #grab(start, { shiftKey }) {
    if (!this.specimen || !this.canGrab) return null;
    if (this.isTracing || (shiftKey && this.specimen.curves.length)) return this.#trace(start);
    const landmark = this.#nearest(start);
    const segment = this.isPlacing ? null : nearestSegment(this.specimen, this.view, start);
    const isOnLine = segment?.distance <= LINE_DISTANCE;
    if (landmark === null) return isOnLine ? this.#dragStretch(segment, start) : null;
    // A curve's points lie close together, and must leave some of the line to take hold of.
    const isBeside = distance(this.view.toScreen(this.specimen.points[landmark].at), start) > POINT_RADIUS;
    return isOnLine && isBeside && curveOf(this.specimen, landmark)
      ? this.#dragStretch(segment, start)
      : this.drag(landmark, this.view, start);
  }

  #trace(start) {
    const [specimen, stroke] = [this.specimen, [this.view.toPlace(start)]];
    [this.isDragging, this.#stroke] = [true, stroke];
    return {
      move: (screen) => stroke.push(this.view.toPlace(screen)),
      end: (hasMoved) => {
        [this.isDragging, this.#stroke] = [false, null];
        this.view.redraw();
        if (hasMoved && this.specimen === specimen) this.onStroke(stroke);
      },
    };
  }

  #dragStretch(segment, start) {
    const [specimen, grabbed] = [this.specimen, this.view.toPlace(start)];
    const stretch = stretchAround(specimen, segment).map(([landmark, share]) => {
      const point = specimen.points[landmark];
      return { landmark, share, point, from: point.at };
    });
    this.isDragging = true;
    this.onSelect(segment.from);
    return {
      move: (screen) => {
        const place = this.view.toPlace(screen);
        for (const { point, from, share } of stretch) {
          point.at = from.map((value, axis) => value + share * (place[axis] - grabbed[axis]));
        }
      },
      end: (hasMoved) => {
        const places = Object.fromEntries(stretch.map(({ landmark, point }) => [landmark, point.at]));
        for (const { point, from } of stretch) point.at = from;
        this.isDragging = false;
        if (hasMoved && stretch.length && this.specimen === specimen) this.onDrag(places);
      },
    };
  }

  /** Let a point follow the pointer in any view. */
  drag(landmark, view, start) {
    const [specimen, grabbed] = [this.specimen, view.toPlace(start)];
    const point = specimen.points[landmark];
    const from = point.at;
    this.isDragging = true;
    this.#held = point;
    this.onSelect(landmark);
    return {
      move: (screen) => {
        point.at = view.toPlace(screen).map((value, axis) => from[axis] + value - grabbed[axis]);
        view.redraw();
      },
      end: (hasMoved) => {
        const to = point.at;
        point.at = from;
        this.isDragging = false;
        this.#held = null;
        if (hasMoved && this.specimen === specimen) this.onMove(landmark, to);
      },
    };
  }

  #onTile = () => {
    this.#drawn = "";
    this.view.redraw();
  };

  #draw() {
    const { view, specimen } = this;
    const onTile = this.#onTile;
    const looks = JSON.stringify([specimen?.number, view.size, view.centre, view.zoom]);
    if (looks !== this.#drawn) {
      const context = view.blank(byId("picture"));
      specimen?.picture.draw(context, view, onTile);
    }
    this.#drawn = looks;
    const context = view.blank(byId("marks"));
    if (this.#detail < 2) this.#drawOthers(context);
    const stroke = this.#stroke?.map((place) => view.toScreen(place));
    if (stroke) line(context, stroke, "#e0409a", 2);
    if (specimen && this.#detail < 2) drawPoints(context, view, specimen, this.selected, this.#detail === 0);
    if (this.ruler) this.#drawRuler(context);
    this.#drawLoupe(onTile);
    view.pane.dataset.specimen = specimen?.specimen ?? "";
    view.pane.style.cursor = this.#held
      ? "none"
      : view.pointer && this.#nearest(view.pointer) !== null
        ? "move"
        : "";
    view.pane.dataset.image = specimen?.number ?? "";
  }

  #drawOthers(context) {
    for (const { specimen, status, places } of this.#others()) {
      const [colour, centre] = [STATUS_COLOURS[status] ?? COLOURS.predicted, this.view.toScreen(centreOf(places))];
      for (const at of places) ring(context, this.view.toScreen(at), 1, colour, 1.5);
      ring(context, centre, 11, colour, 1.5);
      context.textAlign = "center";
      label(context, `${specimen}`, centre[0], centre[1] + 4);
      context.textAlign = "start";
    }
  }

  #drawRuler(context) {
    const start = this.view.toScreen(this.ruler);
    ring(context, start, 4, "#fff", 1.5);
    context.beginPath();
    context.moveTo(...start);
    context.lineTo(...(this.view.pointer ?? start));
    Object.assign(context, { strokeStyle: "#e0409a", lineWidth: 2 });
    context.stroke();
  }

  #drawLoupe(onTile) {
    const { view, specimen } = this;
    const loupe = byId("loupe");
    loupe.hidden = !view.pointer || !specimen;
    if (loupe.hidden) return;
    const near = this.#held ?? specimen.points[this.#nearest(view.pointer)];
    loupe.classList.toggle("left", view.pointer[0] > view.size[0] - 1.4 * LOUPE && view.pointer[1] < 1.4 * LOUPE);
    loupe.style.setProperty("--colour", COLOURS[near?.origin] ?? "#fff");
    const context = loupe.firstElementChild.getContext("2d");
    context.reset();
    context.scale(2, 2);
    const centre = near?.at ?? view.toPlace(view.pointer);
    specimen.picture.draw(context, { size: [LOUPE, LOUPE], centre, zoom: view.zoom * MAGNIFICATION }, onTile);
  }
}

/** A finished specimen, which closes in on the landmark that is chosen. */
export class Reference {
  specimen = null;
  #selected = null;

  constructor() {
    this.view = new Viewport(byId("reference"), { draw: () => this.#draw() });
  }

  show(specimen, selected) {
    const isSame = specimen?.number === this.specimen?.number && selected === this.#selected;
    this.specimen = specimen;
    this.#selected = selected;
    byId("reference-box").hidden = !specimen;
    this.view.redraw();
    if (!specimen || isSame) return;
    const [box, at] = [boxOf(specimen, false), specimen.points[selected]?.at];
    const reach = 0.12 * distance(...box);
    this.view.fit(...(at ? [at.map((value) => value - reach), at.map((value) => value + reach)] : box));
  }

  #draw() {
    const context = this.view.blank(this.view.pane.firstElementChild);
    this.specimen?.picture.draw(context, this.view, () => this.view.redraw());
    if (this.specimen) drawPoints(context, this.view, this.specimen, this.#selected, false);
  }
}
