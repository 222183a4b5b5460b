// The demo page's state and event handlers. view.js renders the state.
//
// Every control calls change(), which clears the results, aborts the running requests and starts
// again. Each step fetches only what the state still lacks, so it is safe to abort at any point.

import { address, credentials, curlCommand, request, stageTimes } from "./api.js";
import * as overlay from "./overlay.js";
import { $, render } from "./view.js";
import * as webcam from "./webcam.js";

const SAMPLE_BOX = "178,74,270,172";
const SHOWN = ["pose", "eyes", "quality", "point_scores", "pupils"];
const CROP_SIZES = { arcface: 112, insightface: 256, ffhq: 512 };
const MAX_LARGE_CROPS = 12;
const RECONNECT_AFTER = 1000; // milliseconds
// Without a detector, the webcam tries central boxes of these relative sizes in turn, until one holds a face.
const TRIAL_SIZES = [0.4, 0.5, 0.32, 0.62];

const noResults = () => ({ error: null, answer: null, crops: [], times: [], curl: "" });
const state = {
  // What the user chose.
  photo: { isSample: true }, // gains `file`, then `url` and `size`, as it loads
  camera: null, // set while the webcam is wanted in place of the photo: { off, opening, size }
  modelName: null,
  box: "",
  template: "arcface",
  chosen: 0,
  drawing: false, // on a touch screen: a drag draws a box rather than scrolling
  // The service's responses.
  service: null,
  busy: false,
  ...noResults(),
  get model() {
    const named = (wanted) => this.service?.models.find(({ name }) => name === wanted);
    return named(this.modelName) ?? named(this.service?.default);
  },
  get canSearch() {
    return this.model?.needs_boxes === false;
  },
  get faces() {
    return this.answer?.faces ?? [];
  },
  get face() {
    return this.faces[this.chosen] ?? this.faces[0];
  },
};
let working = new AbortController();

function show(changes) {
  render(Object.assign(state, changes));
}

async function change(changes) {
  working.abort();
  const { signal } = (working = new AbortController());
  if ("camera" in changes) state.camera?.off.abort();
  // After an error, fetch the model list again: the service may have restarted with other models or keys.
  if (state.error) state.service = null;
  show({ ...noResults(), busy: true, drawing: false, ...changes });
  const showIfCurrent = (found) => {
    signal.throwIfAborted();
    show(found);
  };
  try {
    await (state.camera ? followWebcam : alignPhoto)(signal, showIfCurrent);
    showIfCurrent({ busy: false });
  } catch (error) {
    if (signal.aborted) return;
    if (state.camera && !state.camera.size) {
      state.camera.off.abort();
      state.camera = null;
    }
    show({ busy: false, error });
  }
}

async function connect(signal, found) {
  if (!state.service) found({ service: await (await request(address("models"), signal)).json() });
  const { name, includes } = state.model;
  return { model: name, include: SHOWN.filter((key) => includes.includes(key)).join() };
}

async function alignPhoto(signal, found) {
  const { photo } = state;
  photo.file ??= new File([await (await request(address("sample.jpg"), signal)).blob()], "sample.jpg");
  if (!photo.url) Object.assign(photo, await displayable(photo.file, signal));
  found({});
  const options = await connect(signal, found);
  if (photo.isSample && !state.box && !state.canSearch) found({ box: SAMPLE_BOX });
  const { box, template } = state;
  if (!box && !state.canSearch) return;

  const url = address("align", { ...options, box });
  const began = performance.now();
  const response = await request(url, signal, photo.file);
  const answer = await response.json();
  const times = [...stageTimes(response), ["round trip", performance.now() - began]];
  found({ answer, times, curl: curlCommand(url, photo.isSample ? null : photo.file.name) });

  if (!answer.faces.length || state.model.scheme !== "ibug68") return;
  const size = answer.faces.length > MAX_LARGE_CROPS ? CROP_SIZES.arcface : CROP_SIZES[template];
  const cropUrl = address("align/crop", { model: options.model, box, template, size });
  const cropped = await (await request(cropUrl, signal, photo.file, "application/json")).json();
  found({ crops: cropped.faces.map(({ crop }) => crop.image) });
}

/** Returns the photo's URL and size. The service converts all but JPEGs, since browsers differ in the
 * formats that they support and in how they orient them. */
async function displayable(file, signal) {
  const loaded = async (blob) => {
    const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
    await image.decode();
    return { url: image.src, size: [image.naturalWidth, image.naturalHeight] };
  };
  // Recognise a JPEG by its first bytes, since a file's name and type are often wrong.
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  const asItIs = first === 0xff && second === 0xd8 && (await loaded(file).catch(() => null));
  if (asItIs) return asItIs;
  const form = new FormData();
  form.append("boxes", "[]");
  form.append("image", file);
  const response = await request(address("align/preview"), signal, form).catch((error) => {
    if ([413, 415, 422].includes(error.status)) error.message = `${file.name}: ${error.message}`;
    throw error;
  });
  return loaded(await response.blob());
}

