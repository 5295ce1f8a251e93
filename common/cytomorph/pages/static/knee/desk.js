// The open knee, and what the user does to it. Python decides everything about the surfaces; this keeps the page in step.

import { EditQueue, getJson } from "../api.js";
import { alarm, byId, toast } from "../dom.js";
import { isUnmet, showKnees, showStrokes, showSurfaces } from "./lists.js";
import { Measurements } from "./measurements.js";
import { Plane } from "./plane.js";

// In the order of the axes that they cut.
const PLANES = ["sagittal", "axial", "coronal"];
const OPPOSITE = { withdraw: "restore", restore: "withdraw" };

export class Desk {
  knees = [];
  number = null;
  /** The open knee's layout, and how it stands now. */
  knee = null;
  status = null;
  cursor = [0, 0, 0];
  /** Changes whenever the outlines may have. */
  stamp = 0;
  /** The chosen surface, or null for the one nearest to where a stroke starts. */
  surface = null;
  /** Window and level, as shares of the first window. */
  shading = [1, 0.5];
  isPanning = false;
  showsOutlines = true;
  #sketches = new Set();
  /** For each knee, the edits that would undo and redo, and the revision that the user saw last. */
  #histories = new Map();
  #hovered = null;
  #turn = 0;

  constructor() {
    this.planes = PLANES.map((id, axis) => new Plane(axis, byId(id), this));
    this.measurements = new Measurements(this);
    this.queue = new EditQueue(([first]) => this.#send(first), { onIdle: () => this.#showButtons() });
  }

  get strokes() {
    return this.status?.strokes ?? [];
  }

  get unsaved() {
    return [...this.#sketches].filter((sketch) => sketch.number === this.number);
  }

  /** The plane under the pointer, or else the large one. */
  get plane() {
    return this.#hovered ?? this.planes.find((plane) => plane.box.matches(".large"));
  }

  surfaceOf(value) {
    return this.knee.surfaces.find((surface) => surface.value === value) ?? null;
  }

  async open(number) {
    if (!this.knees[number]) return;
    const turn = ++this.#turn;
    Object.assign(this, { number, knee: null, status: null });
    for (const plane of this.planes) Object.assign(plane, { shown: null, sketch: null });
    history.replaceState(null, "", `#${number + 1}`);
    byId("title").textContent = this.knees[number].name;
    Object.assign(byId("veil"), { hidden: false, textContent: "Opening…" });
    byId("notice").hidden = true;
    this.measurements.clear();
    showKnees(this);
    showStrokes(this);
    this.#showButtons();
    byId("knees").children[number].scrollIntoView({ block: "nearest" });
    try {
      const [knee, status] = [await getJson(`knees/${number}`), await getJson(`knees/${number}/status`)];
      if (turn !== this.#turn) return;
      Object.assign(this, { knee: { ...knee, number }, cursor: knee.cursor });
      // Strokes from before the page was loaded can be undone too.
      const undo = status.strokes.map(({ name }) => ({ kind: "withdraw", name }));
      if (!this.#histories.has(number)) this.#histories.set(number, { undo, redo: [] });
      byId("title").textContent += knee.side === "unknown" ? "" : ` · ${knee.side} knee`;
      this.choose(this.surface?.value);
      this.resetView();
      await Promise.all(this.planes.map((plane) => plane.load()));
      if (turn !== this.#turn) return;
      this.#take(status);
      byId("veil").hidden = true;
      // Asking for the next knee loads it, while this one is being looked at.
      if (this.#nextUnchecked() !== undefined) getJson(`knees/${this.#nextUnchecked()}`).catch(() => {});
    } catch (error) {
      if (turn === this.#turn) byId("veil").textContent = error.message;
    }
  }

  /** Learn of new measurements, and of what other tabs and programs have done. */
  async poll() {
    if (!this.status || this.queue.isBusy) return;
    const turn = this.#turn;
    const status = await getJson(`knees/${this.number}/status`);
    if (turn !== this.#turn || this.queue.isBusy) return;
    alarm(null);
    if (status.scan === this.knee.scan) this.#take(status);
    else await this.open(this.number);
  }

  async refreshList() {
    this.knees = await getJson("knees");
    showKnees(this);
  }

  goTo(voxel, { reveals = false } = {}) {
    if (!this.knee) return;
    this.cursor = voxel.map((at, axis) => Math.max(0, Math.min(this.knee.shape[axis] - 1, Math.round(at))));
    if (reveals) for (const plane of this.planes) plane.reveal(this.cursor);
    this.#loadPlanes();
    this.measurements.redraw();
  }

  hover(plane) {
    for (const changed of [this.#hovered, plane]) changed?.view.redraw();
    this.#hovered = plane;
  }

  choose(value) {
    if (!this.knee) return;
    this.surface = this.surfaceOf(value);
    showSurfaces(this);
    this.showTools();
  }

  shade(width, level) {
    byId("window").value = Math.log2(width);
    byId("level").value = level;
    this.shading = [2 ** byId("window").valueAsNumber, byId("level").valueAsNumber];
    this.redraw();
  }

  resetView() {
    if (this.knee) for (const plane of this.planes) plane.fit();
    this.shade(1, 0.5);
  }

  showTools() {
    const pressed = { "tool-draw": !this.isPanning, "tool-pan": this.isPanning, outlines: this.showsOutlines };
    for (const [id, isPressed] of Object.entries(pressed)) byId(id).setAttribute("aria-pressed", isPressed);
    byId("planes").classList.toggle("panning", this.isPanning);
    const drawing = this.surface
      ? `Drag where the surface of the ${this.surface.name} should be.`
      : "Start on an outline, and drag where it should be.";
    byId("hint").textContent = `${this.isPanning ? "Drag to pan." : drawing} Scroll for other slices.`;
    this.redraw();
  }

  redraw() {
    for (const plane of this.planes) plane.view.redraw();
  }

  draw({ surface, voxels }) {
    if (!surface) return toast("This slice has no outline. Choose the surface on the left first.");
    const sketch = { number: this.number, surface, voxels };
    const history = this.#histories.get(this.number);
    this.#sketches.add(sketch);
    this.showsOutlines = true;
    this.showTools();
    const edit = { kind: "draw", scan: this.knee.scan, surface: surface.value, voxels };
    this.#push(() => edit, {
      sketch,
      onDone: ({ name, status }) => {
        history.undo.push({ kind: "withdraw", name });
        history.redo.length = 0;
        const stroke = status.strokes.at(-1);
        if (isUnmet(stroke)) {
          toast(`The surface stays up to ${stroke.shortfall} mm from the stroke: it is too steep, or other strokes or surfaces are in the way.`);
        }
      },
    });
  }

  withdraw(name) {
    const history = this.#histories.get(this.number);
    this.#push(() => ({ kind: "withdraw", name }), { onDone: () => history.undo.push({ kind: "restore", name }) });
  }

  /** Go one step along the history. The step is chosen when its turn comes, as a stroke may still be on its way. */
  travel(from, to) {
    const history = this.#histories.get(this.number);
    const onDone = () => {
      const { kind, name } = history[from].pop();
      history[to].push({ kind: OPPOSITE[kind], name });
    };
    if (this.status) this.#push(() => history[from].at(-1), { onDone });
  }

  mark(checked) {
    if (!this.status) return;
    const { number } = this;
    const history = this.#histories.get(number);
    const goOn = () => {
      if (number !== this.number) return;
      if (this.#nextUnchecked() !== undefined) this.open(this.#nextUnchecked());
      else toast("Every knee is checked. Press Ctrl-C in the terminal to finish.");
    };
    this.#push(() => ({ kind: "mark", checked, revision: history.revision }), { onDone: () => checked && goOn() });
  }

  #nextUnchecked() {
    const after = this.knees.map((_, step) => (this.number + step) % this.knees.length).slice(1);
    return after.find((number) => !this.knees[number].checked);
  }

  #push(make, options = {}) {
    this.queue.push({ number: this.number, make, ...options });
  }

  /** An edit that is refused is dropped with the reason. One that cannot be stored stays in the queue. */
  async #send({ number, make, onDone, sketch }) {
    const [edit, { knee, cursor }] = [make(), this];
    if (!edit) return 1;
    try {
      const answer = await getJson(`knees/${number}/edits`, { edit, cursor });
      this.#turn += this.status && number === this.number ? 1 : 0; // A poll that is still on its way is older than this.
      this.#histories.get(number).revision = answer.status.revision;
      if (this.status && number === this.number && answer.status.scan === this.knee.scan) {
        this.#take(answer.status, knee === this.knee && { cursor, overlays: answer.overlays });
      } else this.#list(number, answer.status);
      onDone?.(answer);
    } catch (error) {
      if (![400, 422].includes(error.status)) throw error;
      toast(error.message);
    }
    this.#sketches.delete(sketch);
    this.redraw();
    return 1;
  }

  #take(status, fresh) {
    const before = this.status;
    const differs = (field) => JSON.stringify(status[field]) !== JSON.stringify(before?.[field]);
    this.status = status;
    this.#histories.get(this.number).revision = status.revision;
    if (before && (differs("revision") || differs("measured"))) this.stamp++;
    for (const [axis, plane] of this.planes.entries()) {
      if (fresh && plane.shown?.index === fresh.cursor[axis]) plane.show({ overlay: fresh.overlays[axis], stamp: this.stamp });
    }
    if (differs("strokes")) showStrokes(this);
    if (before && differs("remarks")) toast(status.remarks.slice(before.remarks.length).join(" "));
    this.#list(this.number, status);
    this.#showNotice();
    this.#showButtons();
    if (this.planes.some((plane) => !plane.isCurrent)) this.#loadPlanes();
    this.measurements.follow().catch(() => {}); // The next poll tries again, or names the cause.
  }

  #list(number, { name, checked, concern, denuded }) {
    const line = { name, checked, concern, denuded };
    if (Object.entries(line).every(([field, value]) => this.knees[number][field] === value)) return;
    this.knees[number] = line;
    showKnees(this);
  }

  #loadPlanes() {
    for (const plane of this.planes) plane.load().catch((error) => this.queue.failure || alarm(error.message));
  }

  #showNotice() {
    const { has_new_edits: isEdited, failure } = this.status;
    byId("notice").hidden = !isEdited && !failure;
    byId("notice-text").textContent = failure
      ? `The labels and measurements could not be updated. Your strokes are saved. ${failure}`
      : "Another program has changed labels.nii.gz. It stays as it is until you take its edits in; your strokes are still saved.";
    byId("notice-action").textContent = isEdited ? "Take in the edits" : "Try again";
    byId("notice-action").onclick = () => this.#push(() => ({ kind: "update", follows_edits: isEdited }));
  }

  #showButtons() {
    const history = this.status && this.#histories.get(this.number);
    byId("undo").disabled = !history?.undo.length;
    byId("redo").disabled = !history?.redo.length;
    byId("check").disabled = !this.status;
    byId("check-text").textContent = this.status?.checked ? "Checked: go on" : "Mark as checked";
    byId("uncheck").hidden = !this.status?.checked;
    byId("previous").disabled = this.number === 0;
    byId("next").disabled = this.number === this.knees.length - 1;
  }
}
