// The SVG overlay on the image: it draws each face's results, and lets the user drag a box.

const frame = document.getElementById("frame");
const overlay = document.getElementById("overlay");
const LOW_SCORE = 0.5;
const NOSE_TIP = 30;
const MIN_DRAG = 8; // screen pixels
const MIN_MESH = 48; // The mesh of a face that is narrower on the screen would be a blot.
const ZOOMED_SHARE = 0.6; // How much of the frame a face fills when it is zoomed in on.
export const SAME_FACE = 0.4; // Two boxes that overlap more than this are taken to hold the same face.

let width = 1;
let height = 1;
let view = { left: 0, top: 0, zoom: 1 }; // The part of the image that the frame shows.
let start = null; // the pointerdown event of the current drag

export const isDoubtful = ({ score }) => (score ?? 1) < LOW_SCORE;

/** The intersection of two boxes, over their union. */
export function overlap(a, b) {
  const area = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
  const shared = area(a.map((edge, at) => (at < 2 ? Math.max : Math.min)(edge, b[at])));
  return shared && shared / (area(a) + area(b) - shared);
}

/** The index of the box that overlaps `wanted` most, or -1 if none does. */
export function closest(boxes, wanted) {
  const overlaps = wanted ? boxes.map((box) => overlap(box, wanted)) : [];
  return overlaps.indexOf(Math.max(Number.MIN_VALUE, ...overlaps));
}

/** Sets the image's size, and shows all of it or else the part around `box`. */
export function setView(size, box) {
  [width, height] = size;
  const [x1, y1, x2, y2] = box ?? [0, 0, width, height];
  const zoom = Math.max(1, ZOOMED_SHARE * Math.min(width / (x2 - x1), height / (y2 - y1)));
  const edge = (middle, side) => Math.max(0, Math.min(side - side / zoom, middle - side / zoom / 2));
  const [left, top] = [edge((x1 + x2) / 2, width), edge((y1 + y2) / 2, height)];
  view = { left, top, zoom };
  frame.style.setProperty("--aspect", width / height);
  frame.style.setProperty("--view", `scale(${zoom}) translate(${(-100 * left) / width}%, ${(-100 * top) / height}%)`);
  // (0, 0) is the centre of the first pixel.
  overlay.setAttribute("viewBox", `${left - 0.5} ${top - 0.5} ${width / zoom} ${height / zoom}`);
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

const sineAndCosine = (degrees) => [Math.sin, Math.cos].map((ratio) => ratio((degrees * Math.PI) / 180));

/** Projects the right, up and forward axes of a head or an eye into the image, each as [dx, dy]. */
function axes({ yaw, pitch, roll = 0 }) {
  const [[sy, cy], [sp, cp], [sr, cr]] = [yaw, pitch, roll].map(sineAndCosine);
  const rolled = (x, y) => [x * cr - y * sr, -x * sr - y * cr];
  return { right: rolled(cy, 0), up: rolled(-sy * sp, cp), forwards: rolled(sy * cp, sp) };
}

/** The outlines of the mesh's triangles that face the camera. The others are behind them. */
function meshPath(mesh, triangles) {
  return triangles.map((corners) => {
    const [[ax, ay], [bx, by], [cx, cy]] = corners.map((at) => mesh[at]);
    return (bx - ax) * (cy - ay) < (by - ay) * (cx - ax) ? `M${ax},${ay} ${bx},${by} ${cx},${cy}z` : "";
  }).join("");
}

function faceShapes(face, { layers, regions, triangles }, magnification) {
  const side = face.box[2] - face.box[0];
  const onScreen = side * magnification;
  const path = (kind, d, more) => shape("path", { d, class: kind, ...more });
  const dots = (kind, points) => path(`dots ${kind}`, points.map((point) => `M${point}h0`).join(""), {
    "stroke-width": Math.max(1.5, Math.min(4.5, onScreen / 38)),
  });
  const ray = (from, [x, y], length) => `M${from}l${x * side * length},${y * side * length}`;
  const pupils = (face.pupils ?? []).filter((_, at) => face.eyes && face.eyes[at ? "right" : "left"] !== null);
  const isSure = !isDoubtful(face);
  const hasMesh = layers.mesh && face.mesh && isSure && onScreen >= MIN_MESH;
  const shapes = [rectangle(face.box)];
  if (hasMesh) {
    shapes.push(path("mesh", meshPath(face.mesh, triangles), { "stroke-width": Math.min(0.8, onScreen / 200) }));
  } else if (layers.points) {
    const end = (name) => (/_(eye|lip)$/.test(name) ? "z" : "");
    const line = ([name, points]) => `M${points.map((at) => face.landmarks[at]).join(" ")}${end(name)}`;
    shapes.push(path("outline", Object.entries(regions).map(line).join("")));
  }
  if (layers.points) {
    const unseen = face.landmarks.filter((_, at) => face.point_scores?.[at] < LOW_SCORE);
    shapes.push(dots("points", face.landmarks), dots("unseen", unseen), dots("pupils", pupils));
  }
  if (layers.gaze && face.gaze && isSure) {
    shapes.push(path("gaze", pupils.map((pupil) => ray(pupil, axes(face.gaze).forwards, 1)).join("")));
  }
  if (layers.pose && face.pose && isSure) {
    for (const [name, direction] of Object.entries(axes(face.pose))) {
      shapes.push(path(`axis ${name}`, ray(face.landmarks[NOSE_TIP], direction, 0.6)));
    }
  }
  return shapes;
}

/** `askedBoxes` are drawn dashed. `style` has the `layers` to draw, the model's `regions` and the mesh's `triangles`. */
export function drawFaces(faces, chosen, askedBoxes, style) {
  const magnification = (frame.clientWidth / width) * view.zoom;
  const draft = start ? overlay.querySelectorAll(".draft") : [];
  const groups = faces.map((face) => {
    const group = shape("g", {});
    group.classList.toggle("chosen", face === chosen);
    group.classList.toggle("doubtful", isDoubtful(face));
    group.append(...faceShapes(face, style, magnification));
    return group;
  });
  overlay.replaceChildren(...groups, ...askedBoxes.map((box) => rectangle(box, { class: "asked" })), ...draft);
}

function drawDraft(box) {
  overlay.querySelector(".draft")?.remove();
  if (box) overlay.append(rectangle(box, { class: "draft" }));
}

function pointOf(event) {
  const area = frame.getBoundingClientRect();
  const within = (share) => Math.max(0, Math.min(1, share));
  return [
    view.left + (within((event.clientX - area.left) / area.width) * width) / view.zoom - 0.5,
    view.top + (within((event.clientY - area.top) / area.height) * height) / view.zoom - 0.5,
  ];
}

/** Calls onBox(box) after a drag, onBox(box, old) after an arrow key, and onTap(x, y) after a tap.
 * On a touch screen, a drag scrolls the page instead, unless touchDraws() is true. */
export function listen({ currentBox, touchDraws, onBox, onDelete, onTap }) {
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
    const old = currentBox();
    if (old && ["Delete", "Backspace"].includes(event.key)) return onDelete(old);
    if (!arrows[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [x1, y1, x2, y2] = old ?? centralBox();
    const step = Math.ceil(Math.max(width, height) / 100);
    const [dx, dy] = arrows[event.key].map((direction) => direction * step);
    const corner = event.shiftKey ? [x1, y1] : [x1 + dx, y1 + dy];
    const box = [...corner, x2 + dx, y2 + dy].map(Math.round);
    if (box[2] > box[0] && box[3] > box[1]) onBox(box, old);
  });
}
