// What clicks and keys do on the landmark page.

import { getJson } from "../api.js";
import { bind, byId, counted, element, span, toast } from "../dom.js";
import { CloseUps } from "./closeups.js";
import { curveOf } from "./curves.js";
import { Desk } from "./desk.js";
import { askLength, openExport, openSheet } from "./dialogs.js";
import { ImageList, isOpen, LandmarkList, showProgress } from "./lists.js";
import { Reference, Stage } from "./stage.js";

const folder = await getJson("folder");
const visited = [];
const skipped = new Set();
/** The specimens that were finished since the last edit was saved, and may still be listed as unfinished. */
const decided = new Set();
const keyOf = ({ specimen }) => `${desk.number} ${specimen}`;
/** The mode is "adding" new landmarks, "measuring" a scale, "tracing" a curve or a "new curve", or null. */
let mode = null;
let earlierMode = null;
/** The landmark that the user chose, and whether a click on the image would move it. */
let chosen = null;
let isArmed = false;
/** The action that was asked for once, and takes a second press. */
let awaited = null;
let referenceNumber = null;
let isBrowsing = false;

const stage = new Stage({
  onSelect: (landmark) => choose(landmark, false),
  onMove: place,
  onDrag: drag,
  onStroke: trace,
  onOther: openSpecimen,
  onClick: click,
});
const closeUps = new CloseUps(stage);
const reference = new Reference();
const images = new ImageList(folder.images, open);
const landmarks = new LandmarkList({
  onChoose: choose,
  onRename: (landmark, name) => edit({ kind: "rename", landmark, name }),
});
const desk = new Desk(folder, {
  upcoming,
  isHeld: () => stage.isDragging,
  onChange: show,
  onRetraced: (number) => number !== desk.number && open(number, true),
});

const gaps = () => (desk.specimen?.points ?? []).flatMap(({ origin }, landmark) => (origin ? [] : [landmark]));
const isAdding = () => mode === "adding" || (desk.specimen?.names.length === 0 && mode !== "new curve");
const selected = () => (desk.specimen?.points[chosen] ? chosen : (gaps()[0] ?? null));
const offers = () =>
  (desk.specimen?.points ?? []).flatMap(({ at, origin }, landmark) => {
    const offered = desk.specimen.offered[landmark];
    const isNew = offered?.origin === "predicted" && `${offered.at}` !== `${at}`;
    return isNew && (origin === null || origin === "predicted") && !stage.isDragging ? [landmark] : [];
  });
// Choosing a curve in the list chooses all of it, so a stray click must not move its first point.
const isAwaitingClick = () =>
  selected() !== null && ((isArmed && !curveOf(desk.specimen, selected())) || !desk.specimen.points[selected()].origin);
const isUnusable = () => desk.specimen?.status === "unusable";
const hasSeveral = () => desk.specimen?.specimens.length > 1;

