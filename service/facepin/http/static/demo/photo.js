// A photo, its boxes, and the requests that give its results.

import { address, curlCommand, request, requestJson } from "./api.js";
import { isDoubtful, overlap, SAME_FACE } from "./overlay.js";

const SAMPLE_BOX = [178, 74, 270, 172];

export class Photo {
  boxes = []; // Those that the user has drawn or typed.
  results = null; // { model, answer, times, commands, unusedBoxes }, from the last requests that all succeeded.
  crop = null; // The chosen face's: { url, name, command }.
  #latest = new Map(); // For each kind of request, the address and the answer of the last one.

  /** Without a file, it is the service's sample. */
  constructor(file) {
    this.file = file;
    this.isSample = !file;
  }

  get stem() {
    return this.file.name.replace(/\.\w+$/, "");
  }

  /** Sets `url` and `size`. The service converts all but JPEGs, since browsers differ in the formats
   * that they support and in how they orient them. */
  async load(signal) {
    this.file ??= new File([(await request(address("sample.jpg"), signal)).blob], "sample.jpg");
    const decode = async (blob) => {
      const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
      await image.decode();
      return Object.assign(this, { url: image.src, size: [image.naturalWidth, image.naturalHeight] });
    };
    // Recognise a JPEG by its first bytes, since a file's name and type are often wrong.
    const [first, second] = new Uint8Array(await this.file.slice(0, 2).arrayBuffer());
    if (first === 0xff && second === 0xd8 && (await decode(this.file).catch(() => null))) return;
    const form = new FormData();
    form.append("boxes", "[]");
    form.append("image", this.file);
    const { blob } = await request(address("align/preview"), signal, form).catch((error) => {
      if ([413, 415, 422].includes(error.status)) error.message = `${this.file.name}: ${error.message}`;
      throw error;
    });
    await decode(blob);
  }

  /** Makes the next requests go to the service, even if they are the same as the last. */
  forgetAnswers() {
    this.#latest.clear();
  }

  /** Sets `results` to the faces detected at `threshold`, unless that is null, and then those in `boxes`.
   *
   * These are two requests. Sending the detected faces' boxes with the user's would change their
   * fits, because a box does not tell how a face is rolled. */
  async align(model, options, threshold, signal) {
    if (this.isSample && model.needs_boxes && !this.results) this.boxes = [SAMPLE_BOX];
    const parts = [];
    const add = async (kind, more) => {
      const url = address("align", { ...options, ...more });
      parts.push({ url, ...(await this.#send(kind, url, () => requestJson(url, signal, this.file))) });
    };
    if (threshold) await add("detected", { threshold });
    const found = parts[0]?.json.faces.filter((face) => !isDoubtful(face)) ?? [];
    const unusedBoxes = this.boxes.filter((box) => found.some((face) => overlap(face.box, box) > SAME_FACE));
    const boxes = this.boxes.filter((box) => !unusedBoxes.includes(box));
    if (boxes.length) await add("boxed", { box: boxes.map(String) });
    signal.throwIfAborted();
    const times = new Map();
    for (const [stage, time] of parts.flatMap((part) => part.times)) times.set(stage, time + (times.get(stage) ?? 0));
    this.results = {
      model,
      answer: parts.length ? { ...parts[0].json, faces: parts.flatMap(({ json }) => json.faces) } : null,
      times: [...times],
      commands: parts.map(({ url }) => this.#command(url)),
      unusedBoxes,
    };
  }

  /** Sets `crop`. Only one face is cropped, so that a crowd's crops can be as large as anyone's. */
  async cropFace(face, options, threshold, signal) {
    const { faces } = this.results.answer;
    const detected = faces.filter((one) => "detection_score" in one);
    let place = { box: String(face.box) };
    if (detected.includes(face)) {
      place = detected.length === 1 ? { threshold } : { five_points: JSON.stringify(face.five_points) };
    }
    const url = address("align/crop", { ...options, ...place });
    const name = `${this.stem}.face${faces.indexOf(face) + 1}.png`;
    const { blob } = await this.#send("crop", url, () => request(url, signal, this.file, "image/png"));
    signal.throwIfAborted();
    this.crop = { url: URL.createObjectURL(blob), name, command: this.#command(url, name) };
  }

  dropCrop() {
    URL.revokeObjectURL(this.crop?.url);
    this.crop = null;
  }

  close() {
    this.dropCrop();
    URL.revokeObjectURL(this.url);
  }

  async #send(kind, url, send) {
    if (this.#latest.get(kind)?.href !== url.href) this.#latest.set(kind, { href: url.href, answer: await send() });
    return this.#latest.get(kind).answer;
  }

  #command(url, pngName) {
    return curlCommand(url, this.isSample ? null : this.file.name, pngName);
  }
}
