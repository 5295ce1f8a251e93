// The lists on the left: knees, surfaces and strokes.

import { byId, counted, element, span } from "../dom.js";

// As for the warning in the report, in millimetres.
const NOTABLE_SHORTFALL = 0.7;

function item(properties, isCurrent, ...children) {
  const node = element("li", { className: "item", ...properties }, ...children);
  node.setAttribute("aria-current", isCurrent);
  return node;
}

function dot(colour) {
  const node = span("dot");
  node.style.setProperty("--colour", colour);
  return node;
}

export function showKnees(desk) {
  const { knees } = desk;
  const checked = knees.filter((knee) => knee.checked).length;
  byId("count").textContent = `${checked} of ${counted(knees.length, "knee")} checked`;
  Object.assign(byId("finished"), { max: knees.length, value: checked });
  byId("knees").replaceChildren(
    ...knees.map((knee, number) => {
      const state = knee.checked ? "checked" : knee.concern ? "flagged" : "";
      const note = knee.checked ? "checked" : (knee.concern ?? (knee.denuded >= 1 ? `${Math.round(knee.denuded)}% bare` : ""));
      const properties = { title: knee.name, onclick: () => desk.open(number) };
      return item(properties, number === desk.number, span(`dot ${state}`), span("name", knee.name), span("quiet", note));
    }),
  );
}

export function showSurfaces(desk) {
  const choice = (surface, mark, name) =>
    item({ onclick: () => desk.choose(surface?.value) }, desk.surface === surface, mark, span("name", name), element("kbd", {}, surface?.value ?? 0));
  byId("surfaces").replaceChildren(
    choice(null, span("dot"), "the nearest outline"),
    ...desk.knee.surfaces.map((surface) => choice(surface, dot(surface.colour), surface.name)),
  );
}

export function showStrokes(desk) {
  const { strokes } = desk;
  byId("stroke-count").textContent = strokes.length ? counted(strokes.length, "stroke") : "No strokes";
  byId("strokes").replaceChildren(
    ...strokes.toReversed().map((stroke) => {
      const withdraw = (event) => {
        event.stopPropagation();
        desk.withdraw(stroke.name);
      };
      const surface = desk.surfaceOf(stroke.surface);
      const miss = stroke.shortfall === null ? "out of reach" : isUnmet(stroke) ? `${stroke.shortfall} mm off` : "";
      const onclick = () => desk.goTo(stroke.voxels[stroke.voxels.length >> 1], { reveals: true });
      const remove = element("button", { type: "button", title: "Withdraw this stroke", onclick: withdraw }, "✕");
      return item({ title: `${stroke.name}: ${surface?.name}`, onclick }, false, dot(surface?.colour), span("name", stroke.name), span("quiet short", miss), remove);
    }),
  );
}

export const isUnmet = (stroke) => stroke.shortfall > NOTABLE_SHORTFALL;
