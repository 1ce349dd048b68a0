// Checks and converts the tensors that users give.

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

const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
const quoted = (ports) => ports.map((port) => `'${port.name}'`).join(", ") || "none";
const randomSeed = () => BigInt(Math.floor(Math.random() * 2 ** 32)) << 32n;

const MAX_RANK = 16;

/** Takes the right typed array as it is, and converts a plain array if that loses nothing. */
function typedArray(data, type, what) {
  const Type = ARRAYS[type],
    name = data?.[Symbol.toStringTag];
  const isPlain = Array.isArray(data) && !type.endsWith("float16");
  if (!isPlain && name !== Type.name && !(type === "uint8" && name === "Uint8ClampedArray")) {
    throw new TypeError(`${what} must be a ${Type.name}, since it is ${type}`);
  }
  if (type === "bool") return Type.from(data, (x) => (x ? 1 : 0));
  if (!isPlain) return data;
  const isNumber = (x) =>
    type.startsWith("float") ? typeof x === "number" : Number.isInteger(x) || typeof x === "bigint";
  const array = data.every(isNumber) && Type.from(data, type.endsWith("int64") ? BigInt : Number);
  if (!array || (!type.startsWith("float") && array.some((x, i) => x != data[i]))) {
    throw new TypeError(`${what} has an element that ${type} cannot hold`);
  }
  return array;
}

function checkedTensor(given, port) {
  const what = `input '${port.name}'`,
    shape = given?.shape && Array.from(given.shape, Number);
  if (!shape || shape.length > MAX_RANK || !shape.every((x) => Number.isSafeInteger(x) && x >= 0)) {
    throw new TypeError(`${what} must be { data, shape }, with a list of sizes as its shape`);
  }
  const data = typedArray(given.data, port.type, `the data of ${what}`);
  if (data.length !== product(shape)) {
    throw new RangeError(
      `${what} has ${data.length} elements, and the shape [${shape.join(", ")}]`,
    );
  }
  return { data, shape };
}

function expectNames(given, ports, kind) {
  for (const name of Object.keys(given)) {
    if (ports.some((port) => port.name === name)) continue;
    throw new Error(`the model has no ${kind} named '${name}'; it has ${quoted(ports)}`);
  }
}
