// The search tab. The address holds the query and the filters, so Back and bookmarks work.

import { $, element, load, read, sentence } from "./loading.js";
import { place, regionPicker } from "./region.js";

const FILTERS = ["label", "cluster", "cell", "min_side", "max_side"];
const PAGE = 48;
const MOST = 480;

const uploads = [];
const marks = new Map();
const showRegion = regionPicker($("#stage"), $("#region"), chooseRegion);
let address = new URLSearchParams();
let facets = { pictures: true, images: 1 };
let query = null;
let region = null;
let refined = [];
let count = PAGE;

const tail = (path) => path.split("/").slice(-2).join("/");
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const filters = () => [...address].filter(([name]) => FILTERS.includes(name));
const link = (...entries) => `#search?${new URLSearchParams(entries)}`;

export function setFacets(newest) {
  facets = newest;
  for (const name of ["label", "cluster"]) {
    const options = facets[`${name}s`].map(({ value, count }) => new Option(`${value} (${count.toLocaleString("en")})`, value));
    const select = $("#filters").elements[name];
    select.replaceChildren(new Option("Any", ""), ...options);
    select.value = address.get(name) ?? "";
  }
  $("#drop").hidden = !facets.pictures;
}

export function searchFile(file) {
  uploads.push(file);
  location.hash = link(["upload", uploads.length], ...filters().filter(([name]) => name !== "cell"));
}

export function showSearch(parameters) {
  address = parameters;
  const [id, file] = [address.get("id"), uploads[address.get("upload") - 1]];
  if (id !== (query?.id ?? null) || file !== query?.file) {
    URL.revokeObjectURL($("#stage img").src);
    query = id || file ? { id, file } : null;
    if (query) query.described = describe(query);
    forget();
    scrollTo(0, 0);
    if (document.activeElement.closest("#results, #tab")) $("#found").focus({ preventScroll: true });
  }
  for (const input of $("#filters").elements) input.value = address.get(input.name) ?? "";
  $("#query").hidden = !query;
  $("#unfilter").hidden = !filters().length;
  $("#unfilter").href = link(...[...address].filter(([name]) => !FILTERS.includes(name)));
  count = PAGE;
  run();
}

/** Show the query, and resolve to its size in pixels if that can be known. */
async function describe(shown) {
  const picture = $("#stage img");
  $("#stage").hidden = true;
  $("#query-name").textContent = shown.file?.name ?? "";
  $("#query-note").textContent = "";
  const path = `/api/images/${encodeURIComponent(shown.id)}`;
  if (facets.pictures) picture.src = shown.file ? URL.createObjectURL(shown.file) : `${path}/preview?side=640`;
  const [visible, details] = await Promise.all([
    picture.decode().then(() => true, () => false),
    shown.file ? {} : read(path).catch(() => ({})),
  ]);
  if (shown !== query) return null;
  const size = [details.width ?? picture.naturalWidth, details.height ?? picture.naturalHeight];
  $("#stage").hidden = !visible;
  if (details.path) Object.assign($("#query-name"), { textContent: tail(details.path), title: details.path });
  if (visible) $("#query-note").textContent = `${size.join(" × ")} · Drag to search for a part`;
  return size;
}

function forget() {
  marks.clear();
  refined = [];
  showRegion((region = null));
}

function chooseRegion(box) {
  if (!box && !region) return showRegion(null);
  forget();
  showRegion((region = box));
  run();
}

function run() {
  $("#whole").hidden = !region;
  $("#more").hidden = true;
  showMarks();
  load($("#results"), async (signal) => {
    $("#found").textContent = query ? "Searching…" : "Loading…";
    try {
      const { images, heading, more } = await (query ? search(signal) : browse(signal));
      $("#found").textContent = heading;
      $("#more").hidden = !more || count >= MOST;
      if (images.length) return [element("div", { className: "tiles sharp" }, ...images.map(tile))];
      const none = "This store holds no images. `imshard index FOLDER` adds some.";
      return [sentence(facets.images ? "No image passes these filters." : none, "empty")];
    } catch (error) {
      if (!signal.aborted) $("#found").textContent = "That did not work";
      throw error;
    }
  });
}

