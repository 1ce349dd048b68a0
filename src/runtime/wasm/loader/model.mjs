// Runs a model, and keeps its state from one run to the next.

const STATE_IS_DAMAGED = "the state is partly updated, so it must be reset";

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
    const library = this.#library,
      { inputs, outputs, resized } = this.#description;
    const feeds = new Map(
      this.inputs.map((port) => {
        if (Object.hasOwn(given, port.name)) return [port, checkedTensor(given[port.name], port)];
        throw new Error(`input '${port.name}' is missing; the model takes ${quoted(this.inputs)}`);
      }),
    );
    // New state is kept only once the run has succeeded, since its inputs may have decided the sizes.
    const next = new Map(this.#held);
    try {
      return library.withTemporaries((temporary) => {
        const all = inputs.map((port, i) => {
          const feed = feeds.get(port);
          if (feed)
            return {
              type: port.type,
              shape: feed.shape,
              pointer: temporary(library.copyIn(feed.data)),
            };
          if (!next.has(i)) next.set(i, library.zeros(port.type, this.#firstShape(i, feeds)));
          return next.get(i);
        });
        for (const each of resized.filter(({ length }) => length >= 0)) {
          const { input, axis } = each,
            filled = Number(library.elements(all[each.length])[0]);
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
        const results = this.outputs.map((port) => [
          port.name,
          this.#copyOut(made[outputs.indexOf(port)]),
        ]);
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
    const library = this.#library,
      { inputs, state, resized } = this.#description;
    const values = new Map();
    for (const port of this.#statePorts.filter(({ name }) => Object.hasOwn(given, name))) {
      const value = checkedTensor(given[port.name], port);
      const fits = (size, axis) => typeof size === "string" || size === value.shape[axis];
      if (value.shape.length !== port.shape.length || !port.shape.every(fits)) {
        throw new RangeError(
          `the state '${port.name}' must have the shape [${port.shape.join(", ")}]`,
        );
      }
      values.set(inputs.indexOf(port), value);
    }
    for (const { input, axis, length } of resized.filter((each) => each.length >= 0)) {
      const filled = BigInt(values.get(input)?.shape[axis] ?? 0);
      if ((values.get(length)?.data[0] ?? filled) !== filled) {
        throw new RangeError(
          `the state '${inputs[input].name}' must be as long as those that grow with it`,
        );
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
    const library = this.#library,
      { inputs, resized } = this.#description;
    const made = [...this.#held].filter(([i]) => this.#statePorts.includes(inputs[i]));
    return library.withTemporaries((temporary) =>
      Object.fromEntries(
        made.map(([i, tensor]) => {
          const growing = resized.find(({ input, length }) => input === i && length >= 0);
          if (growing) {
            const filled = Number(library.elements(this.#held.get(growing.length))[0]);
            tensor = library.resized(tensor, growing.axis, filled, filled);
            temporary(tensor.pointer);
          }
          return [inputs[i].name, this.#copyOut(tensor)];
        }),
      ),
    );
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
    for (const [input, old] of this.#held)
      if (next.get(input) !== old) this.#library.free(old.pointer);
    this.#held = next;
  }

  /** State starts empty along an axis that grows, and takes its other sizes from the inputs. */
  #firstShape(input, feeds) {
    const { inputs, outputs, resized } = this.#description;
    const resizing = resized.find((each) => each.input === input);
    const known = (size) => {
      if (typeof size === "number") return size;
      for (const [port, { shape }] of feeds)
        if (port.shape.includes(size)) return shape[port.shape.indexOf(size)];
    };
    return inputs[input].shape.map((size, axis) => {
      const extent =
        resizing?.axis === axis
          ? 0
          : (known(size) ?? known(outputs[resizing?.output]?.shape[axis]));
      if (extent !== undefined) return extent;
      throw new Error(
        `no input gives the size '${size}' of the state '${inputs[input].name}'; give that state to reset`,
      );
    });
  }
}
