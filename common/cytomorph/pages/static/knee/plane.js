// One of the three planes: a slice of the scan, its outlines, and the stroke that is being drawn on it.
// Places in a pane are millimetres from the centre of the slice's first voxel.

import { getJson, request } from "../api.js";
import { Viewport, label } from "../viewport.js";

// In screen pixels. A shorter drag is a click that slipped.
const SHORTEST_STROKE = 7;
const POINT_SPACING = 3;
// Where the scan does not show the cartilage clearly, a band this wide is hatched, sparsely enough to see through.
const HATCH_MM = 4;
const HATCH = Object.assign(document.createElement("canvas"), { width: 7, height: 7 });
Object.assign(HATCH.getContext("2d"), { strokeStyle: "#ffffffb0" }).stroke(new Path2D("M0 7L7 0"));
const CROSS_GAP = 26;
const WHEEL_NOTCH = 40;
const GAMMA = 0.8;

export class Plane {
  /** What is on the screen: `{index, pixels, overlay, stamp}`. A slice and its outlines only change together. */
  shown = null;
  sketch = null;
  #isLoading = false;
  #picture = document.createElement("canvas");
  #inputs = new Map();
  #scrolled = 0;

  constructor(axis, box, desk) {
    Object.assign(this, { axis, box, desk, slider: box.querySelector("input") });
    this.view = new Viewport(box.querySelector(".view"), {
      draw: () => this.#draw(),
      grab: (screen, press) => this.#grab(screen, press),
      click: (place) => this.shown && desk.goTo(this.#voxelAt(place)),
      hover: (screen) => desk.hover(screen && this),
      wheel: (event) => this.#wheel(event),
    });
    this.slider.oninput = () => this.step(this.slider.valueAsNumber - desk.cursor[axis]);
    this.slider.onpointerup = () => this.slider.blur();
  }

  get #axes() {
    return this.desk.knee.screen_axes[this.axis];
  }

