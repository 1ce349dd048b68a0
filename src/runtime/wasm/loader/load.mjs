// Reads a model's file, and chooses the module that this engine can run.

const CUT_OFF = "the model's file is cut off";
const IS_NODE = Boolean(globalThis.process?.versions?.node);
// This module has one function, which applies f32x4.relaxed_madd to its argument.
const RELAXED_PROBE = Uint8Array.of(
  0,
  97,
  115,
  109,
  1,
  0,
  0,
  0,
  1,
  6,
  1,
  96,
  1,
  123,
  1,
  123,
  3,
  2,
  1,
  0,
  10,
  13,
  1,
  11,
  0,
  32,
  0,
  32,
  0,
  32,
  0,
  253,
  133,
  2,
  11,
);

/** Loads the model from a URL, a path in Node, or bytes. By default it is beside this file. */
export async function load(source, { weights, variant } = {}) {
  source ??= new URL(encodeURIComponent(MODULE_FILE), import.meta.url);
  const [baseline, sections] = splitFile(await read(source));
  const description = JSON.parse(new TextDecoder().decode(sections.get("interface")));
  if (description.version !== 1) {
    throw new Error(
      `the model has version ${description.version}, and this loader reads version 1`,
    );
  }
  variant ??= WebAssembly.validate(RELAXED_PROBE) ? "relaxed-simd" : "simd";
  if (variant !== "simd" && variant !== "relaxed-simd") {
    throw new Error(`there is no variant '${variant}'; the model has relaxed-simd, simd`);
  }
  if (variant === "relaxed-simd" && !WebAssembly.validate(RELAXED_PROBE)) {
    throw new Error("this engine lacks relaxed SIMD");
  }
  if (!description.weightsFile && !sections.has("weights")) throw new Error(CUT_OFF);
  const code = variant === "simd" ? baseline : await inflated(sections.get(variant));
  const library = await Library.instantiate(code);
  weights ??= sections.get("weights") ?? beside(source, description.weightsFile);
  library.useWeights(await read(weights));
  return new (description.decoder ? LanguageModel : Model)(library, description, variant);
}

function inflated(bytes) {
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

const isPath = (source) =>
  IS_NODE && typeof source === "string" && !/^(https?|file|data|blob):/.test(source);

function beside(source, name) {
  if (isPath(source)) return source.replace(/[^/\\]*$/, () => name);
  const place = source instanceof URL || typeof source === "string" ? source : source.url;
  const base = place
    ? new URL(place, globalThis.document?.baseURI ?? globalThis.location)
    : import.meta.url;
  return new URL(encodeURIComponent(name), base);
}

async function read(source) {
  if (ArrayBuffer.isView(source)) return bytesOf(source);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (!(source instanceof URL || source instanceof Response || typeof source === "string")) {
    throw new TypeError("a file must be given as a URL, a path, a Response or bytes");
  }
  // Node cannot fetch a file.
  if (isPath(source) || (IS_NODE && String(source).startsWith("file:"))) {
    const files = "node:fs/promises";
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ files);
    return readFile(isPath(source) ? source : new URL(source));
  }
  const response = source instanceof Response ? source : await fetch(source);
  if (!response.ok) throw new Error(`cannot fetch ${response.url}: status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

/** Separates the module from the sections minitvm.NAME after it, which an engine would keep too. */
function splitFile(file) {
  const text = (start, length) => new TextDecoder().decode(file.subarray(start, start + length));
  const sections = new Map();
  let at = 8,
    moduleEnd = file.length;
  const number = () => {
    let value = 0;
    for (let scale = 1; at < file.length; scale *= 128) {
      value += (file[at] & 127) * scale;
      if (file[at++] < 128) break;
    }
    return value;
  };
  while (text(0, 4) === "\0asm" && at < file.length) {
    const start = at,
      isCustom = file[at++] === 0,
      end = number() + at;
    if (end > file.length) throw new Error(CUT_OFF);
    const length = isCustom ? number() : 0,
      name = text(at, length);
    if (name.startsWith("minitvm.")) {
      moduleEnd = Math.min(moduleEnd, start);
      sections.set(name.slice("minitvm.".length), file.subarray(at + length, end));
    }
    at = end;
  }
  if (!sections.has("interface")) throw new Error("the file is not a model compiled by MiniTVM");
  return [file.subarray(0, moduleEnd), sections];
}
