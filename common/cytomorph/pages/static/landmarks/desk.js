// What the page knows: the state of the folder, the open specimen, and those that are fetched ahead.

import { EditQueue, getJson } from "../api.js";
import { alarm, toast } from "../dom.js";
import { loadOverview, Picture } from "./pictures.js";

const POLL_MILLISECONDS = 300;
const AHEAD = 3;

// Each tab undoes its own edits, also after a reload.
const tab = sessionStorage.getItem("tab") ?? crypto.randomUUID();
sessionStorage.setItem("tab", tab);

export class Desk {
  state = { revision: -1 };
  /** The open image's number, and its specimen, or else why it cannot be shown. */
  number = null;
  specimen = null;
  failure = null;
  #which = null;
  #ready = new Map();
  #fetching = new Set();
  /** Grows with every edit. An answer that was asked for before the last edit is out of date. */
  #epoch = 0;

  /** `upcoming` lists the images that the user will come to next. */
  constructor(folder, { upcoming, isHeld, onChange, onRetraced }) {
    Object.assign(this, { folder, upcoming, isHeld, onChange, onRetraced });
    this.queue = new EditQueue((edits) => this.#send(edits), {
      onIdle: () => this.poll(),
      onFailure: ({ status }) => status === 409 && this.#offerReload(),
    });
  }

  async keepPolling() {
    await this.poll();
    setTimeout(() => this.keepPolling(), POLL_MILLISECONDS);
  }

  async poll() {
    const epoch = this.#epoch;
    try {
      const state = await getJson(`state?tab=${tab}&known=${this.state.revision}`);
      if (epoch !== this.#epoch || this.queue.isBusy || state.revision < this.state.revision) return;
      Object.assign(this.state, state);
      if (state.changedElsewhere) this.#offerReload();
      else alarm(null);
      this.onChange();
      this.#fetchAhead();
      await this.#refresh();
    } catch (error) {
      if (!this.queue.failure) alarm(error.message);
    }
  }

  /** A new model may just have changed the order. An image that is at hand is then as good as the first. */
  preferReady(numbers) {
    return numbers.slice(0, 4 * AHEAD).find((number) => this.#ready.has(number)) ?? numbers[0];
  }

  /** Open one of an image's specimens: by default, the first that is unfinished. */
  async open(number, which = null) {
    Object.assign(this, { number, specimen: which ? null : (this.#ready.get(number) ?? null), failure: null });
    this.#which = which;
    this.#ready.delete(number);
    history.replaceState(null, "", `#${number}`);
    this.onChange();
    await this.#refresh();
    this.#fetchAhead();
  }

  /** `foresee` changes the open specimen as the edit will, so that the page need not wait for the disk. */
  edit(edit, foresee) {
    const seen = (this.specimen?.points ?? [])
      .map(
        ({ at, origin, confidence, radius }, landmark) =>
          origin === "predicted" && [landmark, [...at, confidence, radius]],
      )
      .filter(Boolean);
    this.#epoch += 1;
    if (this.specimen) this.specimen.revision = -1;
    this.state.revision = -1;
    const shown = { number: this.specimen?.specimen, seen: Object.fromEntries(seen), seen_names: this.specimen?.names };
    this.queue.push({ image: this.number, ...shown, ...edit });
    foresee?.(this.specimen);
    this.onChange();
  }

  async load(number, which = null) {
    const path = `images/${number}${which ? `?specimen=${which}` : ""}`;
    const [specimen, overview] = await Promise.all([getJson(path), loadOverview(number)]);
    // A draft doubts nearly every image, so its guesses are shown without being asked for.
    const offered = specimen.points.map((point, landmark) =>
      point.origin ? point : (specimen.guess?.[landmark] ?? point),
    );
    const points = structuredClone(specimen.isDraft ? offered : specimen.points);
    return {
      ...specimen,
      points,
      offered,
      number,
      picture: new Picture(number, specimen.levels, overview, this.folder.tile),
    };
  }

  async #send(edits) {
    const { refusals, retraced } = await getJson("edits", { tab, edits });
    this.#epoch += 1;
    if (refusals.length) toast(refusals.join(" "));
    if (retraced !== null) this.onRetraced(retraced);
    return edits.length;
  }

  #offerReload() {
    const reload = async () => {
      try {
        const { notes } = await getJson("reload", {});
        toast(notes.join(" "));
        this.queue.flush();
      } catch (error) {
        toast(error.message);
      }
    };
    alarm(
      `Another program has changed ${this.state.file}, so nothing is being saved.`,
      "Load its changes and go on",
      reload,
    );
  }

  async #refresh() {
    const [{ number, specimen }, epoch] = [this, this.#epoch];
    if (number === null || this.failure || (specimen && specimen.revision >= this.state.revision)) return;
    try {
      const wanted = () => this.specimen?.specimen ?? this.#which;
      const fresh = await this.load(number, wanted());
      if (wanted() && fresh.specimen !== wanted()) return;
      const isOutdated = epoch !== this.#epoch || this.queue.isBusy || this.isHeld();
      if (number !== this.number || (this.specimen && isOutdated)) return;
      this.specimen = withPredictionsOf(this.specimen, fresh);
    } catch (error) {
      if (number === this.number && error.status) this.failure = error.message;
    }
    this.onChange();
  }

  #fetchAhead() {
    const wanted = new Set(this.upcoming().slice(0, AHEAD));
    for (const number of wanted) {
      if (this.#fetching.has(number) || this.#ready.get(number)?.revision >= this.state.revision) continue;
      this.#fetching.add(number);
      this.load(number)
        .then(
          (specimen) => number !== this.number && this.#ready.set(number, specimen),
          () => null,
        )
        .then(() => this.#fetching.delete(number));
    }
    if ([...wanted].every((number) => this.#ready.has(number)) || this.#ready.size > 3 * AHEAD) {
      for (const number of this.#ready.keys()) if (!wanted.has(number)) this.#ready.delete(number);
    }
  }
}

/** A prediction on the screen holds still when a newer model has another, since it may just have been checked. */
function withPredictionsOf(shown, fresh) {
  const isUndecided = ({ origin }) => origin === "predicted" || origin === null;
  const points = fresh.points.map((point, landmark) => {
    const earlier = shown?.points.length === fresh.points.length ? shown.points[landmark] : null;
    return earlier?.origin === "predicted" && isUndecided(point) ? earlier : point;
  });
  return { ...fresh, points };
}