function show() {
  const { specimen, state, number } = desk;
  if (specimen && state.revision >= 0 && specimen.revision >= state.revision) decided.clear();
  Object.assign(stage, {
    selected: selected(),
    canGrab: mode !== "measuring",
    isTracing: mode === "tracing" || mode === "new curve",
    isPlacing: isAdding() || gaps().includes(selected()),
  });
  stage.show(specimen);
  // Whatever needs a click on the image at large needs the image.
  closeUps.show(mode || gaps().length || !specimen?.points.some(({ at }) => at) ? null : specimen);
  images.show(state, number);
  landmarks.show(specimen, selected());
  showProgress(state);
  showReference();
  byId("title").textContent = state.file;
  byId("image-name").textContent = folder.images[number] ?? "";
  byId("hint").textContent = hint();
  byId("scale").textContent = specimen?.scale ? `Scale ${specimen.scale.toPrecision(4)}/px` : "Set scale";
  byId("scale").ariaPressed = mode === "measuring";
  byId("adding").ariaPressed = isAdding();
  byId("offer").hidden = !offers().length;
  byId("offer-text").textContent = specimen?.guess && !specimen.isDraft ? "Show a guess" : "Use the newer model";
  byId("close-up").ariaPressed = closeUps.isOpen;
  byId("naming").hidden = !isAdding() && mode !== "new curve";
  byId("naming-text").textContent = mode === "new curve" ? "Name of the curve" : "Name of the next landmark";
  byId("new-name").placeholder = mode === "new curve" ? "" : "Or several, with commas";
  byId("new-curve").ariaPressed = mode === "new curve";
  Object.assign(byId("tracing"), { ariaPressed: mode === "tracing", hidden: !specimen?.curves.length });
  byId("new-specimen").disabled = !specimen?.points.some(({ origin }) => origin);
  byId("unusable").textContent = hasSeveral() ? "Leave out" : "Unusable";
  showSpecimens();
  byId("unusable").ariaPressed = isUnusable();
  for (const id of ["absent", "rename", "remove"]) byId(id).disabled = selected() === null;
  byId("approve").disabled = !specimen?.points.some(({ at }) => at);
  byId("undo").disabled = !state.canUndo;
  byId("redo").disabled = !state.canRedo;
}

function showSpecimens() {
  const { specimens = [], specimen: open } = desk.specimen ?? {};
  const shown = JSON.stringify([open, specimens.map(({ specimen, status }) => [specimen, status])]);
  // Hiding the bar while the next specimen is fetched would make the image jump.
  if (!desk.specimen || byId("specimens").dataset.shown === shown) return;
  const buttons = specimens.map(({ specimen, status }) => {
    const properties = { type: "button", className: status, title: status, ariaPressed: specimen === open };
    return element("button", { ...properties, onclick: () => openSpecimen(specimen) }, span("dot"), `${specimen}`);
  });
  byId("specimens").replaceChildren(span("quiet", "Specimen"), ...buttons);
  byId("specimens").dataset.shown = shown;
  byId("specimens").hidden = !hasSeveral();
}

function hint() {
  const { specimen, failure, state } = desk;
  if (!specimen) return failure ?? "Opening the image…";
  if (mode === "measuring") return `Click the ${stage.ruler ? "other" : "first"} end of a known length.`;
  if (mode === "new curve") return "Draw along the curve. For an outline, come back to where you began.";
  if (isAdding() && !specimen.names.length)
    return "Click the first landmark. You can name it at the right first, or later.";
  if (isAdding()) return "Click the next landmark. After the last, approve the image.";
  if (isUnusable()) return `This ${hasSeveral() ? "specimen" : "image"} is left out. Press X to use it after all.`;
  const [name, point] = [specimen.names[selected()], specimen.points[selected()]];
  const curve = curveOf(specimen, selected());
  const drawing = mode === "tracing" ? "Draw" : "Hold Shift and draw";
  if (curve && !point.at) return `${gapReason(specimen, state)}${drawing} along ${curve.label}, or click its points.`;
  if (curve || mode === "tracing") return `${drawing} to retrace a stretch, or drag it.`;
  if (point && !point.at)
    return `${gapReason(specimen, state)}Click where “${name}” is, or press Delete if it is absent.`;
  if (point && isArmed) return `Drag “${name}”, or click where it belongs.`;
  if (specimen.points.some(({ origin }) => origin === "predicted")) {
    const action = specimen.isDraft ? "These are first guesses, and better ones are coming. Drag" : "Drag";
    return `${action} any point that is wrong. Approving accepts the rest.`;
  }
  return state.statuses.some(isOpen)
    ? "All landmarks are in place. To define more, press Add."
    : "All images are done. Look at the contact sheet, and export.";
}

function gapReason({ points, searched, guess }, { model, training }) {
  if (points.some(({ origin }) => origin)) return "";
  if (searched || guess) return "No specimen was found. ";
  return model || training ? "Predictions are on their way. " : "";
}

