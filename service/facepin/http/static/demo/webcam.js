// The webcam, and its stream to the service, with one frame in flight at a time.

import { address, credentials } from "./api.js";

const video = document.getElementById("video");
const canvas = document.createElement("canvas");

/** Turns the camera on until `signal` aborts. Resolves to the frames' width and height. */
export async function open(signal) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the webcam only over HTTPS or on localhost.");
  const wanted = { video: { width: 640, height: 480, facingMode: "user" } };
  const media = await navigator.mediaDevices.getUserMedia(wanted).catch(({ message }) => {
    throw new Error(`The webcam cannot be opened: ${message}.`);
  });
  const stop = () => media.getTracks().forEach((track) => track.stop());
  if (signal.aborted) stop();
  signal.throwIfAborted();
  signal.addEventListener("abort", stop);
  video.srcObject = media;
  await video.play();
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  return [canvas.width, canvas.height];
}

/** Returns the current frame as a JPEG data URL. */
function grab(quality) {
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", quality);
}

export function snapshot() {
  const bytes = Uint8Array.from(atob(grab(0.92).split(",")[1]), (letter) => letter.charCodeAt());
  return new File([bytes], "webcam.jpg", { type: "image/jpeg" });
}

/**
 * Sends frames until `signal` aborts or the stream fails, and then rejects.
 * nextBox() may give a box for the next frame; onResult(result, milliseconds) gets each answer.
 */
export function stream(options, signal, { nextBox, onResult }) {
  signal.throwIfAborted();
  const url = address("align/stream", { ...options, api_key: credentials.key });
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  let sent = 0;
  const send = () => video.requestVideoFrameCallback(() => {
    if (socket.readyState !== WebSocket.OPEN) return;
    const box = nextBox();
    sent = performance.now();
    socket.send(JSON.stringify({ image: grab(0.85), ...(box && { boxes: [box] }) }));
  });
  return new Promise((_, reject) => {
    const end = (error) => {
      socket.onmessage = socket.onclose = signal.onabort = null;
      socket.close();
      reject(error);
    };
    signal.onabort = () => end(signal.reason);
    socket.onclose = ({ reason }) => end(new Error(reason || "The service closed the stream."));
    socket.onopen = send;
    socket.onmessage = ({ data }) => {
      const result = JSON.parse(data);
      if (!result.faces) return end(new Error((result.error ?? result).detail));
      onResult(result, performance.now() - sent);
      send();
    };
  });
}
