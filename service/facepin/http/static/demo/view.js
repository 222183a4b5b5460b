// Renders the page's state into the DOM. The only state kept here is the text being typed in the box field.

import * as overlay from "./overlay.js";

export const $ = (id) => document.getElementById(id);

// The lowest quality measures that the manual suggests for an ID photo.
const MINIMUM = { eye_distance: 60, sharpness: 0.35, brightness: 0.35, inside: 0.99 };

export function render(state) {
  const { camera, photo, service, model, error, face } = state;
  setText("status", statusOf(state));
  $("status").classList.toggle("error", Boolean(error));
  $("key-form").hidden = error?.status !== 401;
  $("retry").hidden = Boolean(camera) || !(error?.status === 0 || error?.status >= 429);
  $("webcam").textContent = camera ? (camera.size ? "Freeze" : "Cancel") : "Webcam";
  $("draw").setAttribute("aria-pressed", state.drawing);
  $("frame").classList.toggle("drawing", state.drawing);

  $("video").hidden = !camera;
  $("photo").hidden = Boolean(camera) || !photo.url;
  setSource("photo", photo.url);
  overlay.setSize(...((camera ?? photo).size ?? [4, 3]));
  overlay.drawFaces(state.faces, face, model);
  if (camera && state.answer && !face && !state.canSearch) overlay.drawDraft(overlay.centralBox());

  if (service) {
    setOptions("model", service.models.map(({ name }) => name), model.name);
    setText("licence", `Licence: ${model.licence}`);
    $("no-detector").hidden = state.canSearch;
    $("detect").disabled = !state.canSearch;
  }
  // Set the field only when the box has changed, so that a response does not overwrite the user's typing.
  if ($("box").defaultValue !== state.box) $("box").value = $("box").defaultValue = state.box;

  $("result").hidden = $("legend").hidden = !face;
  if (face) renderFace(state);
  $("quality-card").hidden = !face?.quality;
  fillList("quality", face?.quality ? qualityRows(face.quality) : []);
  $("timing").hidden = !state.times.length;
  fillList("timings", state.times.map(([stage, time]) => [stage, `${time.toFixed(2)} ms`]));
  $("command").hidden = !state.curl;
  if (setText("curl", state.curl)) $("copy").textContent = "Copy";
  $("own-file").hidden = Boolean(photo.isSample);
}

function statusOf({ error, camera, answer, busy, faces, canSearch }) {
  if (error) return camera && error.status !== 401 ? `${error.message} Reconnecting…` : error.message;
  if (!answer && busy) return camera && !camera.size ? "Waiting for the webcam…" : "Working…";
  if (!answer) return "Drag a box around a face.";
  if (camera && !faces.length && !canSearch) return "Move your face into the box.";
  const doubtful = faces.filter(overlay.isDoubtful).length;
  const sure = faces.length - doubtful;
  const count = sure === 1 ? "1 face." : `${sure || "No"} faces.`;
  if (!doubtful) return count;
  const red = doubtful === 1 ? "The red box has a low score: it" : "The red boxes have low scores: each";
  return `${count} ${red} holds no face, or a poor fit.`;
}

function renderFace({ faces, face, crops, camera, model }) {
  const index = faces.indexOf(face);
  const names = faces.map(({ id }, at) => (id ? `#${id}` : `${at + 1} of ${faces.length}`));
  setOptions("face", names, names[index]);
  const { score, landmarks, pose, eyes } = face;
  const ratio = (value) => value?.toFixed(2) ?? "not seen";
  fillList("measures", [
    ["score", score?.toFixed(2) ?? "none", overlay.isDoubtful(face)],
    ["points", landmarks.length],
    ...Object.entries(pose ?? {}).map(([axis, angle]) => [axis, `${Math.round(angle)}°`]),
    ...Object.entries(eyes ?? {}).map(([part, value]) => [part === "mouth" ? part : `${part} eye`, ratio(value)]),
  ]);
  $("crop-panel").hidden = Boolean(camera) || model.scheme !== "ibug68";
  setSource("crop", crops[index]);
  $("save-crop").disabled = !crops[index];
}

function qualityRows(quality) {
  const measure = (name, key, text) => {
    const low = quality[key] < MINIMUM[key];
    return [name, low ? `${text} (low)` : text, low];
  };
  const cover = (name, covered) => (covered === null ? [] : [[name, covered ? "covered" : "visible", covered]]);
  return [
    measure("eye distance", "eye_distance", `${Math.round(quality.eye_distance)} px`),
    measure("sharpness", "sharpness", quality.sharpness.toFixed(2)),
    measure("brightness", "brightness", quality.brightness.toFixed(2)),
    measure("in the picture", "inside", `${Math.floor(quality.inside * 100)} %`),
    ...cover("eyes", quality.eyes_covered),
    ...cover("mouth", quality.mouth_covered),
  ];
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
  if ($(id).value !== chosen) $(id).value = chosen;
}

/** Each row is [name, value, whether it is poor]. */
function fillList(id, rows) {
  const cell = (tag, textContent, poor) =>
    Object.assign(document.createElement(tag), { textContent, className: poor ? "error" : "" });
  $(id).replaceChildren(...rows.flatMap(([name, value, poor]) => [cell("dt", name), cell("dd", value, poor)]));
}
