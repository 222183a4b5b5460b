// The demo page's state and event handlers. view.js renders the state.
//
// Every control calls change(), which aborts the running requests and starts again. Each step
// fetches only what has changed, and results stay on the page until new ones replace them, so it is
// safe to abort at any point.

import { address, credentials, isTemporary, requestJson } from "./api.js";
import * as overlay from "./overlay.js";
import { Photo } from "./photo.js";
import { $, boxesAsText, render } from "./view.js";
import * as webcam from "./webcam.js";

const SHOWN = ["mesh", "gaze", "blendshapes", "pose", "eyes", "quality", "point_scores", "pupils", "five_points"];
const RECONNECT_AFTER = 1000; // milliseconds
const SLOW_AFTER = 6000; // milliseconds
// Without a detector, the webcam tries central boxes of these relative sizes in turn, until one holds a face.
const TRIAL_SIZES = [0.4, 0.5, 0.32, 0.62];

const state = {
  // What the user chose.
  photo: null,
  nextPhoto: new Photo(), // It replaces `photo` once it has loaded.
  camera: null, // Set while the webcam is wanted in place of the photo: { off, opening, size, boxes, results }.
  modelName: null,
  effort: "auto",
  threshold: null,
  detects: true,
  chosenBox: null, // The chosen face is the one that overlaps it most, so the choice outlives a new answer.
  drawing: false, // On a touch screen: a drag draws a box rather than scrolling.
  // The service's answers.
  service: null,
  constants: null,
  reconnect: true, // Whether `service` must be fetched.
  // What the page is doing.
  busy: false,
  slow: false,
  error: null,
  outdated: false, // Whether the results are still those from before the last change.
  get source() {
    return this.camera?.size ? this.camera : this.photo;
  },
  get model() {
    const named = (wanted) => this.service?.models.find(({ name }) => name === wanted);
    return named(this.modelName) ?? named(this.service?.default);
  },
  get canSearch() {
    return this.model?.needs_boxes === false;
  },
  get faces() {
    return this.source?.results?.answer?.faces ?? [];
  },
  get face() {
    return this.faces[overlay.closest(this.faces.map(({ box }) => box), this.chosenBox)] ?? this.faces[0];
  },
};
let working = new AbortController();
let lastControl = null; // It gets the focus back when the message's buttons or the key's form go.

function show(changes) {
  render(Object.assign(state, changes));
}

async function change(changes) {
  working.abort();
  const { signal } = (working = new AbortController());
  if ("camera" in changes) state.camera?.off.abort();
  state.photo?.dropCrop();
  show({ error: null, busy: true, slow: false, drawing: false, ...changes });
  const showIfCurrent = (found) => {
    signal.throwIfAborted();
    show(found);
  };
  const timer = setTimeout(() => signal.aborted || show({ slow: true }), SLOW_AFTER);
  try {
    await (state.camera ? followWebcam : alignPhoto)(signal, showIfCurrent);
    showIfCurrent({ busy: false });
  } catch (error) {
    // The service may have restarted with other models or keys.
    if (!signal.aborted) show({ busy: false, error, reconnect: true });
  } finally {
    clearTimeout(timer);
  }
}

/** Returns the options that every request for faces takes. */
async function connect(signal, found) {
  if (!state.constants) {
    const { json: constants } = await requestJson(address("static/demo/constants.json"), signal);
    found({ constants, threshold: constants.threshold });
  }
  if (state.reconnect) {
    state.photo?.forgetAnswers();
    found({ service: (await requestJson(address("models"), signal)).json, reconnect: false });
  }
  const { name, includes } = state.model;
  return { model: name, effort: state.effort, include: SHOWN.filter((key) => includes.includes(key)).join() };
}

async function alignPhoto(signal, found) {
  if (state.nextPhoto) {
    await state.nextPhoto.load(signal).catch((error) => {
      // A file that is itself at fault is not worth another try, so go back to the last photo.
      if (!signal.aborted && !isTemporary(error) && error.status !== 401) change({ nextPhoto: null, error });
      throw error;
    });
    signal.throwIfAborted();
    state.photo?.close();
    found({ photo: state.nextPhoto, nextPhoto: null, chosenBox: null });
  }
  const { photo } = state;
  if (!photo) return;
  found({ outdated: true });
  const options = await connect(signal, found);
  const threshold = state.canSearch && state.detects ? state.threshold : null;
  await photo.align(state.model, options, threshold, signal);
  found({ outdated: false });
  if (!state.face || state.model.scheme !== "ibug68") return;
  const [{ value: template, dataset }] = $("template").selectedOptions;
  await photo.cropFace(state.face, { ...options, include: null, template, size: dataset.size }, threshold, signal);
}

/** Streams until it is stopped, and reconnects whenever the stream fails. */
async function followWebcam(signal, found) {
  const { camera } = state;
  const backToPhoto = (error) => {
    if (camera === state.camera) change({ camera: null, error: Object.assign(error, { ofCamera: true }) });
  };
  camera.opening ??= webcam.open(camera.off.signal, backToPhoto).catch(backToPhoto);
  camera.size ??= await camera.opening;
  found({});
  let trials = 0;
  const nextBoxes = () => {
    // The tracker follows a face from then on, so each box is sent once.
    const boxes = camera.boxes.splice(0);
    if (boxes.length) return boxes;
    if (state.faces.length || state.canSearch) return undefined;
    return [overlay.centralBox(TRIAL_SIZES[trials++ % TRIAL_SIZES.length])];
  };
  const onResult = (answer, time) => {
    camera.size = [answer.image.width, answer.image.height];
    camera.results = { model: state.model, answer, times: [["round trip", time]] };
    found({ chosenBox: state.face?.box, error: null, busy: false });
  };
  for (;;) {
    try {
      const options = { ...(await connect(signal, found)), threshold: state.threshold };
      await webcam.stream(options, signal, { nextBoxes, onResult });
    } catch (error) {
      signal.throwIfAborted();
      camera.results = null;
      found({ error, busy: false, reconnect: true });
      if (error.status === 401) return;
      await new Promise((resume) => setTimeout(resume, RECONNECT_AFTER));
    }
  }
}