async function showReference() {
  const { statuses, revision } = desk.state;
  if (statuses[referenceNumber] !== "done") referenceNumber = statuses.indexOf("done");
  const [number, shown] = [referenceNumber, reference.specimen];
  byId("reference-name").textContent = `Reference: ${folder.images[number]}`;
  byId("reference-set").disabled = statuses[desk.number] !== "done" || number === desk.number;
  reference.show(number < 0 ? null : shown, selected());
  if (number >= 0 && reference.wanted !== `${number} ${revision}`) {
    reference.wanted = `${number} ${revision}`;
    const specimen = await desk.load(number).catch(() => null);
    if (number === referenceNumber) reference.show(specimen, selected());
  }
}

function open(number, isReturn = false, which = null) {
  if (number === undefined) return;
  if (!isReturn && desk.number !== null && number !== desk.number) visited.push(desk.number);
  [mode, chosen, isArmed, awaited, stage.ruler] = [null, null, false, null, null];
  if (!isReturn) isBrowsing = !isOpen(desk.state.statuses[number]);
  return desk.open(number, which);
}

function openSpecimen(which) {
  if (which !== desk.specimen?.specimen && !stage.isDragging) open(desk.number, true, which);
}

function stepSpecimen(change) {
  if (!hasSeveral()) return;
  const numbers = desk.specimen.specimens.map(({ specimen }) => specimen);
  openSpecimen(numbers.at((numbers.indexOf(desk.specimen.specimen) + change) % numbers.length));
}

function addSpecimen() {
  if (!byId("new-specimen").disabled) openSpecimen(desk.specimen.specimens.at(-1).specimen + 1);
}

/** List the images to come. Someone who has opened a finished image is looking through the list, one by one. */
function upcoming() {
  const order = images.order;
  const place = order.indexOf(desk.number);
  const below = [...order.slice(place + 1), ...order.slice(0, Math.max(place, 0))];
  if (isBrowsing) return below;
  const unfinished = (number) => number !== desk.number && isOpen(desk.state.statuses[number]);
  if (byId("sorting").value === "name") return below.filter(unfinished);
  return [...order.filter((number) => !skipped.has(number)), ...skipped].filter(unfinished);
}

function openNext() {
  const numbers = upcoming();
  open(isBrowsing || byId("sorting").value === "name" ? numbers[0] : desk.preferReady(numbers));
}

function skip() {
  skipped.delete(desk.number);
  skipped.add(desk.number);
  isBrowsing ||= !upcoming().length;
  openNext();
}

function back() {
  const order = images.order;
  open(visited.pop() ?? order.at(order.indexOf(desk.number) - 1), true);
}

function choose(landmark, arms = true) {
  [chosen, isArmed] = [landmark, arms];
  if (arms) stage.reveal(landmark);
  show();
}

function step(change) {
  const first = (landmark) => curveOf(desk.specimen, landmark)?.indices[0] ?? landmark;
  const rows = [...new Set(desk.specimen?.points.map((_, landmark) => first(landmark)))];
  const row = selected() === null ? (change > 0 ? -1 : 0) : rows.indexOf(first(selected()));
  if (rows.length) choose(rows.at((row + change) % rows.length));
}

function edit(change, foresee) {
  awaited = null;
  toast("");
  if (desk.specimen && !stage.isDragging) desk.edit(change, foresee);
}

/** Say what an action would do, and give true only when it is asked for again. */
function isConfirmed(action, warning) {
  if (awaited === action) return true;
  awaited = action;
  toast(warning);
  return false;
}

function click(at) {
  if (mode === "measuring") measure(at);
  else if (isAdding() && !gaps().length) add(at);
  else if (isAwaitingClick()) place(selected(), at);
}

