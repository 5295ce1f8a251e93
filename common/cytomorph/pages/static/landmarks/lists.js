// The list of images with the state of the work, and the list of landmarks.

import { byId, counted, element, span } from "../dom.js";
import { curveOf, summaryOf } from "./curves.js";

const ROW = 24;
const WORDS = { started: "begun", done: "done", unusable: "unusable", unreadable: "damaged" };
const ORIGINS = { null: "no point", rejected: "absent" };

export const isOpen = (status) => ["empty", "predicted", "started"].includes(status);

/** Only the rows in sight exist, since a folder may hold thousands. */
export class ImageList {
  #state = null;
  #current = null;
  #drawn = "";

  constructor(names, onChoose) {
    this.names = names;
    byId("images").onscroll = () => this.#draw();
    byId("search").oninput = byId("sorting").onchange = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(byId("images"));
    byId("images").onpointerdown = ({ target }) => {
      const row = target.closest(".item");
      if (row) onChoose(Number(row.dataset.image));
    };
  }

  get order() {
    const wanted = byId("search").value.toLowerCase();
    const order = byId("sorting").value === "name" ? [...this.names.keys()] : this.#state.order;
    return wanted ? order.filter((number) => this.names[number].toLowerCase().includes(wanted)) : order;
  }

  show(state, current) {
    const isNew = current !== this.#current;
    this.#state = state;
    this.#current = current;
    const [list, top] = [byId("images"), this.order.indexOf(current) * ROW];
    if (isNew && (top < list.scrollTop || top > list.scrollTop + list.clientHeight - ROW))
      list.scrollTop = top - 2 * ROW;
    this.#draw();
  }

  #draw() {
    if (!this.#state) return;
    const [list, order] = [byId("images"), this.order];
    const first = Math.min(Math.floor(list.scrollTop / ROW), order.length);
    const numbers = order.slice(first, first + Math.ceil(list.clientHeight / ROW) + 1);
    const looks = `${[first, order.length, this.#current, numbers.map((one) => [one, this.#state.statuses[one], this.#remark(one)])]}`;
    if (looks === this.#drawn) return;
    this.#drawn = looks;
    const sheet = element("div", {}, ...numbers.map((number) => this.#row(number)));
    Object.assign(sheet.style, { height: `${order.length * ROW}px`, paddingTop: `${first * ROW}px` });
    list.replaceChildren(sheet);
  }

  #remark(number) {
    const [status, score] = [this.#state.statuses[number], this.#state.scores[number]];
    if (status in WORDS || score === null) return WORDS[status] ?? "";
    if (status === "empty") return "not found";
    return this.#state.labelNext.includes(this.names[number]) ? "teaches" : score.toFixed(2);
  }

  #row(number) {
    const [status, name] = [this.#state.statuses[number], this.names[number]];
    const remark = span("quiet", this.#remark(number));
    const properties = { className: `item ${status}`, title: name, ariaCurrent: number === this.#current };
    const row = element("div", properties, span("dot"), span("name", name), remark);
    row.dataset.image = number;
    return row;
  }
}

export function showProgress({ statuses, rate, model, training, isCompiling, problem, notes }) {
  const nFinished = statuses.filter((status) => !isOpen(status)).length;
  byId("count").textContent = `${nFinished.toLocaleString("en")} of ${counted(statuses.length, "image")} done`;
  Object.assign(byId("finished"), { max: statuses.length, value: nFinished });
  byId("rate").textContent = rateSentence(rate);
  byId("model").textContent = problem ? `Not learning: ${problem}` : modelSentence(model, training, isCompiling);
  Object.assign(byId("notes-open"), { hidden: !notes.length, textContent: counted(notes.length, "note") });
  if (!byId("notes").open) byId("note-list").replaceChildren(...notes.map((note) => element("li", {}, note)));
}

function rateSentence({ images, predictions, corrected, streak }) {
  if (!images) return "";
  const recent = images === 1 ? "image" : `${images} images`;
  const share = Math.round((100 * corrected) / predictions);
  const run = streak > 1 && streak !== images ? ` None on the last ${streak}.` : "";
  return `You corrected ${corrected} of ${predictions} points (${share}%) on the last ${recent}.${run}`;
}

function modelSentence(model, training, isCompiling) {
  if (isCompiling) return "Compiling for this computer. Only the first run has this wait.";
  const waiting = model?.waiting ? `, predicting ${model.waiting.toLocaleString("en")} more` : "";
  const parts = [
    model && `Model of ${counted(model.images, "image")}${waiting}.`,
    training && `Learning from ${counted(training.images, "image")}: ${Math.round(100 * training.fraction)}%.`,
  ];
  return parts.filter(Boolean).join(" ") || "A model will learn from your first image.";
}

export class LandmarkList {
  #shown = "";

  constructor({ onChoose, onRename }) {
    this.onRename = onRename;
    const landmarkAt = (target) => [...byId("landmarks").children].indexOf(target.closest(".item"));
    byId("landmarks").onclick = ({ target, detail }) => {
      const landmark = landmarkAt(target);
      if (landmark < 0 || target.matches("input")) return;
      if (detail === 2) this.rename(landmark);
      else onChoose(landmark);
    };
  }

  show(specimen, selected) {
    const shown = JSON.stringify([specimen?.names, specimen?.points, selected]);
    if (shown === this.#shown || byId("landmarks").querySelector("input")) return;
    this.#shown = shown;
    // A curve has one row in sight, which is that of its first point.
    const current = curveOf(specimen, selected)?.indices[0] ?? selected;
    const rows = (specimen?.points ?? []).map((point, landmark) => {
      const curve = curveOf(specimen, landmark);
      const { origin, radius } = curve ? summaryOf(specimen, curve) : point;
      const [name, hidden] = [curve?.name ?? specimen.names[landmark], Boolean(curve) && curve.indices[0] !== landmark];
      const className = `item ${origin}${curve ? " curve" : ""}`;
      return element(
        "li",
        { className, hidden, ariaCurrent: landmark === current, title: curve?.label ?? name },
        span("dot"),
        span("name", name),
        span("quiet origin", ORIGINS[origin] ?? origin),
        span("quiet radius", radius ? `${radius.toFixed(radius < 10 ? 1 : 0)} px` : ""),
      );
    });
    byId("landmarks").replaceChildren(...rows);
    rows[current]?.scrollIntoView({ block: "nearest" });
  }

  rename(landmark) {
    const name = byId("landmarks").children[landmark]?.querySelector(".name");
    if (!name) return;
    const before = name.textContent;
    const field = element("input", { value: before, ariaLabel: "Name" });
    field.onkeydown = ({ key }) => {
      if (key === "Escape") field.value = before;
      if (key === "Escape" || key === "Enter") field.blur();
    };
    field.onblur = () => {
      field.onblur = null;
      name.textContent = before;
      if (field.value !== before) this.onRename(landmark, field.value);
    };
    name.replaceChildren(field);
    field.focus();
    field.select();
  }
}
