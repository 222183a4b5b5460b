// Plain words for the service's codes and messages, which are written for programmers.

export const PROBLEMS = {
  too_small: "The face is too small. Come closer.",
  cut_off: "Part of the face is outside the picture.",
  blurred: "The face is blurred.",
  noisy: "The picture is grainy, or too compressed.",
  too_dark: "The face is too dark.",
  too_bright: "The face is too bright.",
  uneven_light: "One side of the face is in shadow.",
  turned: "The head is turned or tilted.",
  looking_away: "The eyes look away from the camera.",
  eyes_shut: "An eye is shut.",
  eyes_covered: "An eye is covered.",
  mouth_open: "The mouth is open.",
  mouth_covered: "The mouth is covered.",
};

export const CAMERA_ERRORS = {
  NotAllowedError: "The webcam is not allowed. Allow it in the browser's settings for this site, or open a photo.",
  NotFoundError: "There is no webcam. Plug one in, or open a photo.",
  NotReadableError: "The webcam does not start. Close other programs that use it, or open a photo.",
};

/** Writes a number with commas in larger units, such as "104,857,600" in units of 2 ** 20 as "100". */
const inUnits = (digits, unit) => +(digits.replaceAll(",", "") / unit).toPrecision(3);
// An operator's limit of 100 MiB is a power of two, and one of 100 MB is not. Both read "100 MB".
const megabytes = (digits) => inUnits(digits, digits.endsWith("000") ? 1e6 : 2 ** 20);

const LIMITS = [
  [/\(max_body_bytes\) is ([\d,]+)/, (limit) => `The photo is too large: the limit is ${megabytes(limit)} MB.`],
  [
    /= ([\d,]+) pixels; the limit \(max_pixels\) is ([\d,]+)/,
    (pixels, limit) => `The photo has ${inUnits(pixels, 1e6)} megapixels, and the limit is ${inUnits(limit, 1e6)}.`,
  ],
  [/\(max_work_\w+\)/, () => "The photo is too much work for this service. Try a smaller copy of it."],
  [/\(max_scans\)|too many (segments|chunks)/, () => "The photo is saved in too many pieces. Save it again."],
  [/\(max_boxes\) is ([\d,]+)/, (limit) => `There are too many boxes: the limit is ${limit}.`],
];

/** Returns the sentence for an HTTP status and, unless a gateway answered, the problem's detail. */
export function plainError(status, detail = "") {
  if (status === 408) return "The photo took too long to send.";
  if (status === 429 || status === 503) return "The service is busy.";
  if (status >= 500) return `The service has a fault (status ${status}).`;
  for (const [pattern, words] of LIMITS) {
    const found = pattern.exec(detail);
    if (found) return words(...found.slice(1));
  }
  if (!detail) return status === 413 ? "The photo is too large." : `The service answered with status ${status}.`;
  const text = detail
    .replace(/^the body looks like JSON.*/, "the file is not a photo")
    .replace(/^the data /, "the file ")
    .replace(/^box \d+ is/, "a box is")
    .replace(/^box \d+/, "the box")
    .replace(" (0 bytes)", "")
    .replace(/\bthe (body|image)\b/g, "the photo");
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}