function place(landmark, at) {
  const wasGap = !desk.specimen.points[landmark].at;
  [chosen, isArmed] = [wasGap ? null : landmark, false];
  edit({ kind: "place", landmark, at }, ({ points }) => {
    points[landmark] = movedTo(at, points[landmark]);
  });
}

function movedTo(at, point) {
  return { at, origin: !point.at || point.origin === "placed" ? "placed" : "corrected" };
}

function drag(places) {
  edit({ kind: "drag", places }, ({ points }) => {
    for (const [landmark, at] of Object.entries(places)) points[landmark] = movedTo(at, points[landmark]);
  });
}

function trace(stroke) {
  const [isNew, landmark, name] = [mode === "new curve", selected(), byId("new-name").value];
  [mode, chosen, isArmed, byId("new-name").value] = [isNew ? null : mode, null, false, ""];
  edit(isNew ? { kind: "add curve", name, stroke } : { kind: "trace", landmark, stroke });
}

function nudge(across, down) {
  const at = desk.specimen?.points[selected()]?.at;
  const length = Math.max(1 / stage.view.zoom, 0.1);
  if (at) place(selected(), [at[0] + across * length, at[1] + down * length]);
}

function add(at) {
  const names = byId("new-name")
    .value.split(/[,\t]/)
    .map((name) => name.trim());
  byId("new-name").value = "";
  // Whoever has named this landmark will type the next one's name too.
  if (at && names.length === 1 && names[0]) byId("new-name").focus();
  // A list of names is taken for all there are.
  [mode, chosen] = [names.length > 1 ? null : "adding", null];
  edit({ kind: "add", names: names.length > 1 ? names.filter(Boolean) : names, at }, (specimen) => {
    (names.length > 1 ? names.filter(Boolean) : names).forEach((name, index) => {
      specimen.names = [...specimen.names, name || `${specimen.names.length + 1 - specimen.curves.flatMap(({ indices }) => indices).length}`];
      specimen.points.push(at && index === 0 ? { at, origin: "placed" } : { at: null, origin: null });
    });
  });
}

function remove() {
  const landmark = selected();
  chosen = null;
  edit({ kind: "remove", landmark });
}

/** A newer model's points, and a guess where no specimen was found, are shown only on request. */
function takeOffers() {
  for (const landmark of offers()) desk.specimen.points[landmark] = { ...desk.specimen.offered[landmark] };
  show();
}

function markAbsent() {
  const landmark = selected();
  if (landmark === null) return;
  chosen = null;
  edit({ kind: "absent", landmark }, (specimen) => {
    for (const one of curveOf(specimen, landmark)?.indices ?? [landmark]) {
      specimen.points[one] = { at: null, origin: "rejected" };
    }
  });
}

function approve(event) {
  // A key that is held down must not approve images that nobody has seen.
  if (event?.repeat || byId("approve").disabled || stage.isDragging) return;
  const nGaps = gaps().length;
  if (nGaps && !isConfirmed("approve", `${counted(nGaps, "landmark")} without a point. Approve again if absent.`))
    return;
  finish({ kind: "approve", gaps_are_absent: nGaps > 0 }, "done");
}

function markUnusable(event) {
  if (event?.repeat || !desk.specimen) return;
  if (isUnusable() || !desk.specimen.names.length) return edit({ kind: "unusable", unusable: !isUnusable() });
  const nOwn = desk.specimen.points.filter(({ at, origin }) => at && origin !== "predicted").length;
  if (nOwn && !isConfirmed("unusable", `This removes ${counted(nOwn, "point")} of yours. Press X again to go on.`))
    return;
  finish({ kind: "unusable", unusable: true }, "unusable");
}

function finish(change, status) {
  mode = null;
  const { specimens, specimen: own } = desk.specimen;
  const waiting = specimens.filter((one) => one.specimen !== own && isOpen(one.status) && !decided.has(keyOf(one)));
  decided.add(keyOf(desk.specimen));
  desk.state.statuses[desk.number] = waiting.length ? "started" : status;
  edit(change);
  if (waiting.length) openSpecimen((waiting.find(({ specimen }) => specimen > own) ?? waiting[0]).specimen);
  else openNext();
}