function openPhoto(file, boxes = []) {
  change({ nextPhoto: Object.assign(new Photo(file), { boxes }), camera: null });
}

function toggleWebcam() {
  if (!state.camera) return change({ camera: { off: new AbortController(), boxes: [] } });
  if (!state.camera.size) return change({ camera: null });
  const needsBoxes = !state.canSearch || !state.detects;
  openPhoto(webcam.snapshot(), needsBoxes ? state.faces.map(({ box }) => box.map(Math.round)) : []);
}

/** The webcam's stream goes on, since a new one would lose the faces that it follows. */
function changeFaces(changes, boxes = state.source?.boxes) {
  if (!state.source) return;
  state.source.boxes = boxes;
  if (state.camera) show({ drawing: false, ...changes });
  else change(changes);
}

/** Adds a box, in place of `old` or else of one that was drawn around the same face. */
function addBox(box, old) {
  const isReplaced = (other) => (old ? other === old : overlay.overlap(other, box) > overlay.SAME_FACE);
  changeFaces({ chosenBox: box }, [...(state.source?.boxes ?? []).filter((other) => !isReplaced(other)), box]);
}

/** The user's box that the keys act on: the chosen one, or else the latest. */
function currentBox() {
  const boxes = state.source?.boxes ?? [];
  return boxes[overlay.closest(boxes, state.chosenBox)] ?? boxes.at(-1);
}

function alignTypedBoxes() {
  const boxes = $("box").value.split(";").filter((text) => text.trim());
  const numbers = boxes.map((text) => text.trim().split(/\s*,\s*|\s+/).map(parseFloat));
  if (!numbers.every((box) => box.length === 4 && box.every(Number.isFinite))) {
    return show({ error: new Error("A box is four numbers, such as 178,74,270,172. Put a semicolon between boxes.") });
  }
  $("box").value = boxesAsText(numbers);
  state.photo?.forgetAnswers();
  changeFaces({ chosenBox: numbers.at(-1) }, numbers);
}

/** Closes the message, and gives up whatever it was about. */
function dismiss() {
  if (state.camera) return change({ camera: null });
  if (state.nextPhoto && state.photo) return change({ nextPhoto: null });
  if (!state.error) working.abort();
  show({ error: null, busy: state.busy && !working.signal.aborted });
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

const take = ([file]) => file && openPhoto(file);
const returnFocus = () => (lastControl ?? $("choose")).focus({ preventScroll: true });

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
on(document, "focusin", ({ target }) => {
  if (!target.closest("#actions, #key-form")) lastControl = target;
});
on($("sample"), "click", () => openPhoto());
on($("webcam"), "click", toggleWebcam);
on($("draw"), "click", () => show({ drawing: !state.drawing }));
on($("retry"), "click", () => {
  returnFocus();
  if (state.error?.ofCamera) toggleWebcam();
  else change({});
});
on($("dismiss"), "click", () => {
  returnFocus();
  dismiss();
});
on($("layers"), "change", () => show({}));
on($("turn"), "input", () => show({}));
on(window, "resize", () => show({}));
on($("model"), "change", () => change({ modelName: $("model").value }));
on($("effort"), "change", () => change({ effort: $("effort").value }));
on($("threshold"), "input", () => show({ threshold: $("threshold").valueAsNumber }));
on($("threshold"), "change", () => change({}));
on($("detect"), "change", () => change({ detects: $("detect").checked }));
on($("template"), "change", () => change({}));
on($("box-form"), "submit", alignTypedBoxes);
on($("clear"), "click", () => {
  $("box").value = "";
  alignTypedBoxes();
});
on($("face"), "change", () => changeFaces({ chosenBox: state.faces[$("face").selectedIndex]?.box }));
on($("key-form"), "submit", () => {
  credentials.key = $("key").value.trim();
  returnFocus();
  change({});
});
on($("save-json"), "click", () => {
  const { stem = "webcam", results } = state.source;
  saveBlob(`${stem}.json`, new Blob([JSON.stringify(results.answer)]));
});
on($("save-crop"), "click", () => save(state.photo.crop.name, state.photo.crop.url));
on($("save-photo"), "click", () => saveBlob(state.photo.file.name, state.photo.file));
on($("copy"), "click", async () => {
  getSelection().selectAllChildren($("curl"));
  // Browsers provide no clipboard API to pages served over plain HTTP.
  await navigator.clipboard?.writeText($("curl").textContent);
  $("copy").textContent = navigator.clipboard ? "Copied" : "Selected";
});
overlay.listen({
  currentBox,
  touchDraws: () => state.drawing,
  onBox: addBox,
  onDelete: (box) => changeFaces({}, state.source.boxes.filter((other) => other !== box)),
  onTap(x, y) {
    const tapped = state.faces.find(({ box: [x1, y1, x2, y2] }) => x > x1 && x < x2 && y > y1 && y < y2);
    if (tapped) changeFaces({ chosenBox: tapped.box });
  },
});
change({});
