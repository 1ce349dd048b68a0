const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  bool: Uint8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
const TYPE_CODES = {
  float32: 1, uint8: 2, int8: 3, uint16: 4, int16: 5, int32: 6, int64: 7, bool: 9,
  float16: 10, float64: 11, uint32: 12, uint64: 13, bfloat16: 16,
};
// A minitvm_tensor has a pointer, a type and a rank of 4 bytes each, and then its int64 extents.
const TENSOR_BYTES = 144, SHAPE_OFFSET = 16, MAX_RANK = 16;
const CUT_OFF = "the model's file is cut off";
const IS_NODE = Boolean(globalThis.process?.versions?.node);
const STATE_IS_DAMAGED = "the state is partly updated, so it must be reset";
// This module has one function, which applies f32x4.relaxed_madd to its argument.
const RELAXED_PROBE = Uint8Array.of(
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0,
  10, 13, 1, 11, 0, 32, 0, 32, 0, 32, 0, 253, 133, 2, 11,
);

const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
const quoted = (ports) => ports.map((port) => `'${port.name}'`).join(", ") || "none";
const randomSeed = () => BigInt(Math.floor(Math.random() * 2 ** 32)) << 32n;

// ---- Loading

/** Loads the model from a URL, a path in Node, or bytes. By default it is beside this file. */
export async function load(source, { weights, variant } = {}) {
  source ??= new URL(encodeURIComponent(MODULE_FILE), import.meta.url);
  const [baseline, sections] = splitFile(await read(source));
  const description = JSON.parse(new TextDecoder().decode(sections.get("interface")));
  if (description.version !== 1) {
    throw new Error(`the model has version ${description.version}, and this loader reads version 1`);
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

const isPath = (source) => IS_NODE && typeof source === "string" && !/^(https?|file|data|blob):/.test(source);

function beside(source, name) {
  if (isPath(source)) return source.replace(/[^/\\]*$/, () => name);
  const place = source instanceof URL || typeof source === "string" ? source : source.url;
  const base = place ? new URL(place, globalThis.document?.baseURI ?? globalThis.location) : import.meta.url;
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
  let at = 8, moduleEnd = file.length;
  const number = () => {
    let value = 0;
    for (let scale = 1; at < file.length; scale *= 128) {
      value += (file[at] & 127) * scale;
      if (file[at++] < 128) break;
    }
    return value;
  };
  while (text(0, 4) === "\0asm" && at < file.length) {
    const start = at, isCustom = file[at++] === 0, end = number() + at;
    if (end > file.length) throw new Error(CUT_OFF);
    const length = isCustom ? number() : 0, name = text(at, length);
    if (name.startsWith("minitvm.")) {
      moduleEnd = Math.min(moduleEnd, start);
      sections.set(name.slice("minitvm.".length), file.subarray(at + length, end));
    }
    at = end;
  }
  if (!sections.has("interface")) throw new Error("the file is not a model compiled by MiniTVM");
  return [file.subarray(0, moduleEnd), sections];
}

// ---- The module's memory and functions

class Library {
  static async instantiate(code) {
    const library = new Library(), escape = new Error("the run has failed");
    const minitvm = {
      attempt(body, data) {
        try {
          library.exports.__indirect_function_table.get(body)(data);
          return 1;
        } catch (error) {
          // Engines report in these two ways that their own stack has overflowed.
          const isTooDeep = error instanceof RangeError || error.name === "InternalError";
          if (error === escape || isTooDeep) return 0;
          throw error;
        }
      },
      escape() {
        throw escape;
      },
      milliseconds: () => performance.now(),
    };
    library.exports = (await WebAssembly.instantiate(code, { minitvm })).instance.exports;
    library.context = library.exports.mt_exported_create(1, 0, 0);
    library.exports.mt_exported_seed?.(library.context, randomSeed());
    return library;
  }

  /** Growing the memory replaces this buffer, so no view of it is kept. Pointers are unsigned. */
  view(Type, pointer, length) {
    return new Type(this.exports.memory.buffer, pointer >>> 0, length);
  }

  allocate(bytes) {
    const pointer = bytes < 2 ** 31 ? this.exports.mt_for_caller(BigInt(bytes)) : 0;
    if (!pointer) throw new Error(`out of memory: cannot allocate ${bytes} bytes`);
    return pointer;
  }

  copyIn(array) {
    const pointer = this.allocate(array.byteLength);
    this.view(Uint8Array, pointer, array.byteLength).set(bytesOf(array));
    return pointer;
  }

  free(pointer) {
    this.exports.mt_exported_free(pointer);
  }

  /** Gives `work` a function that marks a pointer to be freed when it ends. */
  withTemporaries(work) {
    const pointers = [];
    try {
      return work((pointer) => (pointers.push(pointer), pointer));
    } finally {
      pointers.forEach((pointer) => this.free(pointer));
    }
  }

  /** Calls one of the header's functions on the context, and throws any error that it leaves. */
  call(name, ...values) {
    const result = this.exports[`mt_exported_${name}`](this.context, ...values);
    const message = this.view(Uint8Array, this.exports.mt_exported_error(this.context));
    if (message[0]) throw new Error(new TextDecoder().decode(message.subarray(0, message.indexOf(0))));
    return result;
  }

  useWeights(file) {
    this.call("use_weights", this.copyIn(file), file.byteLength);
  }

  /** Makes an array of minitvm_tensor. A tensor is { type, shape, pointer }, or null. */
  describe(tensors) {
    const table = new DataView(new ArrayBuffer(tensors.length * TENSOR_BYTES));
    tensors.forEach((tensor, i) => {
      if (!tensor) return;
      const at = i * TENSOR_BYTES, { type, shape, pointer } = tensor;
      [pointer, TYPE_CODES[type], shape.length].forEach((x, k) => table.setInt32(at + 4 * k, x, true));
      shape.forEach((x, k) => table.setBigInt64(at + SHAPE_OFFSET + 8 * k, BigInt(x), true));
    });
    return this.copyIn(table);
  }

  described(table, index, type) {
    const at = table + index * TENSOR_BYTES, [pointer, , rank] = this.view(Int32Array, at, 3);
    return { type, shape: Array.from(this.view(BigInt64Array, at + SHAPE_OFFSET, rank), Number), pointer };
  }

  elements({ type, shape, pointer }) {
    return this.view(ARRAYS[type], pointer, product(shape));
  }

  zeros(type, shape) {
    const tensor = { type, shape, pointer: this.allocate(product(shape) * ARRAYS[type].BYTES_PER_ELEMENT) };
    bytesOf(this.elements(tensor)).fill(0);
    return tensor;
  }

  /** Makes a tensor with another extent along the axis, and the first `kept` elements along it. */
  resized(tensor, axis, extent, kept) {
    const made = this.zeros(tensor.type, tensor.shape.map((old, i) => (i === axis ? extent : old)));
    const from = this.elements(tensor), to = this.elements(made);
    const row = product(tensor.shape.slice(axis + 1));
    for (let i = 0; i < product(tensor.shape.slice(0, axis)); ++i) {
      const start = i * tensor.shape[axis] * row;
      to.set(from.subarray(start, start + kept * row), i * extent * row);
    }
    return made;
  }
}

// ---- What users give

/** Takes the right typed array as it is, and converts a plain array if that loses nothing. */
function typedArray(data, type, what) {
  const Type = ARRAYS[type], name = data?.[Symbol.toStringTag];
  const isPlain = Array.isArray(data) && !type.endsWith("float16");
  if (!isPlain && name !== Type.name && !(type === "uint8" && name === "Uint8ClampedArray")) {
    throw new TypeError(`${what} must be a ${Type.name}, since it is ${type}`);
  }
  if (type === "bool") return Type.from(data, (x) => (x ? 1 : 0));
  if (!isPlain) return data;
  const isNumber = (x) => (type.startsWith("float") ? typeof x === "number" : Number.isInteger(x) || typeof x === "bigint");
  const array = data.every(isNumber) && Type.from(data, type.endsWith("int64") ? BigInt : Number);
  if (!array || (!type.startsWith("float") && array.some((x, i) => x != data[i]))) {
    throw new TypeError(`${what} has an element that ${type} cannot hold`);
  }
  return array;
}

function checkedTensor(given, port) {
  const what = `input '${port.name}'`, shape = given?.shape && Array.from(given.shape, Number);
  if (!shape || shape.length > MAX_RANK || !shape.every((x) => Number.isSafeInteger(x) && x >= 0)) {
    throw new TypeError(`${what} must be { data, shape }, with a list of sizes as its shape`);
  }
  const data = typedArray(given.data, port.type, `the data of ${what}`);
  if (data.length !== product(shape)) {
    throw new RangeError(`${what} has ${data.length} elements, and the shape [${shape.join(", ")}]`);
  }
  return { data, shape };
}

function expectNames(given, ports, kind) {
  for (const name of Object.keys(given)) {
    if (ports.some((port) => port.name === name)) continue;
    throw new Error(`the model has no ${kind} named '${name}'; it has ${quoted(ports)}`);
  }
}

// ---- Models

class Model {
  #library;
  #description;
  #statePorts;
  /** The state that has been made so far, by the positions of its inputs. */
  #held = new Map();
  #isDamaged = false;

  constructor(library, description, variant) {
    const { inputs, outputs, state, resized } = description;
    const plays = (role, i) => resized.some((each) => each[role] === i);
    const isHeld = (i) => state.includes(i) || plays("input", i);
    this.#library = library;
    this.#description = description;
    this.#statePorts = inputs.filter((_, i) => isHeld(i) && !plays("length", i));
    this.inputs = inputs.filter((_, i) => !isHeld(i));
    this.outputs = outputs.filter((_, i) => !plays("output", i));
    this.variant = variant;
    this.reset();
  }

  get memoryBytes() {
    return this.#library.exports.memory.buffer.byteLength;
  }

  seed(value) {
    this.#library.exports.mt_exported_seed?.(this.#library.context, BigInt(value));
  }

  run(given = {}) {
    this.#expectSoundState();
    expectNames(given, this.inputs, "input");
    const library = this.#library, { inputs, outputs, resized } = this.#description;
    const feeds = new Map(this.inputs.map((port) => {
      if (Object.hasOwn(given, port.name)) return [port, checkedTensor(given[port.name], port)];
      throw new Error(`input '${port.name}' is missing; the model takes ${quoted(this.inputs)}`);
    }));
    // New state is kept only once the run has succeeded, since its inputs may have decided the sizes.
    const next = new Map(this.#held);
    try {
      return library.withTemporaries((temporary) => {
        const all = inputs.map((port, i) => {
          const feed = feeds.get(port);
          if (feed) return { type: port.type, shape: feed.shape, pointer: temporary(library.copyIn(feed.data)) };
          if (!next.has(i)) next.set(i, library.zeros(port.type, this.#firstShape(i, feeds)));
          return next.get(i);
        });
        for (const each of resized.filter(({ length }) => length >= 0)) {
          const { input, axis } = each, filled = Number(library.elements(all[each.length])[0]);
          const needed = filled + (all[each.growthInput]?.shape[each.growthAxis] ?? each.growth);
          // Doubling copies each position about once in all.
          if (needed <= all[input].shape[axis]) continue;
          all[input] = library.resized(all[input], axis, 2 * needed, filled);
          this.#replace(next, input, all[input]);
        }
        const table = temporary(library.describe(outputs.map(() => null)));
        library.call("run", temporary(library.describe(all)), table);
        const made = outputs.map((port, i) => library.described(table, i, port.type));
        made.forEach((tensor, i) => {
          const replaced = resized.find(({ output }) => output === i);
          replaced ? this.#replace(next, replaced.input, tensor) : temporary(tensor.pointer);
        });
        const results = this.outputs.map((port) => [port.name, this.#copyOut(made[outputs.indexOf(port)])]);
        this.#keep(next);
        return Object.fromEntries(results);
      });
    } catch (error) {
      this.#isDamaged = error.message.endsWith(STATE_IS_DAMAGED);
      for (const input of next.keys()) this.#replace(next, input, null);
      throw error;
    }
  }

  reset(given = {}) {
    expectNames(given, this.#statePorts, "state");
    const library = this.#library, { inputs, state, resized } = this.#description;
    const values = new Map();
    for (const port of this.#statePorts.filter(({ name }) => Object.hasOwn(given, name))) {
      const value = checkedTensor(given[port.name], port);
      const fits = (size, axis) => typeof size === "string" || size === value.shape[axis];
      if (value.shape.length !== port.shape.length || !port.shape.every(fits)) {
        throw new RangeError(`the state '${port.name}' must have the shape [${port.shape.join(", ")}]`);
      }
      values.set(inputs.indexOf(port), value);
    }
    for (const { input, axis, length } of resized.filter((each) => each.length >= 0)) {
      const filled = BigInt(values.get(input)?.shape[axis] ?? 0);
      if ((values.get(length)?.data[0] ?? filled) !== filled) {
        throw new RangeError(`the state '${inputs[input].name}' must be as long as those that grow with it`);
      }
      values.set(length, { data: BigInt64Array.of(filled), shape: [] });
    }
    // The library knows the first values of state that has a fixed shape, such as trained weights.
    const next = new Map();
    if (state.length > 0 && state.every((i) => inputs[i].shape.every(Number.isInteger))) {
      for (const i of state) next.set(i, library.zeros(inputs[i].type, inputs[i].shape));
      library.withTemporaries((temporary) => {
        library.call("initialize", temporary(library.describe(inputs.map((_, i) => next.get(i)))));
      });
    }
    for (const [i, { data, shape }] of values) {
      this.#replace(next, i, { type: inputs[i].type, shape, pointer: library.copyIn(data) });
    }
    this.#keep(next);
    this.#isDamaged = false;
  }

  state() {
    this.#expectSoundState();
    const library = this.#library, { inputs, resized } = this.#description;
    const made = [...this.#held].filter(([i]) => this.#statePorts.includes(inputs[i]));
    return library.withTemporaries((temporary) => Object.fromEntries(made.map(([i, tensor]) => {
      const growing = resized.find(({ input, length }) => input === i && length >= 0);
      if (growing) {
        const filled = Number(library.elements(this.#held.get(growing.length))[0]);
        tensor = library.resized(tensor, growing.axis, filled, filled);
        temporary(tensor.pointer);
      }
      return [inputs[i].name, this.#copyOut(tensor)];
    })));
  }

  #expectSoundState() {
    if (this.#isDamaged) throw new Error(`an earlier run failed, and ${STATE_IS_DAMAGED}`);
  }

  #copyOut(tensor) {
    return { data: this.#library.elements(tensor).slice(), shape: [...tensor.shape] };
  }

  /** Changes an entry of the next state, and frees the old one unless the present state has it. */
  #replace(next, input, tensor) {
    const old = next.get(input);
    if (old && old !== this.#held.get(input)) this.#library.free(old.pointer);
    next.set(input, tensor);
  }

  #keep(next) {
    for (const [input, old] of this.#held) if (next.get(input) !== old) this.#library.free(old.pointer);
    this.#held = next;
  }

  /** State starts empty along an axis that grows, and takes its other sizes from the inputs. */
  #firstShape(input, feeds) {
    const { inputs, outputs, resized } = this.#description;
    const resizing = resized.find((each) => each.input === input);
    const known = (size) => {
      if (typeof size === "number") return size;
      for (const [port, { shape }] of feeds) if (port.shape.includes(size)) return shape[port.shape.indexOf(size)];
    };
    return inputs[input].shape.map((size, axis) => {
      const extent = resizing?.axis === axis ? 0 : known(size) ?? known(outputs[resizing?.output]?.shape[axis]);
      if (extent !== undefined) return extent;
      throw new Error(`no input gives the size '${size}' of the state '${inputs[input].name}'; give that state to reset`);
    });
  }
}

class LanguageModel {
  #library;
  #epoch = 0;

  constructor(library, { decoder }, variant) {
    this.#library = library;
    this.vocabularySize = decoder.vocabulary;
    this.maxLength = decoder.maxLength;
    this.variant = variant;
  }

  get length() {
    return Number(this.#library.exports.mt_exported_length(this.#library.context));
  }

  feed(tokens) {
    const library = this.#library, ids = typedArray([...tokens], "int64", "the list of tokens");
    return library.withTemporaries((temporary) => {
      const logits = library.zeros("float32", [this.vocabularySize]);
      library.call("feed", temporary(library.copyIn(ids)), BigInt(ids.length), temporary(logits.pointer), 1n);
      return library.elements(logits).slice();
    });
  }

  rewind(length) {
    this.#library.call("rewind", BigInt(length));
    ++this.#epoch;
  }

  reset() {
    this.rewind(0);
  }

  *generate(prompt, { maxNewTokens = 64, temperature = 0, topK = 0, topP = 0, seed = randomSeed(), stop = [] } = {}) {
    const library = this.#library, stops = typedArray([...stop], "int64", "the list of stops");
    if (this.length + prompt.length + maxNewTokens > this.maxLength) {
      throw new RangeError(`too many tokens: they would pass the max_length of ${this.maxLength}`);
    }
    if (prompt.length > 0) this.feed(prompt);
    // These are the four words of a minitvm_sampler, and a fifth for the token.
    const words = BigInt64Array.of(0n, BigInt(topK), 0n, BigInt(seed), 0n), epoch = ++this.#epoch;
    Object.assign(new Float64Array(words.buffer), { 0: temperature, 2: topP });
    for (let i = 0; i < maxNewTokens; ++i) {
      if (epoch !== this.#epoch) throw new Error("the sequence has been rewound, or another generation has begun");
      const count = library.withTemporaries((temporary) => {
        const sampler = temporary(library.copyIn(words));
        const made = library.call("generate", sampler, temporary(library.copyIn(stops)), BigInt(stops.length), sampler + 32, 1n);
        words.set(library.view(BigInt64Array, sampler, words.length));
        return made;
      });
      if (count === 0n) return;
      yield Number(words[4]);
    }
  }
}
