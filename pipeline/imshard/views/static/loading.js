// Requests, and what a part of the page shows while it waits or when it fails.

export const $ = (selector, within = document) => within.querySelector(selector);

/** Children that are strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function sentence(message, className = "") {
  const parts = message.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
  return element("p", { className }, ...parts);
}

export async function request(address, options = {}) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer. Is `imshard serve` still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = body.detail ?? `The server failed with status ${response.status}. Its log says why.`;
  throw Object.assign(new Error(message), { lasting: response.status < 500 });
}

export const read = async (address, options) => (await request(address, options)).json();

export const save = (address, body) =>
  read(address, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

let toastTimer;

export function toast(message) {
  $("#toast").textContent = message.replaceAll("`", "");
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 5000);
}

let loading = new AbortController();

/** Fill `target` with the nodes that `produce` gives. A later call cancels this one. */
export async function load(target, produce) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  if (!$(".picture", target)) {
    const blanks = Array.from({ length: 12 }, () => element("span", { className: "picture" }));
    target.replaceChildren(element("div", { className: "tiles waiting" }, ...blanks));
  }
  target.ariaBusy = "true";
  const nodes = await produce(signal).catch((error) => {
    const retry = element("button", { hidden: Boolean(error.lasting), onclick: () => load(target, produce) }, "Try again");
    return [element("div", { className: "empty problem", role: "alert" }, sentence(error.message), retry)];
  });
  if (signal.aborted) return;
  target.replaceChildren(...nodes);
  target.ariaBusy = "false";
  sharpen(target, signal);
}

/** Swap thumbnails for previews, two at a time, so that the next search never queues behind them. */
function sharpen(target, signal) {
  const waiting = [...target.querySelectorAll(".sharp img")];
  const work = async () => {
    while (waiting.length && !signal.aborted) {
      const image = waiting.shift();
      const preview = element("img", { src: image.src.replace(/thumbnail$/, "preview?side=320") });
      await new Promise((settle) => (preview.onload = preview.onerror = settle));
      if (preview.naturalWidth) image.src = preview.src;
    }
  };
  work();
  work();
}
