/** The typed array of each element type. A float16 or bfloat16 is given as its bits. */
export interface Arrays {
  float32: Float32Array;
  float64: Float64Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  bool: Uint8Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
}

/** A dense, row-major array. */
export interface Tensor<Type extends keyof Arrays> {
  data: Arrays[Type];
  shape: number[];
}

export interface Input<Type extends keyof Arrays> {
  data:
    | Arrays[Type]
    | (Type extends "uint8" ? Uint8ClampedArray : never)
    | (Type extends "bool" ? readonly (boolean | number)[] : never)
    | (Type extends "float32" | "float64" ? readonly number[] : never)
    | (Type extends `${"" | "u"}int${number}` ? readonly (number | bigint)[] : never);
  shape: readonly number[];
}

/** An input or output. A size that is known only at run time is a name. */
export interface Port {
  name: string;
  type: keyof Arrays;
  shape: (number | string)[];
}

export type Variant = "relaxed-simd" | "simd";
export type Source = URL | string | Response | ArrayBuffer | ArrayBufferView;

export interface Model {
  /** These leave out any state. */
  readonly inputs: Port[];
  readonly outputs: Port[];
  readonly variant: Variant;
  /** The size of the module's memory, which never shrinks. */
  readonly memoryBytes: number;
  /** Throws Error if the run fails. The outputs are copies, which later runs do not change. */
  run(inputs: Inputs): Outputs;
  /** Starts the state again from its first values, but for those that are given. */
  reset(state?: Partial<State>): void;
  /** Gives a copy of the state. */
  state(): Partial<State>;
  /** Makes the random numbers of the runs that follow repeat exactly. */
  seed(value: number | bigint): void;
}

export interface GenerateOptions {
  maxNewTokens?: number;
  temperature?: number;
  topK?: number;
  topP?: number;
  seed?: number | bigint;
  stop?: Iterable<number>;
}

export interface LanguageModel {
  readonly vocabularySize: number;
  readonly maxLength: number;
  readonly length: number;
  readonly variant: Variant;
  /** Appends tokens, and gives the logits of the last. */
  feed(tokens: Iterable<number | bigint>): Float32Array;
  generate(prompt: readonly number[], options?: GenerateOptions): Generator<number, void>;
  rewind(length: number): void;
  reset(): void;
}

export interface LoadOptions {
  /** A file of external weights. By default it is beside the module. */
  weights?: Source;
  /** With "simd", every engine gives the same bits. By default the faster is used. */
  variant?: Variant;
}

/** Loads the model from a URL, a path in Node, or bytes. By default it is beside the loader. */
export function load(source?: Source, options?: LoadOptions): Promise<Loaded>;
