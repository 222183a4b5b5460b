// Renders the page's state into the DOM. The controls that only change the view keep their own state.

import { credentials, isTemporary } from "./api.js";
import { drawHead } from "./head.js";
import * as overlay from "./overlay.js";
import { PROBLEMS } from "./words.js";

export const $ = (id) => document.getElementById(id);
export const boxesAsText = (boxes) => boxes.join("; ");

const NONE = "–";
// These are easy to try in front of a webcam. The others are shown on request.
const MAIN_SHAPES = [
  "eyeBlinkLeft", "eyeBlinkRight", "browInnerUp", "browDownLeft", "browDownRight",
  "mouthSmileLeft", "mouthSmileRight", "mouthPucker", "jawOpen",
];

export function render(state) {
  // If the page became shorter than the part that is scrolled to, the browser would jump up.
  document.body.style.minHeight = `${scrollY + document.documentElement.clientHeight}px`;
  // A card is there whenever the model can fill it, even with no face, so that nothing moves.
  const model = state.source?.results?.model ?? state.model;
  const offers = (include) => Boolean(model?.includes.includes(include));
  renderMessage(state);
  renderPicture(state, model, offers);
  renderControls(state);
  $("expression").hidden = !offers("mesh") || !offers("blendshapes");
  if (!$("expression").hidden) renderExpression(state);
  $("quality-card").hidden = !offers("quality");
  renderQuality(state.face);
  renderFace(state, model, offers);
  renderRequest(state);
}

function renderMessage(state) {
  const { error, camera, busy, slow } = state;
  const needsKey = error?.status === 401;
  const isWaiting = busy && slow && !error;
  const isFloating = isWaiting || (Boolean(error) && !needsKey);
  setText("status", statusOf(state));
  $("status").classList.toggle("error", Boolean(error));
  $("message").classList.toggle("floating", isFloating);
  $("key-form").hidden = !needsKey;
  $("actions").hidden = !isFloating;
  const canRetry = error ? error.ofCamera || isTemporary(error) : isWaiting;
  $("retry").hidden = Boolean(camera) || !canRetry;
  setText("dismiss", isWaiting || camera ? "Cancel" : "Close");
}

function statusOf({ error, camera, source, nextPhoto, busy, slow, outdated, faces, canSearch }) {
  const { answer, unusedBoxes } = source?.results ?? {};
  if (error) return camera && error.status !== 401 ? `${error.message} Reconnecting…` : error.message;
  if (camera && !camera.size) return "Waiting for the webcam. The browser may be asking you to allow it.";
  if (busy && slow) return "The service has not answered yet. You can wait, or try again.";
  if (busy && (outdated || nextPhoto || !answer)) return "Working…";
  if (!source) return "Open a photo.";
  if (outdated && !camera) return answer ? "These results are from before your last change." : "There are no results.";
  if (!answer) return "Drag a box around a face.";
  if (!faces.length && !canSearch) return "Move your face into the box.";
  if (!faces.length) return "No faces. Lower the threshold, or drag a box.";
  const doubtful = faces.filter(overlay.isDoubtful).length;
  const sure = faces.length - doubtful;
  const red = doubtful === 1 ? "The red box has a low score: it" : "The red boxes have low scores: each";
  return [
    sure === 1 ? "1 face." : `${sure || "No"} faces.`,
    answer.truncated && "There are more than this service will answer for.",
    doubtful && `${red} holds no face, or a poor fit.`,
    unusedBoxes?.length && "A dashed box is on a face that was already found.",
  ].filter(Boolean).join(" ");
}

function renderPicture({ camera, photo, source, faces, face, canSearch, outdated, constants, drawing }, model, offers) {
  const isLive = Boolean(camera?.size);
  const layers = Object.fromEntries([...$("layers").querySelectorAll("input")].map(({ name, checked }) => [name, checked]));
  for (const layer of ["mesh", "gaze", "pose"]) $(`${layer}-layer`).hidden = !offers(layer);
  for (const entry of $("legend").querySelectorAll(".right, .up, .forwards")) entry.hidden = !layers.pose;
  for (const layer of ["mesh", "gaze"]) $("legend").querySelector(`.${layer}`).hidden = !offers(layer);
  $("frame").classList.toggle("drawing", drawing);
  document.body.classList.toggle("live", isLive);
  $("video").hidden = !isLive;
  $("photo").hidden = isLive || !photo;
  setSource("photo", photo?.url);

  let asked = (outdated ? source?.boxes : source?.results?.unusedBoxes) ?? [];
  overlay.setView(source?.size ?? [1, 1], layers.zoom ? face?.box : null);
  if (isLive) asked = camera.results && !face && !canSearch ? [overlay.centralBox()] : [];
  overlay.drawFaces(faces, face, asked, { layers, regions: model?.regions, triangles: constants?.triangles });
}

