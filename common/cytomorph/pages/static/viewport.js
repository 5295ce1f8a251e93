// A pane that pans and zooms. Its owner draws, and may claim a drag or a click.

const CLICK_SLACK = 4;

export class Viewport {
  /** Screen pixels for one unit of the picture, and the place at the middle of the pane. */
  zoom = 1;
  centre = [0, 0];
  pointer = null;
  #frame = 0;
  #fitted = null;

  /** `grab` may return `{move, end}` to take over a drag. `wheel` may return true to take over the wheel. */
  constructor(pane, { draw, grab, click, hover, wheel }) {
    Object.assign(this, { pane, draw, grab, click, hover });
    new ResizeObserver(() => this.#resize()).observe(pane);
    pane.addEventListener("pointerdown", (event) => this.#press(event));
    pane.addEventListener("pointermove", (event) => this.#hover(this.#screenOf(event)));
    pane.addEventListener("pointerleave", () => this.#hover(null));
    pane.addEventListener("contextmenu", (event) => event.preventDefault());
    pane.addEventListener("wheel", (event) => {
      event.preventDefault();
      const steps = Math.max(-120, Math.min(120, event.deltaY * (event.deltaMode ? 40 : event.ctrlKey ? 5 : 1)));
      if (!wheel?.(event)) this.zoomBy(2 ** (-steps / 300), this.#screenOf(event));
    });
  }

  get size() {
    return [this.pane.clientWidth, this.pane.clientHeight];
  }

  toScreen(place) {
    return this.size.map((side, axis) => (place[axis] - this.centre[axis]) * this.zoom + side / 2);
  }

  toPlace(screen) {
    return this.size.map((side, axis) => (screen[axis] - side / 2) / this.zoom + this.centre[axis]);
  }

  /** Show the box from `low` to `high`, also after the pane has changed its size. */
  fit(low, high) {
    const zooms = this.size.map((side, axis) => Math.max(side, 1) / Math.max(high[axis] - low[axis], 1));
    this.look(
      low.map((start, axis) => (start + high[axis]) / 2),
      Math.min(...zooms),
    );
    this.#fitted = [low, high];
  }

  look(centre, zoom = this.zoom) {
    Object.assign(this, { centre, zoom });
    this.#fitted = null;
    this.redraw();
  }

  zoomBy(factor, screen = this.size.map((side) => side / 2)) {
    const zoom = Math.max(0.01, Math.min(80, this.zoom * factor));
    const fixed = this.toPlace(screen);
    this.look(
      fixed.map((value, axis) => value + ((this.centre[axis] - value) * this.zoom) / zoom),
      zoom,
    );
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.draw();
    });
  }

  /** Clear one of the pane's canvases, and give a context that draws in screen pixels. */
  blank(canvas) {
    const [width, height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  #resize() {
    if (this.#fitted) this.fit(...this.#fitted);
    this.redraw();
  }

  #screenOf(event) {
    const box = this.pane.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  #hover(screen) {
    this.pointer = screen;
    this.hover?.(screen);
  }

  #press(press) {
    document.activeElement.blur();
    const [start, centre] = [this.#screenOf(press), this.centre];
    const drag = this.grab?.(start, press);
    const listening = new AbortController();
    const listen = (type, act) => this.pane.addEventListener(type, act, { signal: listening.signal });
    let hasMoved = false;
    this.pane.setPointerCapture(press.pointerId);
    listen("pointermove", (event) => {
      const screen = this.#screenOf(event);
      hasMoved ||= Math.hypot(screen[0] - start[0], screen[1] - start[1]) > (drag ? 1 : CLICK_SLACK);
      if (hasMoved && drag) drag.move(screen);
      else if (hasMoved) this.look(centre.map((value, axis) => value - (screen[axis] - start[axis]) / this.zoom));
    });
    listen("lostpointercapture", () => {
      listening.abort();
      if (drag) drag.end(hasMoved);
      else if (!hasMoved && press.button === 0) this.click?.(this.toPlace(start));
    });
  }
}

/** Write text that can be read on any image. */
export function label(context, text, x, y, colour = "#fff") {
  Object.assign(context, { font: "12px system-ui, sans-serif", lineJoin: "round", lineWidth: 3 });
  Object.assign(context, { strokeStyle: "#000c", fillStyle: colour });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}
