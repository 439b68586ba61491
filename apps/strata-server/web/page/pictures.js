// Reads a picture that goes with a message, as a data: URL.

import { bytes } from "./format.js";

const largestPicture = 64 * 1024 * 1024;
/** A larger file is scaled down, because every turn sends all of a conversation's pictures again. */
const largestUnchanged = 4 * 1024 * 1024;
const longestSide = 4096;
const serverFormats = /^image\/(png|jpeg|webp|gif|bmp)$/;

/** An SVG file is text. */
export const isPicture = (/** @type {File} */ file) => file.type.startsWith("image/") && !file.type.includes("svg");

/** @type {(file: File) => Promise<string>} */
const dataUrlOf = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(String(reader.result));
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

/** @param {ImageBitmap} picture */
function asSmallerJpeg(picture) {
  const scale = Math.min(1, longestSide / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  Object.assign(pen, { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(picture, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.92);
}

/**
 * @param {File} file
 * @param {(cause: string) => Error} refusal
 */
export async function readPicture(file, refusal) {
  if (file.size > largestPicture) throw refusal(`is over the limit of ${bytes(largestPicture)}; scale it down`);
  const picture = await createImageBitmap(file).catch(() => {
    throw refusal("is damaged, or in a format that this browser cannot show; save it as PNG or JPEG");
  });
  try {
    const goesUnchanged = file.size <= largestUnchanged && serverFormats.test(file.type);
    return goesUnchanged ? await dataUrlOf(file) : asSmallerJpeg(picture);
  } finally {
    picture.close();
  }
}

/**
 * Checks and scales a picture that is a data: URL already, as `readPicture` does a file.
 * @param {string} url
 */
export async function readPictureUrl(url) {
  const [heading, digits] = url.split(";base64,");
  const data = Uint8Array.from(atob(digits), (letter) => letter.charCodeAt(0));
  return readPicture(new File([data], "", { type: heading.slice("data:".length) }), (cause) => new Error(cause));
}
