// Streaming the webcam to the service, one frame in flight at a time.

import { address, credentials } from "./api.js";

const video = document.getElementById("video");

export class Webcam {
  #canvas = document.createElement("canvas");
  #socket = null;

  /** Resolves to the frames' width and height. */
  async open() {
    if (!navigator.mediaDevices) throw new Error("Browsers offer the webcam only over HTTPS or on localhost.");
    video.srcObject = await navigator.mediaDevices.getUserMedia({
      video: { width: 640, height: 480, facingMode: "user" },
    });
    await video.play();
    [this.#canvas.width, this.#canvas.height] = [video.videoWidth, video.videoHeight];
    return [video.videoWidth, video.videoHeight];
  }

  /** nextBox() may give a box for the next frame; onResult(result, milliseconds) gets each answer. */
  stream(options, { nextBox, onResult, onError }) {
    this.#hangUp();
    const url = address("align/stream", { ...options, api_key: credentials.key });
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    let sent = 0;
    const send = () => video.requestVideoFrameCallback(() => {
      if (socket.readyState !== WebSocket.OPEN) return;
      const box = nextBox();
      const image = this.#grab().toDataURL("image/jpeg", 0.85);
      sent = performance.now();
      socket.send(JSON.stringify(box ? { image, boxes: [box] } : { image }));
    });
    socket.onopen = send;
    socket.onmessage = ({ data }) => {
      const result = JSON.parse(data);
      if (result.faces) onResult(result, performance.now() - sent);
      else onError(new Error((result.error ?? result).detail));
      send();
    };
    socket.onclose = ({ reason }) => onError(new Error(reason || "The service closed the stream."));
  }

  async snapshot() {
    const blob = await new Promise((done) => this.#grab().toBlob(done, "image/jpeg", 0.92));
    return new File([blob], "webcam.jpg", { type: blob.type });
  }

  close() {
    this.#hangUp();
    for (const track of video.srcObject?.getTracks() ?? []) track.stop();
    video.srcObject = null;
  }

  #hangUp() {
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #grab() {
    this.#canvas.getContext("2d").drawImage(video, 0, 0, this.#canvas.width, this.#canvas.height);
    return this.#canvas;
  }
}
