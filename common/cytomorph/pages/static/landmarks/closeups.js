// Every landmark of the open image magnified at once, so that one look checks them all.

import { byId, element } from "../dom.js";
import { label, Viewport } from "../viewport.js";
import { boxOf, distance, drawPoints, GRAB_DISTANCE } from "./stage.js";

/** Half the side of a close-up, as a share of the specimen's diagonal. */
const REACH = 0.05;

export class CloseUps {
  isOpen = false;
  #specimen = null;
  #views = [];
  #laidOut = "";

  constructor(stage) {
    this.stage = stage;
  }

  show(specimen) {
    this.#specimen = this.isOpen ? specimen : null;
    byId("close-ups").hidden = !this.#specimen;
    const layout = `${this.#specimen?.number} ${this.#specimen?.specimen} ${this.#specimen?.points.length}`;
    const isNew = layout !== this.#laidOut;
    this.#laidOut = layout;
    if (!this.#specimen) return;
    if (isNew) this.#layOut(specimen.points.length);
    const reach = REACH * distance(...boxOf(specimen, false));
    specimen.points.forEach(({ at }, landmark) => {
      const view = this.#views[landmark];
      const isOutOfSight = at && view.toScreen(at).some((value, axis) => value < 0 || value > view.size[axis]);
      if (at && (isNew || (isOutOfSight && !this.stage.isDragging))) {
        view.fit(...[-reach, reach].map((offset) => at.map((value) => value + offset)));
      }
      view.redraw();
    });
  }

  #layOut(count) {
    const box = byId("close-ups");
    const nColumns = Math.min(Math.ceil(Math.sqrt((count * box.clientWidth) / box.clientHeight) - 0.1), 8);
    box.style.gridTemplateColumns = `repeat(${nColumns}, 1fr)`;
    while (this.#views.length < count) this.#views.push(this.#newView(this.#views.length));
    box.replaceChildren(...this.#views.slice(0, count).map(({ pane }) => pane));
  }

  #newView(landmark) {
    const [picture, marks] = [element("canvas", { className: "picture" }), element("canvas")];
    const at = () => this.#specimen?.points[landmark]?.at;
    const view = new Viewport(element("div", { className: "view" }, picture, marks), {
      draw: () => this.#draw(landmark, view, view.blank(picture), view.blank(marks)),
      grab: (screen, { button }) => {
        const isOnPoint = button === 0 && at() && distance(view.toScreen(at()), screen) <= GRAB_DISTANCE;
        return isOnPoint ? this.stage.drag(landmark, view, screen) : null;
      },
      click: (place) => at() && this.stage.onMove(landmark, place),
    });
    return view;
  }

  #draw(landmark, view, picture, marks) {
    const specimen = this.#specimen;
    const point = specimen?.points[landmark];
    if (!point) return;
    if (point.at) specimen.picture.draw(picture, view, this.#redraw);
    drawPoints(marks, view, { points: [point], names: [""] }, landmark === this.stage.selected ? 0 : null, false);
    label(marks, point.at ? specimen.names[landmark] : `${specimen.names[landmark]}: absent`, 6, 16);
  }

  #redraw = () => {
    for (const view of this.#views) view.redraw();
  };
}