/** Streams until it is stopped, and reconnects whenever the stream fails. */
async function followWebcam(signal, found) {
  const { camera } = state;
  camera.size = await (camera.opening ??= webcam.open(camera.off.signal));
  let box = parsedBox();
  let trials = 0;
  const nextBox = () => {
    const lost = !state.faces.length && !state.canSearch;
    const next = box ?? (lost && overlay.centralBox(TRIAL_SIZES[trials++ % TRIAL_SIZES.length]));
    box = null;
    return next;
  };
  const onResult = (answer, time) => found({ answer, times: [["round trip", time]], error: null, busy: false });
  found({ box: "" });
  for (;;) {
    try {
      await webcam.stream(await connect(signal, found), signal, { nextBox, onResult });
    } catch (error) {
      found({ ...noResults(), service: null, error });
      if (error.status === 401) return;
      await new Promise((resume) => setTimeout(resume, RECONNECT_AFTER));
    }
  }
}

function parsedBox() {
  const box = state.box.split(",").map(Number);
  return box.length === 4 && box.every(Number.isFinite) ? box : null;
}

function openPhoto(photo, box = "") {
  URL.revokeObjectURL(state.photo.url);
  change({ photo, box, camera: null, chosen: 0 });
}

function toggleWebcam() {
  if (!state.camera) return change({ camera: { off: new AbortController() }, box: "" });
  if (!state.camera.size) return change({ camera: null });
  const box = state.canSearch ? null : state.face?.box.map(Math.round).join();
  openPhoto({ file: webcam.snapshot() }, box ?? "");
}

function save(name, url) {
  Object.assign(document.createElement("a"), { download: name, href: url }).click();
}

function saveBlob(name, blob) {
  const url = URL.createObjectURL(blob);
  save(name, url);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

function on(target, name, handler) {
  target.addEventListener(name, (event) => {
    event.preventDefault();
    handler(event);
  });
}

const take = ([file]) => file && openPhoto({ file });
const stem = () => (state.camera ? "webcam" : state.photo.file.name.replace(/\.\w+$/, ""));

on($("choose"), "click", () => $("file").click());
on($("file"), "change", () => {
  take($("file").files);
  $("file").value = "";
});
on(document, "dragover", () => document.body.classList.add("dropping"));
on(document, "dragleave", () => document.body.classList.remove("dropping"));
on(document, "drop", ({ dataTransfer }) => {
  document.body.classList.remove("dropping");
  take(dataTransfer.files);
});
document.addEventListener("paste", ({ clipboardData }) => take(clipboardData.files));
on($("sample"), "click", () => openPhoto({ isSample: true }));
on($("webcam"), "click", toggleWebcam);
on($("draw"), "click", () => show({ drawing: !state.drawing }));
on($("retry"), "click", () => change({}));
on($("model"), "change", () => change({ modelName: $("model").value }));
on($("template"), "change", () => change({ template: $("template").value }));
on($("box-form"), "submit", () => change({ box: $("box").value.trim() }));
on($("detect"), "click", () => {
  $("box").value = "";
  change({ box: "" });
});
on($("face"), "change", () => show({ chosen: $("face").selectedIndex }));
on($("key-form"), "submit", () => {
  credentials.key = $("key").value.trim();
  change({});
});
on($("save-json"), "click", () => saveBlob(`${stem()}.json`, new Blob([JSON.stringify(state.answer)])));
on($("save-crop"), "click", () => save(`${stem()}.face${$("face").selectedIndex + 1}.png`, $("crop").src));
on($("save-photo"), "click", () => saveBlob(state.photo.file.name, state.photo.file));
on($("copy"), "click", async () => {
  getSelection().selectAllChildren($("curl"));
  // Browsers provide no clipboard API to pages served over plain HTTP.
  await navigator.clipboard?.writeText(state.curl);
  $("copy").textContent = navigator.clipboard ? "Copied" : "Selected";
});
overlay.listen({
  currentBox: () => parsedBox() ?? state.face?.box,
  touchDraws: () => state.drawing,
  onBox: (box) => change({ box: box.join() }),
  onTap(x, y) {
    const tapped = state.faces.findIndex(({ box: [x1, y1, x2, y2] }) => x > x1 && x < x2 && y > y1 && y < y2);
    if (tapped >= 0) show({ chosen: tapped });
  },
});
change({});
