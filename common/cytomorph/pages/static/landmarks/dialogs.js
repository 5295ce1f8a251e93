// The contact sheet, the scale and the export.

import { getJson } from "../api.js";
import { byId, counted, element, span, toast } from "../dom.js";

export async function openSheet(names, landmark, imageNames, onChoose) {
  const choice = byId("sheet-landmark");
  choice.replaceChildren(...names.map((name) => element("option", {}, name)));
  choice.selectedIndex = landmark;
  choice.onchange = async () => {
    const chosen = choice.selectedIndex;
    const { cells } = await getJson(`sheet/${chosen}`);
    if (chosen !== choice.selectedIndex) return;
    const buttons = cells.map(({ image, specimen, origin, isStray, crop }) => {
      const name = `${imageNames[image]}${specimen ? ` #${specimen}` : ""}`;
      const src = `api/images/${image}/crop?${new URLSearchParams(crop)}`;
      const picture = element("img", { loading: "lazy", width: 128, height: 128, alt: "", src });
      const onclick = () => {
        byId("sheet").close();
        onChoose(image, chosen, specimen ?? 1);
      };
      const className = `cell ${origin}${isStray ? " stray" : ""}`;
      const title = `${name}: ${origin}${isStray ? ", and far from its usual place" : ""}`;
      const parts = [element("span", { className: "crop" }, picture), span("name", name)];
      return element("button", { type: "button", className, title, onclick }, ...parts);
    });
    byId("cells").replaceChildren(...(cells.length ? buttons : ["No image has this landmark yet."]));
    byId("cells").scrollTop = 0;
  };
  byId("cells").replaceChildren();
  byId("sheet").showModal();
  await choice.onchange().catch((error) => toast(error.message));
}

export function askLength(onAnswer) {
  byId("scale-form").onsubmit = (event) => {
    event.preventDefault();
    byId("scaling").close();
    onAnswer({ length: byId("length").valueAsNumber, scope: new FormData(event.target).get("scope") });
  };
  byId("scaling").showModal();
  byId("length").select();
}

export function openExport(hasUnsavedEdits) {
  const report = (...notes) => byId("export-notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
  byId("export-form").onsubmit = async (event) => {
    event.preventDefault();
    const choices = new FormData(event.target);
    try {
      if (hasUnsavedEdits()) throw new Error("Your last edits are not saved yet.");
      const { name, text, beside, specimens, notes } = await getJson(`export?${new URLSearchParams(choices)}`);
      for (const [download, content] of Object.entries({ [name]: text, ...beside })) {
        element("a", { href: URL.createObjectURL(new Blob([content])), download }).click();
      }
      report(`${name} holds ${counted(specimens, "specimen")}.`, ...notes);
    } catch (error) {
      report(error.message);
    }
  };
  report();
  byId("exporting").showModal();
}
