// The thickness maps and the table beside the planes.

import { getBitmap, getJson } from "../api.js";
import { byId, element, span } from "../dom.js";

// Screen pixels for one of a map's. All maps share the scale.
const ZOOM = 0.75;
// The cursor is marked on a map if it is this near to the bone, in millimetres.
const MARKER_REACH = 7;

export class Measurements {
  #maps = [];
  #asked = null;
  #firstCells = new Map();

  constructor(desk) {
    this.desk = desk;
  }

  clear() {
    [this.#maps, this.#asked] = [[], null];
    this.#firstCells.clear();
    for (const id of ["warnings", "maps", "rows", "remarks"]) byId(id).replaceChildren();
    byId("legend").hidden = byId("table").hidden = true;
    byId("updating").textContent = "";
  }

  /** Numbers are greyed for as long as they do not include every stroke. */
  async follow() {
    const { knee, status } = this.desk;
    byId("remarks").replaceChildren(...status.remarks.map((remark) => element("li", {}, remark)));
    if (status.measured && status.measured !== this.#asked?.revision) {
      const asked = { revision: status.measured };
      this.#asked = asked;
      this.#sayHowCurrent();
      try {
        const measured = await getJson(`knees/${knee.number}/measurements`);
        const pictures = await Promise.all(measured.maps.map((_, at) => getBitmap(`knees/${knee.number}/maps/${at}`)));
        if (asked !== this.#asked) return;
        this.#showMaps(measured, pictures);
        this.#showTable(measured);
        asked.isShown = true;
      } catch (error) {
        if (asked === this.#asked) this.#asked = null;
        throw error;
      }
    }
    this.#sayHowCurrent();
  }

  #sayHowCurrent() {
    const { status } = this.desk;
    const isCurrent = status.is_measured && this.#asked?.isShown;
    const isStuck = status.failure || status.has_new_edits;
    byId("measured").classList.toggle("outdated", !isCurrent);
    const activity = isCurrent ? (status.is_pending ? "Writing the files…" : "") : "Measuring…";
    byId("updating").textContent = isStuck ? "Not up to date" : activity;
  }

  #showTable({ warnings, rows }) {
    byId("warnings").replaceChildren(...warnings.map((warning) => element("li", {}, warning)));
    byId("table").hidden = !rows.length;
    byId("rows").replaceChildren(
      ...rows.map((row) => {
        const key = row.name + row.words;
        if (!this.#firstCells.has(key)) this.#firstCells.set(key, row.cells);
        const cells = row.cells.map((cell, column) => {
          const first = this.#firstCells.get(key)[column];
          if (cell === null) return element("td");
          if (!cell) return element("td", { className: "unsupported", title: `Left empty, since ${row.doubt ?? "there is no area to measure"}.` }, "–");
          if (row.doubt) return element("td", { className: "unsupported", title: `Doubtful, since ${row.doubt}.` }, cell);
          return element("td", cell === first ? {} : { className: "changed", title: `It was ${first || "empty"} when you opened the knee.` }, cell);
        });
        const name = element("th", { scope: "row", title: row.words }, row.name, " ", span(row.name && "quiet", row.words));
        return element("tr", { className: row.is_part ? "part" : "" }, name, ...cells);
      }),
    );
  }

  #showMaps({ maps, scale, thickest }, pictures) {
    this.#maps = maps.map((map, at) => new ThicknessMap(map, pictures[at], this.desk));
    byId("maps").replaceChildren(...this.#maps.map((map) => map.figure));
    byId("legend").hidden = !maps.length;
    byId("thickest").textContent = `${thickest} mm`;
    byId("scale").style.background = `linear-gradient(to right, ${scale.map((colour) => `rgb(${colour})`)})`;
    this.redraw();
  }

  redraw() {
    for (const map of this.#maps) map.draw();
  }
}

class ThicknessMap {
  constructor(map, picture, desk) {
    Object.assign(this, { map, picture, desk });
    const [width, height] = [picture.width, picture.height].map((side) => Math.round(side * ZOOM));
    const title = "Front at the top, medial on the left. Click to go there.";
    this.canvas = element("canvas", { width: width * devicePixelRatio, height: height * devicePixelRatio, title });
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    const caption = element("figcaption", {}, map.title);
    this.figure = element("figure", {}, caption, this.canvas);
    const sampleAt = (event) => nearest(map.pixels, [event.offsetX / ZOOM, event.offsetY / ZOOM], [1, 1], 8);
    const go = (event) => {
      const sample = sampleAt(event);
      if (sample !== null) desk.goTo(map.voxels[sample], { reveals: true });
    };
    this.canvas.onpointerdown = go;
    this.canvas.onpointerleave = () => (caption.textContent = map.title);
    this.canvas.onpointermove = (event) => {
      const thickness = map.thicknesses[sampleAt(event)] ?? null;
      caption.textContent = thickness === null ? map.title : thickness < 0 ? "Bare bone" : `${thickness.toFixed(1)} mm`;
      if (event.buttons === 1) go(event);
    };
  }

  draw() {
    const { map, desk } = this;
    const context = this.canvas.getContext("2d");
    context.reset();
    context.scale(ZOOM * devicePixelRatio, ZOOM * devicePixelRatio);
    context.drawImage(this.picture, -0.5, -0.5);
    context.beginPath();
    for (const border of map.regions.flatMap((region) => region.borders)) {
      context.moveTo(...border[0]);
      for (const point of border) context.lineTo(...point);
    }
    Object.assign(context, { strokeStyle: "#fff7", lineWidth: 0.7 / ZOOM });
    context.stroke();
    const sample = nearest(map.voxels, desk.cursor, desk.knee.spacing, MARKER_REACH);
    if (sample === null) return;
    context.beginPath();
    context.arc(...map.pixels[sample], 4 / ZOOM, 0, 2 * Math.PI);
    for (const [strokeStyle, width] of [["#000", 3.5], ["#fff", 1.5]]) {
      Object.assign(context, { strokeStyle, lineWidth: width / ZOOM }).stroke();
    }
  }
}

/** The index of the point nearest to a target, or null if none is within reach. */
function nearest(points, target, scales, reach) {
  let [best, found] = [reach ** 2, null];
  for (let at = 0; at < points.length; at++) {
    let squared = 0;
    for (let axis = 0; axis < scales.length; axis++) squared += ((points[at][axis] - target[axis]) * scales[axis]) ** 2;
    if (squared < best) [best, found] = [squared, at];
  }
  return found;
}
