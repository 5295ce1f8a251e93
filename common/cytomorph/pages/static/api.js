// Requests to Cytomorph, and the queue in which edits wait until they are on disk.

import { alarm, byId } from "./dom.js";

const STOPPED = "Cytomorph has stopped. What was shown as saved is on disk. Run the command again to go on.";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function request(path, body) {
  const sending = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body === undefined ? {} : sending).catch(() => null);
  if (!response || response.status === 403) throw new ApiError(STOPPED, 0);
  if (response.ok) return response;
  const explanation = await response.json().catch(() => ({ error: response.statusText }));
  throw new ApiError(explanation.error, response.status);
}

export const getJson = async (path, body) => (await request(path, body)).json();

export const getBitmap = async (path) => createImageBitmap(await (await request(path)).blob());

export function showSaving(state) {
  byId("saved").dataset.state = state;
  byId("saved").textContent = { saved: "Saved", saving: "Saving…", failed: "Not saved" }[state];
}

/** Sends edits in order. `send` takes all that wait, and gives how many of them it has dealt with. */
export class EditQueue {
  #waiting = [];
  #isSending = false;
  failure = null;

  constructor(send, { onIdle, onFailure }) {
    Object.assign(this, { send, onIdle, onFailure });
    addEventListener("beforeunload", (event) => this.isBusy && event.preventDefault());
    showSaving("saved");
  }

  get isBusy() {
    return this.#waiting.length > 0;
  }

  push(edit) {
    this.#waiting.push(edit);
    if (!this.failure) this.flush();
  }

  async flush() {
    if (this.#isSending) return;
    this.#isSending = true;
    this.failure = null;
    alarm(null);
    showSaving("saving");
    try {
      while (this.isBusy) this.#waiting.splice(0, await this.send([...this.#waiting]));
      showSaving("saved");
    } catch (error) {
      this.failure = error;
      showSaving("failed");
      alarm(error.message, "Try again", () => this.flush());
    }
    this.#isSending = false;
    if (this.failure) this.onFailure?.(this.failure);
    else this.onIdle();
  }
}
