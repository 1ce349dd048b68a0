// Feeds a language model, and draws its tokens.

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
    const library = this.#library,
      ids = typedArray([...tokens], "int64", "the list of tokens");
    return library.withTemporaries((temporary) => {
      const logits = library.zeros("float32", [this.vocabularySize]);
      library.call(
        "feed",
        temporary(library.copyIn(ids)),
        BigInt(ids.length),
        temporary(logits.pointer),
        1n,
      );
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

  *generate(
    prompt,
    { maxNewTokens = 64, temperature = 0, topK = 0, topP = 0, seed = randomSeed(), stop = [] } = {},
  ) {
    const library = this.#library,
      stops = typedArray([...stop], "int64", "the list of stops");
    if (this.length + prompt.length + maxNewTokens > this.maxLength) {
      throw new RangeError(`too many tokens: they would pass the max_length of ${this.maxLength}`);
    }
    if (prompt.length > 0) this.feed(prompt);
    // These are the four words of a minitvm_sampler, and a fifth for the token.
    const words = BigInt64Array.of(0n, BigInt(topK), 0n, BigInt(seed), 0n),
      epoch = ++this.#epoch;
    Object.assign(new Float64Array(words.buffer), { 0: temperature, 2: topP });
    for (let i = 0; i < maxNewTokens; ++i) {
      if (epoch !== this.#epoch)
        throw new Error("the sequence has been rewound, or another generation has begun");
      const count = library.withTemporaries((temporary) => {
        const sampler = temporary(library.copyIn(words));
        const made = library.call(
          "generate",
          sampler,
          temporary(library.copyIn(stops)),
          BigInt(stops.length),
          sampler + 32,
          1n,
        );
        words.set(library.view(BigInt64Array, sampler, words.length));
        return made;
      });
      if (count === 0n) return;
      yield Number(words[4]);
    }
  }
}
