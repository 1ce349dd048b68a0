// Times a model in turns with the engine's peak, in Node or a browser. The other files lie beside
// this one, where shipping.py puts them.

const ARRAYS = { float32: Float32Array, int64: BigInt64Array };
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function seconds(work) {
  const start = performance.now();
  work();
  return (performance.now() - start) / 1e3;
}

export async function race(variant, rounds) {
  const model = await (await import("./model.mjs")).load(undefined, { variant });
  const { feed, peaks } = await import("./data.mjs");
  const { work } = (await WebAssembly.instantiate(Uint8Array.from(peaks[variant]))).instance
    .exports;
  const inputs = Object.fromEntries(
    model.inputs.map(({ name, type }) => {
      const data = ARRAYS[type].from(feed[name].data, type === "int64" ? BigInt : Number);
      return [name, { data, shape: feed[name].shape }];
    }),
  );
  // The engine optimizes a function in the background, once it has run for a while.
  for (let i = 0; i < 4; ++i) {
    model.run(inputs);
    work();
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
  const operations = work(),
    times = [],
    rates = [];
  for (let i = 0; i < rounds; ++i) {
    times.push(seconds(() => model.run(inputs)));
    rates.push(operations / seconds(work));
  }
  const output = Object.values(model.run(inputs))[0].data;
  return { seconds: median(times), peak: median(rates), output: [...output] };
}