  get #spacing() {
    return this.#axes.map((axis) => this.desk.knee.spacing[axis]);
  }

  placeOf(voxel) {
    return this.#axes.map((axis) => voxel[axis] * this.desk.knee.spacing[axis]);
  }

  #voxelAt(place) {
    const voxel = Array(3).fill(this.shown.index);
    for (const [side, axis] of this.#axes.entries()) voxel[axis] = place[side] / this.#spacing[side];
    return voxel;
  }

  fit() {
    this.view.fit(...this.desk.knee.joint.map((corner) => this.placeOf(corner)));
  }

  step(slices) {
    if (this.shown && !this.sketch) this.desk.goTo(this.desk.cursor.with(this.axis, this.desk.cursor[this.axis] + slices));
  }

  /** Pan if a voxel lies off the pane. */
  reveal(voxel) {
    const isInside = this.view.toScreen(this.placeOf(voxel)).every((at, side) => at > 20 && at < this.view.size[side] - 20);
    if (!isInside) this.view.look(this.placeOf(voxel));
  }

  /** Fetch until the pane shows the cursor's slice with the latest outlines. Slices that were scrolled past are skipped. */
  async load() {
    this.view.redraw();
    if (this.#isLoading) return;
    this.#isLoading = true;
    try {
      while (this.desk.knee && !this.isCurrent) {
        const { knee, stamp } = this.desk;
        const index = this.desk.cursor[this.axis];
        const path = (kind) => `knees/${knee.number}/${kind}/${this.axis}/${index}`;
        const known = this.shown?.index === index && this.shown.pixels;
        const fetchPixels = async () => new Uint16Array(await (await request(path("pixels"))).arrayBuffer());
        const [pixels, overlay] = await Promise.all([known || fetchPixels(), getJson(path("overlay"))]);
        const isWanted = knee === this.desk.knee && stamp === this.desk.stamp;
        if (isWanted) this.show({ index, pixels, overlay, stamp });
      }
    } finally {
      this.#isLoading = false;
    }
  }

  show(news) {
    this.shown = { ...this.shown, ...news };
    const count = this.desk.knee.shape[this.axis];
    Object.assign(this.slider, { max: count - 1, value: this.desk.cursor[this.axis] });
    const number = this.desk.knee.is_reversed[this.axis] ? count - this.shown.index : this.shown.index + 1;
    this.box.querySelector("output").value = `${number} / ${count}`;
    this.view.redraw();
  }

  get isCurrent() {
    return this.shown?.index === this.desk.cursor[this.axis] && this.shown.stamp === this.desk.stamp;
  }

  /** The surface that a stroke from here would move. Bones come first, as they win where two outlines coincide. */
  surfaceAt(screen) {
    if (this.desk.surface || !this.shown) return this.desk.surface;
    const [x, y] = this.view.toPlace(screen);
    const [across, down] = this.#spacing.map((size) => size / 100);
    let [best, nearest] = [Infinity, null];
    for (const surface of this.desk.knee.surfaces.toSorted((one, other) => other.is_bone - one.is_bone)) {
      const line = this.shown.overlay.outlines[surface.value];
      for (let at = 0; at < line.length; at += 2) {
        const distance = Math.hypot(line[at] * across - x, line[at + 1] * down - y);
        if (distance < best) [best, nearest] = [distance, surface];
      }
    }
    return nearest;
  }

  #wheel(event) {
    if (event.ctrlKey || event.metaKey) return false;
    // A wheel's notch is one slice. A touchpad sends many small steps, which add up.
    this.#scrolled += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_NOTCH : event.deltaY;
    if (Math.abs(this.#scrolled) >= WHEEL_NOTCH) {
      this.step(Math.sign(this.#scrolled));
      this.#scrolled = 0;
    }
    return true;
  }

  #grab(start, press) {
    const { desk } = this;
    if (press.button === 2) {
      const [width, level] = desk.shading;
      const move = ([x, y]) => desk.shade(width * 2 ** ((x - start[0]) / 200), level + (width * (y - start[1])) / 400);
      return { move, end() {} };
    }
    if (press.button !== 0 || press.shiftKey || desk.isPanning || !this.shown) return null;
    const sketch = { surface: this.surfaceAt(start), voxels: [this.#voxelAt(this.view.toPlace(start))] };
    let [last, reach] = [start, 0];
    this.sketch = sketch;
    return {
      move: (screen) => {
        if (Math.hypot(screen[0] - last[0], screen[1] - last[1]) < POINT_SPACING) return;
        [last, reach] = [screen, Math.max(reach, Math.hypot(screen[0] - start[0], screen[1] - start[1]))];
        sketch.voxels.push(this.#voxelAt(this.view.toPlace(screen)).with(this.axis, sketch.voxels[0][this.axis]));
        this.view.redraw();
      },
      end: () => {
        const isKept = this.sketch === sketch;
        this.sketch = null;
        if (isKept && reach < SHORTEST_STROKE) desk.goTo(sketch.voxels[0]);
        else if (isKept) desk.draw(sketch);
        this.view.redraw();
      },
    };
  }

  /** Each layer is only drawn again when what it shows has changed, which keeps a stroke smooth without a graphics card. */
  #draw() {
    const { desk, view, shown } = this;
    const layer = (name, inputs, paint) => {
      if (!this.#hasChanged(name, [Boolean(shown), view.zoom, ...view.centre, ...view.size, devicePixelRatio, ...inputs])) return;
      const context = view.blank(this.box.querySelector(`.${name}`));
      if (shown) paint(context);
    };
    const aimed = this.sketch?.surface ?? (shown && view.pointer && !desk.isPanning && this.surfaceAt(view.pointer));
    const strokes = desk.strokes.filter((stroke) => shown && this.#pointsOf(stroke).length);
    const unsaved = [...desk.unsaved, this.sketch].filter((stroke) => shown && stroke && this.#pointsOf(stroke).length);
    layer("scan", [shown?.pixels, ...desk.shading], (context) => {
      context.imageSmoothingQuality = "high";
      context.drawImage(this.#shaded(), ...this.#frame);
    });
    layer("lines", [shown?.overlay, desk.showsOutlines, aimed, ...desk.cursor, ...strokes.map(({ name }) => name)], (context) => {
      if (desk.showsOutlines) {
        this.#drawOverlay(context, aimed);
        this.#drawCross(context);
        for (const stroke of strokes) this.#drawStroke(context, stroke, [2, 4]);
      }
      if (aimed) label(context, `✎ ${aimed.name}`, 6, 15, aimed.colour);
      this.#drawEnds(context);
    });
    layer("sketch", unsaved.flatMap((stroke) => [stroke, stroke.voxels.length]), (context) => {
      for (const stroke of unsaved) this.#drawStroke(context, stroke, []);
    });
  }

  #hasChanged(name, inputs) {
    const before = this.#inputs.get(name);
    this.#inputs.set(name, inputs);
    return before?.length !== inputs.length || inputs.some((input, at) => input !== before[at]);
  }

  /** The slice's left, top, width and height on the screen. */
  get #frame() {
    const corner = this.view.toScreen(this.#spacing.map((size) => -size / 2));
    return [...corner, ...this.placeOf(this.desk.knee.shape).map((length) => length * this.view.zoom)];
  }

  #pointsOf({ voxels }) {
    return voxels.filter((voxel) => Math.abs(voxel[this.axis] - this.shown.index) <= 0.5);
  }

  #shaded() {
    const { pixels } = this.shown;
    if (!this.#hasChanged("shades", [pixels, ...this.desk.shading])) return this.#picture;
    const [width, level] = this.desk.shading.map((share) => share * this.desk.knee.white);
    // Sixteen neighbouring shades share a grey, which keeps the table quick to fill.
    const greys = Uint8ClampedArray.from({ length: 4096 }, (_, at) => 255 * Math.max((16 * at - level) / width + 0.5, 0) ** GAMMA);
    const image = new ImageData(...this.#axes.map((axis) => this.desk.knee.shape[axis]));
    const colours = new Uint32Array(image.data.buffer);
    for (let at = 0; at < colours.length; at++) colours[at] = 0xff000000 | (greys[pixels[at] >> 4] * 0x010101);
    Object.assign(this.#picture, { width: image.width, height: image.height }).getContext("2d").putImageData(image, 0, 0);
    return this.#picture;
  }

  #drawOverlay(context, aimed) {
    const { surfaces } = this.desk.knee;
    const [left, top] = this.view.toScreen([0, 0]);
    const [across, down] = this.#spacing.map((size) => size * this.view.zoom);
    context.save();
    context.rect(...this.#frame);
    context.clip();
    for (const [column, row, value] of this.shown.overlay.edits) {
      context.fillStyle = `${surfaces.find((surface) => surface.value === value)?.colour ?? "#ffffff"}66`;
      context.fillRect(left + (column - 0.5) * across, top + (row - 0.5) * down, across, down);
    }
    const trace = (line) => {
      const point = (at) => [left + (line[at] * across) / 100, top + (line[at + 1] * down) / 100];
      context.beginPath();
      for (let at = 0; at < line.length; at += 4) {
        context.moveTo(...point(at));
        context.lineTo(...point(at + 2));
      }
    };
    trace(this.shown.overlay.unseen);
    const hatch = context.createPattern(HATCH, "repeat");
    Object.assign(context, { strokeStyle: hatch, lineWidth: HATCH_MM * this.view.zoom, lineCap: "round" }).stroke();
    for (const surface of surfaces.toSorted((one, other) => one.is_bone - other.is_bone)) {
      trace(this.shown.overlay.outlines[surface.value]);
      // A faint dark edge keeps a thin line visible on bright cartilage.
      const lineWidth = surface === aimed ? 1.9 : 1.2;
      Object.assign(context, { strokeStyle: "#0005", lineWidth: lineWidth + 1.4, lineCap: "butt" }).stroke();
      Object.assign(context, { strokeStyle: surface.colour, lineWidth, lineCap: "square" }).stroke();
    }
    context.restore();
  }

  #drawStroke(context, stroke, dashes) {
    const points = this.#pointsOf(stroke);
    context.beginPath();
    for (const voxel of [points[0], ...points]) context.lineTo(...this.view.toScreen(this.placeOf(voxel)));
    context.setLineDash(dashes);
    Object.assign(context, { strokeStyle: dashes.length ? "#fff" : stroke.surface.colour, lineWidth: 1.6, lineCap: "round", lineJoin: "round" });
    context.stroke();
    context.setLineDash([]);
  }

  /** The lines of the other two planes stop short of the place itself, so as not to hide it. */
  #drawCross(context) {
    const [x, y] = this.view.toScreen(this.placeOf(this.desk.cursor));
    const far = 1e4;
    context.beginPath();
    for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
      context.moveTo(x + CROSS_GAP * dx, y + CROSS_GAP * dy);
      context.lineTo(x + far * dx, y + far * dy);
    }
    Object.assign(context, { strokeStyle: "#ffffff48", lineWidth: 1 });
    context.stroke();
  }

  #drawEnds(context) {
    const [width, height] = this.view.size;
    const [[left, right], [top]] = this.#axes.map((axis) => this.desk.knee.ends[axis]);
    for (const [text, textAlign, x, y] of [[left, "left", 6, height - 7], [right, "right", width - 6, height - 7], [top, "center", width / 2, 15]]) {
      context.textAlign = textAlign;
      label(context, text, x, y, "#c3ccd6");
    }
  }
}
