import { loadFaceFinder } from "./faces.js";
import { upright } from "./upright.js";

const [controls, photo, webcam, status, view] = ["controls", "photo", "webcam", "status", "view"].map(
  (id) => document.getElementById(id),
);
const context = view.getContext("2d", { willReadFrequently: true });
const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
let findFaces;

async function show(source, width, height, shrink = 1) {
  Object.assign(view, { width, height });
  context.fillStyle = "white"; // what lies behind a transparent picture
  context.fillRect(0, 0, width, height);
  context.drawImage(source, 0, 0);
  const start = performance.now();
  const faces = await findFaces(context.getImageData(0, 0, width, height), shrink);
  const milliseconds = performance.now() - start;

  for (const { box, landmarks, score } of faces) {
    context.fillStyle = score >= 0.5 ? "lime" : "orange";
    const radius = Math.max(1, (box[2] - box[0]) / 80);
    for (const [x, y] of landmarks) {
      context.beginPath();
      // facepin counts from the centre of the first pixel, and a canvas from its corner.
      context.arc(x + 0.5, y + 0.5, radius, 0, 2 * Math.PI);
      context.fill();
    }
  }
  const count = faces.length === 1 ? "1 face" : `${faces.length} faces`;
  status.textContent = `${count} in ${milliseconds.toFixed(1)} ms`;
  view.dispatchEvent(new CustomEvent("faces", { detail: { faces, milliseconds } }));
}

async function showPhoto() {
  if (!photo.files.length) return;
  stopWebcam();
  const picture = await upright(photo.files[0]);
  await show(picture, picture.width, picture.height);
}

async function showWebcam() {
  controls.disabled = true; // while the browser asks for permission
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
    await video.play();
  } finally {
    controls.disabled = false;
  }
  webcam.textContent = "Stop the webcam";
  for (const stream = video.srcObject; video.srcObject === stream; ) {
    const { videoWidth: width, videoHeight: height } = video;
    // Faces are large before a webcam, so a small copy will do to find them.
    await show(video, width, height, Math.ceil(Math.min(width, height) / 240));
    await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
  }
}

function stopWebcam() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  webcam.textContent = "Start the webcam";
}

function report(error) {
  stopWebcam();
  status.textContent = `That did not work: ${error.message ?? error}`;
}

photo.onchange = () => showPhoto().catch(report);
webcam.onclick = () => (video.srcObject ? stopWebcam() : showWebcam().catch(report));

try {
  findFaces = await loadFaceFinder("detector.onnx", "landmarks.onnx");
  controls.disabled = false;
  status.textContent = "Choose a photo, or start the webcam.";
} catch (error) {
  report(error);
}
