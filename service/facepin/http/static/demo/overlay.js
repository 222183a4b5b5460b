// The SVG overlay on the image: it draws boxes and landmarks, and lets the user drag a box.

const frame = document.getElementById("frame");
const overlay = document.getElementById("overlay");
const LOW_SCORE = 0.5;
const NOSE_TIP = 30;
const MIN_DRAG = 8; // screen pixels

let width = 1;
let height = 1;
let start = null; // the pointerdown event of the current drag

export const isDoubtful = ({ score }) => (score ?? 1) < LOW_SCORE;

export function setSize(newWidth, newHeight) {
  [width, height] = [newWidth, newHeight];
  frame.style.setProperty("--aspect", width / height);
  // (0, 0) is the centre of the first pixel.
  overlay.setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
}

export function centralBox(share = 0.5) {
  const half = (Math.min(width, height) * share) / 2;
  return [width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half].map(Math.round);
}

function shape(name, attributes) {
  const element = document.createElementNS(overlay.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

function rectangle([x1, y1, x2, y2], attributes) {
  return shape("rect", { x: x1, y: y1, width: x2 - x1, height: y2 - y1, ...attributes });
}

/** Projects the head's right, up and forward axes into the image, as [name, dx, dy]. */
function headAxes({ yaw, pitch, roll }) {
  const [[sy, cy], [sp, cp], [sr, cr]] = [yaw, pitch, roll]
    .map((degrees) => (degrees * Math.PI) / 180)
    .map((angle) => [Math.sin(angle), Math.cos(angle)]);
  const unrolled = { right: [cy, 0], up: [-sy * sp, cp], forwards: [sy * cp, sp] };
  return Object.entries(unrolled).map(([name, [x, y]]) => [name, x * cr - y * sr, -x * sr - y * cr]);
}

export function drawFaces(faces, chosen, model) {
  const zoom = frame.clientWidth / width;
  const draft = start ? overlay.querySelectorAll(".draft") : [];
  overlay.replaceChildren(...draft, ...faces.map((face) => {
    const group = shape("g", {});
    group.classList.toggle("chosen", face === chosen);
    group.classList.toggle("doubtful", isDoubtful(face));
    const lines = Object.entries(model.regions ?? {}).map(([name, points]) => {
      const end = /_(eye|lip)$/.test(name) ? "z" : "";
      return `M${points.map((point) => face.landmarks[point]).join(" ")}${end}`;
    });
    const side = face.box[2] - face.box[0];
    const dots = (kind, points) => shape("path", {
      d: points.map((point) => `M${point}h0`).join(""),
      class: `dots ${kind}`,
      "stroke-width": Math.max(1.5, Math.min(5, (side * zoom) / 35)),
    });
    const axes = face.pose && !isDoubtful(face) ? headAxes(face.pose) : [];
    group.append(
      rectangle(face.box),
      shape("path", { d: lines.join("") }),
      dots("points", face.landmarks),
      dots("unseen", face.landmarks.filter((_, at) => face.point_scores?.[at] < LOW_SCORE)),
      dots("pupils", face.eyes ? (face.pupils ?? []).filter((_, at) => face.eyes[at ? "right" : "left"] !== null) : []),
      ...axes.map(([name, x, y]) =>
        shape("path", { d: `M${face.landmarks[NOSE_TIP]}l${x * side * 0.6},${y * side * 0.6}`, class: `axis ${name}` })),
    );
    return group;
  }));
}

export function drawDraft(box) {
  overlay.querySelector(".draft")?.remove();
  if (box) overlay.append(rectangle(box, { class: "draft" }));
}

function pointOf(event) {
  const area = frame.getBoundingClientRect();
  const within = (share) => Math.max(0, Math.min(1, share));
  return [
    within((event.clientX - area.left) / area.width) * width - 0.5,
    within((event.clientY - area.top) / area.height) * height - 0.5,
  ];
}

/** Calls onBox(box) after a drag or an arrow key, and onTap(x, y) after a tap.
 * On a touch screen, a drag scrolls the page instead, unless touchDraws() is true. */
export function listen({ currentBox, touchDraws, onBox, onTap }) {
  const dragged = (event) => {
    const [[ax, ay], [bx, by]] = [pointOf(start), pointOf(event)];
    return [Math.min(ax, bx), Math.min(ay, by), Math.max(ax, bx), Math.max(ay, by)].map(Math.round);
  };
  const draws = () => start.pointerType !== "touch" || touchDraws();
  const stop = () => {
    start = null;
    drawDraft(null);
  };
  frame.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    start = event;
    frame.setPointerCapture(event.pointerId);
  });
  frame.addEventListener("pointermove", (event) => start && draws() && drawDraft(dragged(event)));
  frame.addEventListener("pointercancel", stop);
  frame.addEventListener("pointerup", (event) => {
    if (!start) return;
    const sides = [event.clientX - start.clientX, event.clientY - start.clientY].map(Math.abs);
    const box = Math.min(...sides) >= MIN_DRAG && draws() && dragged(event);
    stop();
    if (box) onBox(box);
    else onTap(...pointOf(event));
  });

  const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  frame.addEventListener("keydown", (event) => {
    if (!arrows[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [x1, y1, x2, y2] = currentBox() ?? centralBox();
    const step = Math.ceil(Math.max(width, height) / 100);
    const [dx, dy] = arrows[event.key].map((direction) => direction * step);
    const corner = event.shiftKey ? [x1, y1] : [x1 + dx, y1 + dy];
    const box = [...corner, x2 + dx, y2 + dy].map(Math.round);
    if (box[2] > box[0] && box[3] > box[1]) onBox(box);
  });
}