async function browse(signal) {
  const { images, total } = await read(`/api/images?${new URLSearchParams([...filters(), ["count", count]])}`, { signal });
  const where = address.has("cell") ? " in this cell of the map" : "";
  return { images, heading: counted(total, "image") + where, more: total > count };
}

async function search(signal) {
  const { id, file, described } = query;
  const asked = new URLSearchParams([...filters(), ["k", count], ...refined, ...(id ? [["id", id]] : [])]);
  if (region) {
    const size = await described;
    asked.set("region", region.map((share, index) => Math.max(index >> 1, Math.floor(share * size[index % 2]))).join());
  }
  const { results } = await read(`/api/search?${asked}`, file ? { method: "POST", body: file, signal } : { signal });
  return { images: results, heading: headingOf(results), more: results.length === count };
}

function headingOf(results) {
  if (!region) return refined.length ? "Refined by your marks" : "Most similar";
  const holding = results.filter(({ box }) => box).length;
  return holding ? `This part is in ${counted(holding, "image")}` : "Most similar to this part";
}

function tile(image) {
  const made = $("#result").content.firstElementChild.cloneNode(true);
  const kept = query ? filters().filter(([name]) => name !== "cell") : [];
  const picture = Object.assign($(".picture", made), { href: link(["id", image.id], ...kept), title: image.path });
  picture.append(
    facets.pictures
      ? element("img", { src: `/api/images/${image.id}/thumbnail`, alt: tail(image.path), loading: "lazy" })
      : element("span", { className: "blank" }, tail(image.path)),
  );
  if (image.box) picture.append(outline(image));
  made.dataset.id = image.id;
  const [folder, name] = image.path.split("/").slice(-2);
  $(".title", made).textContent = image.label ?? folder;
  $(".note", made).textContent = name;
  $(".score", made).textContent = [image.similarity?.toFixed(2), image.match && "match"].filter(Boolean).join(" · ");
  $(".marks", made).hidden = !query;
  for (const button of made.querySelectorAll("[data-mark]")) button.hidden = Boolean(region);
  press(made);
  return made;
}

/** A tile is square, with its picture centred. */
function outline({ box: [x, y, across, down], width, height }) {
  const [frame, side] = [element("span", { className: "box" }), Math.max(width, height)];
  place(frame, [x + (side - width) / 2, y + (side - height) / 2, across, down].map((length) => length / side));
  return frame;
}

function press(made) {
  for (const button of made.querySelectorAll("[data-mark]")) {
    button.ariaPressed = marks.get(made.dataset.id) === button.dataset.mark;
  }
}

function showMarks() {
  $("#refine").hidden = $("#unmark").hidden = !marks.size;
  $("#refine").textContent = `Refine with ${counted(marks.size, "mark")}`;
}

$("#results").onclick = ({ target }) => {
  const button = target.closest("[data-mark]");
  if (!button) return;
  const made = button.closest(".tile");
  if (button.ariaPressed === "true") marks.delete(made.dataset.id);
  else marks.set(made.dataset.id, button.dataset.mark);
  press(made);
  showMarks();
};
$("#refine").onclick = () => {
  refined = [...marks].map(([id, mark]) => [mark, id]);
  run();
};
$("#unmark").onclick = $("#whole").onclick = () => {
  forget();
  run();
};
$("#more").onclick = () => {
  count += PAGE;
  run();
};
$("#filters").onchange = ({ target }) => {
  if (!target.reportValidity()) return;
  const others = [...address].filter(([name]) => name !== target.name);
  location.hash = link(...others, ...(target.value ? [[target.name, target.value]] : []));
};
$("#drop input").onchange = ({ target }) => {
  if (target.files.length) searchFile(target.files[0]);
  target.value = "";
};
