// Runs the model.wasm in the working folder as runner.c runs a library: the inputs' bytes come from
// stdin, and the outputs' go to the file `outputs`. The arguments are a variant and the shapes.

import { readFileSync, writeFileSync } from "node:fs";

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

const [variant, shapes] = [process.argv[2], JSON.parse(process.argv[3])];
const { load } = await import(`${process.cwd()}/model.mjs`);
const model = await load(undefined, { variant });
const bytes = readFileSync(0);
let start = 0;
const inputs = model.inputs.map(({ name, type }) => {
  const length = shapes[name].reduce((a, b) => a * b, ARRAYS[type].BYTES_PER_ELEMENT);
  const { buffer } = Uint8Array.from(bytes.subarray(start, (start += length)));
  return [name, { data: new ARRAYS[type](buffer), shape: shapes[name] }];
});
const outputs = model.run(Object.fromEntries(inputs));
writeFileSync(
  "outputs",
  Buffer.concat(model.outputs.map(({ name }) => Buffer.from(outputs[name].data.buffer))),
);