function measure(at) {
  const ends = [stage.ruler, at];
  stage.ruler = stage.ruler ? null : at;
  if (ends[0]) {
    mode = earlierMode;
    askLength((answer) => edit({ kind: "scale", ends, ...answer }));
  }
  show();
}

function toggleMode(name) {
  earlierMode = mode;
  [mode, stage.ruler, chosen, isArmed] = [mode === name ? null : name, null, name === "tracing" ? chosen : null, false];
  show();
  if (mode === "adding" || mode === "new curve") byId("new-name").focus();
}

function showSheet() {
  const openAt = async (number, landmark, which) => {
    await open(number, false, which);
    choose(landmark);
  };
  if (desk.state.names.length) openSheet(desk.state.names, selected() ?? 0, folder.images, openAt);
}

function toggleCloseUps() {
  closeUps.isOpen = !closeUps.isOpen;
  show();
}

const actions = {
  undo: () => stage.isDragging || desk.edit({ kind: "undo" }),
  redo: () => stage.isDragging || desk.edit({ kind: "redo" }),
  approve,
  next: skip,
  previous: back,
  unusable: markUnusable,
  absent: markAbsent,
  remove,
  offer: takeOffers,
  "close-up": () => toggleCloseUps(),
  rename: () => landmarks.rename(curveOf(desk.specimen, selected())?.indices[0] ?? selected()),
  "new-curve": () => toggleMode("new curve"),
  tracing: () => toggleMode("tracing"),
  "new-specimen": addSpecimen,
  adding: () => toggleMode("adding"),
  scale: () => toggleMode("measuring"),
  fit: () => stage.toggleFit(),
  "reference-set": () => {
    referenceNumber = desk.state.statuses[desk.number] === "done" ? desk.number : referenceNumber;
    show();
  },
  "sheet-open": showSheet,
  "export-open": () => openExport(() => desk.queue.isBusy),
  "notes-open": () => byId("notes").showModal(),
};
bind(actions, {
  Enter: approve,
  Escape: () => toggleMode(null),
  ArrowRight: skip,
  ArrowLeft: back,
  ArrowDown: () => step(1),
  ArrowUp: () => step(-1),
  "Shift+ArrowRight": () => nudge(1, 0),
  "Shift+ArrowLeft": () => nudge(-1, 0),
  "Shift+ArrowDown": () => nudge(0, 1),
  "Shift+ArrowUp": () => nudge(0, -1),
  Delete: markAbsent,
  Backspace: markAbsent,
  F2: actions.rename,
  x: markUnusable,
  s: actions.scale,
  t: () => desk.specimen?.curves.length && actions.tracing(),
  n: addSpecimen,
  PageDown: () => stepSpecimen(1),
  PageUp: () => stepSpecimen(-1),
  f: actions.fit,
  r: actions["reference-set"],
  c: showSheet,
  g: takeOffers,
  z: () => toggleCloseUps(),
  l: () => stage.cycleDetail(),
  "+": () => stage.view.zoomBy(1.4),
  "=": () => stage.view.zoomBy(1.4),
  "-": () => stage.view.zoomBy(1 / 1.4),
  "Ctrl+z": actions.undo,
  "Ctrl+Shift+z": actions.redo,
  "Ctrl+y": actions.redo,
});
byId("new-name").onkeydown = (event) => {
  const { key, target } = event;
  if (key !== "Enter") return;
  if (mode === "new curve") return target.blur();
  if (target.value.trim()) add(null);
  else approve(event);
  target.blur();
};

await desk.keepPolling();
const remembered = Number.parseInt(location.hash.slice(1), 10);
open(remembered in folder.images ? remembered : desk.state.order[0]);
