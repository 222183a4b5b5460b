// A face's mesh as a shaded solid, turned so that its depth can be seen.

const canvas = document.getElementById("head");
const context = canvas.getContext("2d");
const LIGHT = [-0.35, -0.45, -0.82]; // A unit vector, from the face to a lamp above the viewer's left.
const IRIS_CENTRES = [468, 473]; // The next four vertices after each lie on the iris's rim.

const minus = (a, b) => a.map((value, axis) => value - b[axis]);
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];

/** Draws the mesh, turned by `degrees` about the vertical. Without a mesh, it clears the canvas. */
export function drawHead(mesh, triangles, degrees) {
  context.clearRect(0, 0, canvas.width, canvas.height);
  if (!mesh) return;
  const vertices = placed(mesh, (degrees * Math.PI) / 180);
  const parts = [
    ...triangles.map((corners) => facet(corners.map((at) => vertices[at]))),
    ...IRIS_CENTRES.map((at) => ({ outline: vertices.slice(at + 1, at + 5), colour: "#17201b" })),
  ];
  const depth = ({ outline }) => outline.reduce((sum, [, , z]) => sum + z, 0) / outline.length;
  // Paint from the back, so that nearer parts hide those behind them.
  for (const { outline, colour } of parts.sort((a, b) => depth(b) - depth(a))) {
    context.fillStyle = context.strokeStyle = colour;
    context.beginPath();
    for (const [x, y] of outline) context.lineTo(x, y);
    context.closePath();
    context.fill();
    context.stroke(); // This covers the seams that antialiasing leaves between triangles.
  }
}

/** Turns the vertices about the mesh's middle, and scales them to the canvas. */
function placed(mesh, angle) {
  const middle = [0, 1, 2].map((axis) => {
    const values = mesh.map((vertex) => vertex[axis]);
    return (Math.min(...values) + Math.max(...values)) / 2;
  });
  const offsets = mesh.map((vertex) => minus(vertex, middle));
  const scale = canvas.height / 2 / Math.max(...offsets.map((offset) => Math.hypot(...offset)));
  const [sin, cos] = [Math.sin(angle) * scale, Math.cos(angle) * scale];
  return offsets.map(([x, y, z]) => [
    canvas.width / 2 + x * cos - z * sin,
    canvas.height / 2 + y * scale,
    x * sin + z * cos,
  ]);
}

function facet(outline) {
  const normal = cross(minus(outline[1], outline[0]), minus(outline[2], outline[0]));
  const lit = normal.reduce((sum, value, axis) => sum + value * LIGHT[axis], 0) / Math.hypot(...normal);
  return { outline, colour: `hsl(158 38% ${24 + 56 * Math.max(lit || 0, 0)}%)` };
}
