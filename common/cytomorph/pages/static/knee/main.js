// The knee page: connects its buttons and keys, and opens the first knee.

import { alarm, bind, byId } from "../dom.js";
import { Desk } from "./desk.js";

const POLL_MILLISECONDS = 400;

const desk = new Desk();

function setTool(changes) {
  Object.assign(desk, changes);
  desk.showTools();
}

function enlarge(chosen) {
  for (const plane of desk.planes) plane.box.classList.toggle("large", plane === chosen);
}

function dropSketch() {
  for (const plane of desk.planes) plane.sketch = null;
  desk.redraw();
}

const buttons = {
  undo: () => desk.travel("undo", "redo"),
  redo: () => desk.travel("redo", "undo"),
  "tool-draw": () => setTool({ isPanning: false }),
  "tool-pan": () => setTool({ isPanning: true }),
  outlines: () => setTool({ showsOutlines: !desk.showsOutlines }),
  fit: () => desk.resetView(),
  previous: () => desk.open(desk.number - 1),
  next: () => desk.open(desk.number + 1),
  check: () => desk.mark(true),
  uncheck: () => desk.mark(false),
};
bind(buttons, {
  ...Object.fromEntries(Array.from({ length: 10 }, (_, digit) => [digit, () => desk.choose(digit)])),
  ...Object.fromEntries(desk.planes.map((plane) => [plane.box.id[0], () => enlarge(plane)])),
  "Ctrl+z": buttons.undo,
  "Ctrl+Shift+z": buttons.redo,
  "Ctrl+y": buttons.redo,
  d: buttons["tool-draw"],
  p: buttons["tool-pan"],
  o: buttons.outlines,
  f: buttons.fit,
  " ": () => setTool({ showsOutlines: false }),
  "+": () => desk.plane.view.zoomBy(1.25),
  "=": () => desk.plane.view.zoomBy(1.25),
  "-": () => desk.plane.view.zoomBy(0.8),
  ArrowUp: () => desk.plane.step(-1),
  ArrowDown: () => desk.plane.step(1),
  PageUp: () => desk.plane.step(-5),
  PageDown: () => desk.plane.step(5),
  ArrowLeft: buttons.previous,
  ArrowRight: buttons.next,
  // A key that is held down must not mark knees that nobody has seen.
  Enter: (event) => event.repeat || desk.mark(true),
  Escape: dropSketch,
});
addEventListener("keyup", (event) => event.key === " " && setTool({ showsOutlines: true }));
for (const plane of desk.planes) plane.box.querySelector("button").onclick = () => enlarge(plane);
for (const id of ["window", "level"]) {
  byId(id).oninput = () => desk.shade(2 ** byId("window").valueAsNumber, byId("level").valueAsNumber);
}
byId("parts").onchange = () => byId("parts").blur();

const complain = (error) => desk.queue.failure || alarm(error.message);
addEventListener("focus", () => desk.refreshList().catch(complain));

desk.showTools();
await desk.refreshList().catch(complain);
const asked = Number(location.hash.slice(1)) - 1;
await desk.open(desk.knees[asked] ? asked : Math.max(desk.knees.findIndex((knee) => !knee.checked), 0));
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (!document.hidden) await desk.poll().catch(complain);
}
