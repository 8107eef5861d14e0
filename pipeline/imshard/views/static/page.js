// Route between the tabs, follow the store, and save what people decide.

import { $, element, load, read, request, save, toast } from "./loading.js";
import { searchFile, setFacets, showSearch } from "./search.js";

const POLL_MILLISECONDS = 5000;

let snapshot = null;
let shownTab = null;

function route() {
  const [, name, parameters] = location.hash.match(/^#?([a-z]*)\??(.*)$/s);
  const tab = $(`nav a[href="#${name}"]`) ? name : "search";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  if (tab !== shownTab) $("#tab").replaceChildren();
  $("nav").scrollLeft = $("nav [aria-current]").offsetLeft - innerWidth / 2;
  shownTab = tab;
  $("#search").hidden = tab !== "search";
  $("#tab").hidden = tab === "search";
  if (tab === "search") return showSearch(new URLSearchParams(parameters));
  return load($("#tab"), async (signal) => {
    const markup = await (await request(`/tabs/${tab}?${parameters}`, { signal })).text();
    return [...element("div", { innerHTML: markup }).children]; // The server's templates escape every value.
  });
}

async function follow(force = false) {
  const facets = await read("/api/facets").catch(() => null);
  $("#holdings").textContent = facets ? `${facets.images.toLocaleString("en")} images · snapshot ${facets.snapshot}` : "No connection";
  if (!facets || (facets.snapshot === snapshot && !force)) return;
  if (snapshot !== null && facets.snapshot !== snapshot) toast(`Searches now use snapshot ${facets.snapshot}.`);
  snapshot = facets.snapshot;
  setFacets(facets);
  $("#labels").replaceChildren(...facets.labels.map(({ value }) => new Option(value)));
}

async function decide(button, address, body, message) {
  button.disabled = true;
  try {
    await save(address, body);
    toast(message);
    await Promise.all([route(), follow(true)]);
    ($("#tab input") ?? $("#tab")).focus({ preventScroll: true });
  } catch (error) {
    toast(`Not saved. ${error.message}`);
    button.disabled = false;
  }
}

$("#tab").onclick = ({ target }) => {
  const tile = target.closest(".tile");
  if (target.matches("[data-guess]")) $("input", tile).value = target.dataset.guess;
  if (target.matches("[data-distinct]")) {
    const others = [...tile.parentElement.children].filter((each) => each !== tile).map((each) => each.dataset.id);
    decide(target, "/api/distinct", { id: tile.dataset.id, others }, "Saved: not a duplicate.");
  }
};
$("#tab").onsubmit = (event) => {
  event.preventDefault();
  const given = [...new FormData(event.target)].filter(([, label]) => label.trim());
  if (!given.length) return toast("Type a label under at least one image.");
  const message = `Saved ${given.length} ${given.length === 1 ? "label" : "labels"}.`;
  decide($(".primary", event.target), "/api/labels", { labels: Object.fromEntries(given) }, message);
};
$("#tab").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing || !event.target.matches("input")) return;
  event.preventDefault();
  const stops = [...event.target.form.querySelectorAll("input, .primary")];
  stops[stops.indexOf(event.target) + 1].focus();
};

function receive(event, { files }) {
  document.body.classList.remove("dragging");
  if (!files.length) return;
  event.preventDefault();
  searchFile(files[0]);
}

addEventListener("paste", (event) => receive(event, event.clipboardData));
addEventListener("drop", (event) => receive(event, event.dataTransfer));
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("hashchange", () => {
  if (!location.hash.startsWith("#search")) scrollTo(0, 0);
  route();
});

await follow();
route();
setInterval(() => document.hidden || follow(), POLL_MILLISECONDS);
