// A WebAssembly module that does nothing but multiply and add vectors, to find an engine's peak.
// shipping.py builds it, with and without relaxed SIMD.

// Twelve chains hide the latency of an FMA, and still fit in sixteen registers.
enum { CHAINS = 12, LANES = 4, STEPS = 2000000 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

// Returns the number of operations that it has done.
double work(void) {
  // Volatile, so that the compiler can neither fold the chains, merge them nor drop them.
  volatile Vector opaque = (Vector){0} + 0.5F;
  const Vector half = opaque;
  Vector chains[CHAINS];
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) chains[i] = opaque;
  for (int step = 0; step < STEPS; ++step) {
#pragma unroll
    for (int i = 0; i < CHAINS; ++i) {
#ifdef __wasm_relaxed_simd__
      chains[i] = __builtin_wasm_relaxed_madd_f32x4(half, half, chains[i]);
#else
      chains[i] = chains[i] * half + half;
#endif
    }
  }
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) opaque = chains[i];
  return 2.0 * LANES * CHAINS * STEPS;
}
