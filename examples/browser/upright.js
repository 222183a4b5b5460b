// Browsers turn a JPEG upright by its EXIF orientation, but Chromium does not turn a WebP.

// For each orientation from 1 to 8, the matrix that takes the stored picture to the upright one.
const MATRICES = [
  [1, 0, 0, 1], [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1],
  [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0],
];

/** Decodes an image file to something that a canvas can draw, the right way up. */
export async function upright(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const matrix = MATRICES[takeWebpOrientation(bytes) - 1] ?? MATRICES[0];
  const bitmap = await createImageBitmap(new Blob([bytes], { type: file.type }));
  const sides = [bitmap.width, bitmap.height];
  const canvas = new OffscreenCanvas(...(matrix[0] ? sides : sides.reverse()));
  const context = canvas.getContext("2d");
  context.setTransform(...matrix, canvas.width / 2, canvas.height / 2);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
  return canvas;
}

/** Returns a WebP's orientation, and sets it to 1 in `bytes`, so that no browser turns it twice. */
function takeWebpOrientation(bytes) {
  const view = new DataView(bytes.buffer);
  const text = (at) => String.fromCharCode(...bytes.subarray(at, at + 4));
  if (text(0) !== "RIFF" || text(8) !== "WEBP") return 1;
  try {
    let chunk = 12;
    while (text(chunk) !== "EXIF") chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2);
    const tiff = chunk + 8 + (text(chunk + 8) === "Exif" ? 6 : 0);
    const isLittle = text(tiff).startsWith("II");
    const tags = tiff + view.getUint32(tiff + 4, isLittle);
    for (let index = 0; index < view.getUint16(tags, isLittle); index++) {
      const tag = tags + 2 + 12 * index;
      if (view.getUint16(tag, isLittle) !== 0x0112) continue;
      const orientation = view.getUint16(tag + 8, isLittle);
      view.setUint16(tag + 8, 1, isLittle);
      return orientation;
    }
  } catch {
    // The file ended without a whole EXIF chunk.
  }
  return 1;
}