function renderControls({ camera, source, service, model, canSearch, threshold, drawing }) {
  setText("webcam", camera ? (camera.size ? "Freeze" : "Cancel") : "Webcam");
  $("draw").setAttribute("aria-pressed", drawing);
  $("threshold").disabled = $("detect").disabled = !canSearch;
  if (service) {
    setOptions("model", service.models.map(({ name }) => name), model.name);
    setText("licence", `Licence: ${model.licence}`);
    $("no-detector").hidden = canSearch;
    $("threshold").value = threshold;
    setText("threshold-value", threshold.toFixed(2));
  }
  // Set the field only when the boxes have changed, so that an answer does not overwrite the user's typing.
  const boxes = boxesAsText(source?.boxes ?? []);
  if ($("box").defaultValue !== boxes) $("box").value = $("box").defaultValue = boxes;
}

function renderExpression({ face, constants }) {
  const { mesh, blendshapes } = face && !overlay.isDoubtful(face) ? face : {};
  drawHead(mesh, constants.triangles, $("turn").valueAsNumber);
  const others = constants.blendshapes.filter((name) => !MAIN_SHAPES.includes(name));
  for (const [id, names] of [["main-shapes", MAIN_SHAPES], ["other-shapes", others]]) {
    fillList(id, names.map((name) => [name, blendshapes?.[name]?.toFixed(2)]));
    for (const bar of $(id).querySelectorAll("dt")) bar.style.setProperty("--share", blendshapes?.[bar.textContent] ?? 0);
  }
}

function renderQuality(face) {
  const { problems, ...measures } = face?.quality ?? {};
  const item = (className, textContent) => Object.assign(document.createElement("li"), { className, textContent });
  let verdict = problems?.map((problem) => item("problem", PROBLEMS[problem] ?? problem)) ?? [];
  if (problems?.length === 0) verdict = [item("good", "No problems found.")];
  if (!face || overlay.isDoubtful(face)) verdict = [item("", "There is no clear face to judge.")];
  $("verdict").replaceChildren(...verdict);
  const text = (value) => (typeof value === "boolean" ? (value ? "yes" : "no") : value?.toFixed(2));
  fillList("quality", Object.entries(measures).map(([name, value]) => [name.replaceAll("_", " "), text(value)]));
}

function renderFace({ faces, face, source, photo }, model, offers) {
  const names = faces.map(({ id }, at) => (id ? `#${id}` : `${at + 1} of ${faces.length}`));
  setOptions("face", names, names[faces.indexOf(face)]);
  const rows = (include, labels, text) =>
    offers(include) ? Object.entries(labels).map(([key, label]) => [label, text(face?.[include]?.[key])]) : [];
  const degrees = (angle) => (angle === undefined ? NONE : `${Math.round(angle)}°`);
  fillList("measures", [
    ["score", face?.score?.toFixed(2), face && overlay.isDoubtful(face)],
    ["points", face?.landmarks.length],
    ...rows("pose", { yaw: "head yaw", pitch: "head pitch", roll: "head roll" }, degrees),
    ...rows("gaze", { yaw: "gaze yaw", pitch: "gaze pitch" }, degrees),
    ...rows("eyes", { left: "left eye", right: "right eye", mouth: "mouth" }, (ratio) => ratio?.toFixed(2)),
  ]);
  $("save-json").disabled = !source?.results?.answer;
  $("crop-panel").hidden = source !== photo || model?.scheme !== "ibug68";
  setSource("crop", photo?.crop?.url);
  $("save-crop").disabled = !photo?.crop;
}

function renderRequest({ source, photo }) {
  const { times = [], commands = [] } = source?.results ?? {};
  fillList("timings", times.map(([stage, time]) => [stage, `${time.toFixed(2)} ms`]));
  $("command").hidden = !commands.length;
  $("key-note").hidden = !credentials.key;
  $("own-file").hidden = Boolean(photo?.isSample);
  if (setText("curl", [...commands, photo?.crop?.command].filter(Boolean).join("\n\n"))) setText("copy", "Copy");
}

/** Sets the text only if it differs, since screen readers would repeat it for every video frame. */
function setText(id, text) {
  const changed = $(id).textContent !== text;
  if (changed) $(id).textContent = text;
  return changed;
}

function setSource(id, url) {
  if (!url) $(id).removeAttribute("src");
  else if ($(id).src !== url) $(id).src = url;
}

/** Replaces a menu's options only if they differ, since replacing them closes an open menu. */
function setOptions(id, names, chosen) {
  if (names.join() !== [...$(id).options].map(({ value }) => value).join()) {
    $(id).replaceChildren(...names.map((name) => new Option(name, name)));
  }
  if (chosen && $(id).value !== chosen) $(id).value = chosen;
}

/** Each row is [name, value, whether it is poor]. */
function fillList(id, rows) {
  const cell = (tag, textContent, poor) =>
    Object.assign(document.createElement(tag), { textContent, className: poor ? "error" : "" });
  $(id).replaceChildren(...rows.flatMap(([name, value, poor]) => [cell("dt", name), cell("dd", value ?? NONE, poor)]));
}
