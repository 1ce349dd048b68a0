// Calls a module's functions, and manages its memory.

const TYPE_CODES = {
  float32: 1,
  uint8: 2,
  int8: 3,
  uint16: 4,
  int16: 5,
  int32: 6,
  int64: 7,
  bool: 9,
  float16: 10,
  float64: 11,
  uint32: 12,
  uint64: 13,
  bfloat16: 16,
};
// A minitvm_tensor has a pointer, a type and a rank of 4 bytes each, and then its int64 extents.
const TENSOR_BYTES = 144,
  SHAPE_OFFSET = 16;

class Library {
  static async instantiate(code) {
    const library = new Library(),
      escape = new Error("the run has failed");
    const decoder = new TextDecoder();
    let line = "";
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
      // A long line comes in several parts.
      write(text, bytes) {
        line += decoder.decode(library.view(Uint8Array, text, bytes), { stream: true });
        if (!line.endsWith("\n")) return;
        console.log("%s", line.slice(0, -1));
        line = "";
      },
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
    if (message[0])
      throw new Error(new TextDecoder().decode(message.subarray(0, message.indexOf(0))));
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
      const at = i * TENSOR_BYTES,
        { type, shape, pointer } = tensor;
      [pointer, TYPE_CODES[type], shape.length].forEach((x, k) =>
        table.setInt32(at + 4 * k, x, true),
      );
      shape.forEach((x, k) => table.setBigInt64(at + SHAPE_OFFSET + 8 * k, BigInt(x), true));
    });
    return this.copyIn(table);
  }

  described(table, index, type) {
    const at = table + index * TENSOR_BYTES,
      [pointer, , rank] = this.view(Int32Array, at, 3);
    return {
      type,
      shape: Array.from(this.view(BigInt64Array, at + SHAPE_OFFSET, rank), Number),
      pointer,
    };
  }

  elements({ type, shape, pointer }) {
    return this.view(ARRAYS[type], pointer, product(shape));
  }

  zeros(type, shape) {
    const tensor = {
      type,
      shape,
      pointer: this.allocate(product(shape) * ARRAYS[type].BYTES_PER_ELEMENT),
    };
    bytesOf(this.elements(tensor)).fill(0);
    return tensor;
  }

  /** Makes a tensor with another extent along the axis, and the first `kept` elements along it. */
  resized(tensor, axis, extent, kept) {
    const made = this.zeros(
      tensor.type,
      tensor.shape.map((old, i) => (i === axis ? extent : old)),
    );
    const from = this.elements(tensor),
      to = this.elements(made);
    const row = product(tensor.shape.slice(axis + 1));
    for (let i = 0; i < product(tensor.shape.slice(0, axis)); ++i) {
      const start = i * tensor.shape[axis] * row;
      to.set(from.subarray(start, start + kept * row), i * extent * row);
    }
    return made;
  }
}
