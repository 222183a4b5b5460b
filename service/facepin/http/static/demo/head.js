// A face's mesh as a shaded solid, turned so that its depth can be seen.

const canvas = document.getElementById("head");
const context = canvas.getContext("2d");
const LIGHT = [-0.35, -0.45, -0.82]; // A unit vector, from the face to a lamp above the viewer's left.

const minus = (a, b) => a.map((value, axis) => value - b[axis]);
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];

/** Draws the mesh, turned by `degrees` about the vertical. Without a mesh, it clears the canvas. */
export function drawHead(mesh, triangles, degrees) {
  context.clearRect(0, 0, canvas.width, canvas.height);
  if (!mesh) return;
  const vertices = placed(mesh, (degrees * Math.PI) / 180);
  const facets = triangles.map((corners) => facet(corners.map((at) => vertices[at])));
  const depth = ({ outline }) => outline.reduce((sum, [, , z]) => sum + z, 0);
  // Paint from the back, so that nearer facets hide those behind them.
  for (const { outline, colour } of facets.sort((a, b) => depth(b) - depth(a))) {
    context.fillStyle = context.strokeStyle = colour;
    context.beginPath();
    for (const [x, y] of outline) context.lineTo(x, y);
    context.closePath();
    context.fill();
    context.stroke(); // This covers the seams that antialiasing leaves between triangles.
  }
}

/** Turns the vertices, and fits them into the canvas. */
function placed(mesh, angle) {
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const turned = mesh.map(([x, y, z]) => [x * cos - z * sin, y, x * sin + z * cos]);
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => {
    const values = turned.map((vertex) => vertex[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const scale = 0.95 * Math.min(canvas.width / (right - left), canvas.height / (bottom - top));
  return turned.map(([x, y, z]) => [
    canvas.width / 2 + (x - (left + right) / 2) * scale,
    canvas.height / 2 + (y - (top + bottom) / 2) * scale,
    z * scale,
  ]);
}

function facet(outline) {
  const normal = cross(minus(outline[1], outline[0]), minus(outline[2], outline[0]));
  const lit = normal.reduce((sum, value, axis) => sum + value * LIGHT[axis], 0) / Math.hypot(...normal);
  return { outline, colour: `hsl(158 38% ${24 + 56 * Math.max(lit || 0, 0)}%)` };
}
