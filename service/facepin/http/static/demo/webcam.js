// The webcam, and its stream to the service, with one frame in flight at a time.

import { address, credentials } from "./api.js";
import { CAMERA_ERRORS, plainError } from "./words.js";

const PATIENCE = 8000; // Milliseconds to wait for the camera's next frame, or for the service's answer.

const video = document.getElementById("video");
const canvas = document.createElement("canvas");

/** Turns the camera on until `signal` aborts. Resolves to the frames' width and height.
 * If the camera is unplugged or its frames stop, onLost(error) is called. */
export async function open(signal, onLost) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the webcam only over HTTPS or on localhost.");
  const wanted = { video: { width: 640, height: 480, facingMode: "user" } };
  const media = await navigator.mediaDevices.getUserMedia(wanted).catch(({ name, message }) => {
    throw new Error(CAMERA_ERRORS[name] ?? `The webcam cannot be opened: ${message}.`);
  });
  const stop = () => media.getTracks().forEach((track) => track.stop());
  if (signal.aborted) stop();
  signal.throwIfAborted();
  signal.addEventListener("abort", stop);
  video.srcObject = media;
  const lose = () => onLost(new Error("The webcam has stopped. Check that it is plugged in, or open a photo."));
  media.getVideoTracks()[0].onended = lose;
  watchFrames(signal, lose);
  await video.play();
  return [video.videoWidth, video.videoHeight];
}

/** Calls onStall() if no frame has come for a while. A hidden tab gets no frames, so it is excused. */
function watchFrames(signal, onStall) {
  let isAlive = false;
  const expectFrame = () => video.requestVideoFrameCallback(() => (isAlive = true));
  document.addEventListener("visibilitychange", () => (isAlive = true), { signal });
  const timer = setInterval(() => {
    if (!isAlive && !document.hidden) return onStall();
    isAlive = false;
    expectFrame();
  }, PATIENCE);
  signal.addEventListener("abort", () => clearInterval(timer));
  expectFrame();
}

/** Returns the current frame as a JPEG data URL. */
function grab(quality) {
  // The size changes when a phone is turned.
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.toDataURL("image/jpeg", quality);
}

export function snapshot() {
  const bytes = Uint8Array.from(atob(grab(0.92).split(",")[1]), (letter) => letter.charCodeAt());
  return new File([bytes], "webcam.jpg", { type: "image/jpeg" });
}

/**
 * Sends frames until `signal` aborts or the stream fails, and then rejects.
 * nextBoxes() may give boxes for the next frame; onResult(result, milliseconds) gets each answer.
 */
export function stream(options, signal, { nextBoxes, onResult }) {
  signal.throwIfAborted();
  const url = address("align/stream", { ...options, api_key: credentials.key });
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  return new Promise((_, reject) => {
    let sent, timer;
    const end = (error) => {
      clearTimeout(timer);
      socket.onmessage = socket.onclose = signal.onabort = null;
      socket.close();
      reject(error);
    };
    const expectAnswer = () => {
      sent = performance.now();
      timer = setTimeout(() => end(new Error("The service does not answer.")), PATIENCE);
    };
    const sendNextFrame = () => {
      clearTimeout(timer);
      video.requestVideoFrameCallback(() => {
        if (socket.readyState !== WebSocket.OPEN) return;
        const message = JSON.stringify({ image: grab(0.85), boxes: nextBoxes() });
        expectAnswer();
        socket.send(message);
      });
    };
    signal.onabort = () => end(signal.reason);
    socket.onclose = () => end(new Error("The service closed the stream."));
    socket.onopen = sendNextFrame;
    socket.onmessage = ({ data }) => {
      const result = JSON.parse(data);
      if (result.error) return end(new Error(plainError(result.error.status, result.error.detail)));
      onResult(result, performance.now() - sent);
      sendNextFrame();
    };
    expectAnswer();
  });
}
