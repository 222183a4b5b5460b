// The page's state and controls.

import { address, credentials, curlCommand, request, stageTimes } from "./api.js";
import * as overlay from "./overlay.js";
import { Webcam } from "./webcam.js";

const SAMPLE_BOX = [178, 74, 270, 172];
const CROP_SIZE = 288;
// With no detector, webcam frames try these shares of the picture in turn, until a face fits.
const TRIAL_SIZES = [0.4, 0.5, 0.32, 0.62];

const $ = (id) => document.getElementById(id);
const webcam = new Webcam();
const state = {
  service: null, // what /models says
  file: null,
  live: false,
  newBox: null, // drawn over the webcam, and not yet sent
  faces: [],
  chosen: 0,
  crops: [],
  work: new AbortController(),
};

const model = () => state.service.models.find(({ name }) => name === $("model").value);
const has68Points = () => model().scheme === "ibug68";
const options = () => ({ model: model().name, include: has68Points() ? "pose,eyes" : "" });

function say(text, isError = false) {
  // Screen readers would repeat it for every video frame.
  if ($("status").textContent !== text) $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

function complain(error) {
  if (error.name === "AbortError") return;
  say(error.message, true);
  if (error.status === 401) $("key-form").hidden = false;
}

/** Runs a task in place of whichever is under way, so that a slow answer cannot come last. */
function run(task) {
  state.work.abort();
  state.work = new AbortController();
  task(state.work.signal).catch(complain);
}

function fillList(list, rows) {
  list.replaceChildren(...rows.flat().map((text, index) =>
    Object.assign(document.createElement(index % 2 ? "dd" : "dt"), { textContent: text })));
}

function showTimes(times) {
  fillList($("timings"), times.map(([stage, time]) => [stage, `${time.toFixed(2)} ms`]));
  $("timing").hidden = !times.length;
}

function showFaces(faces) {
  state.faces = faces;
  state.crops = [];
  if (state.chosen >= faces.length) state.chosen = 0;
  const names = faces.map(({ id }, index) => (id ? `#${id}` : `${index + 1} of ${faces.length}`));
  if (names.join() !== [...$("face").options].map(({ text }) => text).join()) {
    $("face").replaceChildren(...names.map((name) => new Option(name)));
  }
  showChosen();
}

function showChosen() {
  const face = state.faces[state.chosen];
  overlay.drawFaces(state.faces, state.chosen, face && model().regions);
  $("result").hidden = !face;
  if (!face) return;
  $("face").selectedIndex = state.chosen;
  const { score, pose, eyes, landmarks } = face;
  fillList($("measures"), [
    ["score", score?.toFixed(2) ?? "none"],
    ["points", landmarks.length],
    ...Object.entries(pose ?? {}).map(([axis, angle]) => [axis, `${Math.round(angle)}°`]),
    ...(eyes ? [["eyes", `${eyes.left.toFixed(2)}, ${eyes.right.toFixed(2)}`]] : []),
    ...(eyes ? [["mouth", eyes.mouth.toFixed(2)]] : []),
  ]);
  $("crop-panel").hidden = state.live || !has68Points();
  if (state.crops[state.chosen]) $("crop").src = state.crops[state.chosen];
  else $("crop").removeAttribute("src");
}

function sayCount({ length }) {
  say(length === 1 ? "1 face." : `${length || "No"} faces.`);
}

async function align(signal) {
  if (!state.file) return;
  const box = $("box").value.trim();
  $("command").hidden = true;
  if (!box && !state.service.detector && !model().whole_image) {
    showFaces([]);
    return say("Drag a box around a face.");
  }
  say("Working…");
  const url = address("align", { ...options(), box });
  const began = performance.now();
  const response = await request(url, state.file, signal).catch((error) => {
    if (!signal.aborted) showFaces([]);
    throw error;
  });
  const { faces } = await response.json();
  showTimes([...stageTimes(response), ["round trip", performance.now() - began]]);
  showFaces(faces);
  sayCount(faces);
  $("curl").textContent = curlCommand(url, state.file.name);
  $("copy").textContent = "Copy";
  $("command").hidden = false;

  if (!faces.length || !has68Points()) return;
  const size = faces.length > 20 ? 112 : CROP_SIZE;
  const cropping = { model: model().name, box, template: $("template").value, size };
  const cropped = await request(address("align/crop", cropping), state.file, signal, "application/json");
  state.crops = (await cropped.json()).faces.map(({ crop }) => crop.image);
  showChosen();
}

/** The service draws all but JPEGs, since browsers differ on formats and their orientation. */
async function displayable(file, signal) {
  if (file.type === "image/jpeg") return file;
  const form = new FormData();
  form.append("boxes", "[]");
  form.append("image", file);
  return (await request(address("align/preview"), form, signal)).blob();
}

async function openPhoto(file, box, signal) {
  setLive(false);
  say("Working…");
  state.file = null;
  $("photo").hidden = true;
  URL.revokeObjectURL($("photo").src);
  $("photo").src = URL.createObjectURL(await displayable(file, signal));
  const readable = await $("photo").decode().then(() => true, () => false);
  signal.throwIfAborted();
  if (!readable) throw new Error(`${file.name} is not a readable picture.`);
  $("photo").hidden = false;
  overlay.setSize($("photo").naturalWidth, $("photo").naturalHeight);
  state.file = file;
  $("box").value = box?.map(Math.round).join() ?? "";
  await align(signal);
}

async function openSample(signal) {
  const blob = await (await request(address("sample.jpg"), null, signal)).blob();
  const file = new File([blob], "sample.jpg", { type: "image/jpeg" });
  await openPhoto(file, state.service.detector ? null : SAMPLE_BOX, signal);
}

function setLive(live) {
  state.live = live;
  if (!live) webcam.close();
  $("video").hidden = !live;
  $("photo").hidden = live;
  $("command").hidden = true;
  $("webcam").textContent = live ? "Freeze" : "Webcam";
  showFaces([]);
  showTimes([]);
}

function stream() {
  let trials = 0;
  const trialBox = () => overlay.centralBox(TRIAL_SIZES[trials++ % TRIAL_SIZES.length]);
  showFaces([]);
  webcam.stream(options(), {
    nextBox() {
      const lost = !state.faces.length && !state.service.detector;
      const box = state.newBox ?? (lost ? trialBox() : null);
      state.newBox = null;
      return box;
    },
    onResult({ faces }, roundTrip) {
      showFaces(faces);
      showTimes([["round trip", roundTrip]]);
      if (faces.length || state.service.detector) return sayCount(faces);
      overlay.drawDraft(overlay.centralBox());
      say("Move your face into the box.");
    },
    onError: complain,
  });
}

async function toggleWebcam(signal) {
  if (state.live) {
    const box = state.service.detector ? null : state.faces[state.chosen]?.box;
    return openPhoto(await webcam.snapshot(), box, signal);
  }
  say("Waiting for the webcam…");
  const size = await webcam.open();
  if (signal.aborted) return webcam.close();
  overlay.setSize(...size);
  $("box").value = "";
  setLive(true);
  stream();
}

function refresh() {
  if (!state.service) return;
  $("licence").textContent = `Licence: ${model().licence}`;
  if (state.live) stream();
  else run(align);
}

function typedBox() {
  const box = $("box").value.split(",").map(Number);
  return box.length === 4 && box.every(Number.isFinite) ? box : null;
}

function useBox(box) {
  $("box").value = box?.join() ?? "";
  state.newBox = state.live ? box : null;
  refresh();
}

async function start(signal) {
  state.service = await (await request(address("models"), null, signal)).json();
  $("key-form").hidden = true;
  $("model").replaceChildren(...state.service.models.map(({ name }) => new Option(name, name)));
  $("model").value = state.service.default;
  $("licence").textContent = `Licence: ${model().licence}`;
  $("detect").disabled = !state.service.detector;
  $("no-detector").hidden = state.service.detector;
  await openSample(signal);
}

function on(target, name, handler) {
  target.addEventListener(name, (event) => {
    event.preventDefault();
    handler(event);
  });
}

function take([file]) {
  if (file && state.service) run((signal) => openPhoto(file, null, signal));
}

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
on($("sample"), "click", () => run(state.service ? openSample : start));
on($("webcam"), "click", () => state.service && run(toggleWebcam));
on($("model"), "change", refresh);
on($("template"), "change", refresh);
on($("box-form"), "submit", () => (state.live ? useBox(typedBox()) : refresh()));
on($("detect"), "click", () => useBox(null));
on($("face"), "change", () => {
  state.chosen = $("face").selectedIndex;
  showChosen();
});
on($("key-form"), "submit", () => {
  credentials.key = $("key").value.trim();
  run(start);
});
on($("copy"), "click", async () => {
  getSelection().selectAllChildren($("curl"));
  // The clipboard is closed to pages that come over plain HTTP.
  if (!navigator.clipboard) return say("The command is selected: copy it with your keyboard.");
  await navigator.clipboard.writeText($("curl").textContent);
  $("copy").textContent = "Copied";
});
overlay.listen({
  currentBox: () => typedBox() ?? state.faces[state.chosen]?.box,
  onBox: useBox,
  onTap(x, y) {
    const tapped = state.faces.findIndex(({ box: [x1, y1, x2, y2] }) => x > x1 && x < x2 && y > y1 && y < y2);
    if (tapped >= 0) state.chosen = tapped;
    showChosen();
  },
});
run(start);
