// Kernels in index notation, compiled with their default schedules, against plain loops.

#include "backend/notation/notation.h"

#include <minitvm/executable.h>

#include <cmath>
#include <random>

#include "backend/lower/kernel_program.h"
#include "backend/schedule/apply.h"
#include "backend/schedule/defaults.h"
#include "compile/library/library.h"
#include "compile/pipeline/pipeline.h"
#include "support/base/machine.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/sweep.h"

namespace minitvm::kernel {
namespace {

using Tensors = std::vector<Tensor>;

lower::Lowered lowered(const Kernel& kernel, const NamedTensors& constants = {}) {
  const auto nests = schedule::apply(
      kernel, schedule::default_schedule(kernel, machine_of(Target())), machine_of(Target()));
  return lower::lower_kernel(kernel, std::get<std::vector<Nest>>(nests), constants);
}

Context compiled(const Kernel& kernel, const NamedTensors& constants = {}) {
  const auto code = build_code(lowered(kernel, constants), machine_of(Target()));
  return {Library::in_memory(code), 2};
}

Context compiled(std::string_view text, const NamedTensors& constants = {}) {
  return compiled(parse_notation(text, constants), constants);
}

Tensor matrix(int64_t rows, int64_t columns, const std::function<float(int64_t, int64_t)>& at) {
  Tensor tensor(DataType::Float32, {rows, columns});
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.values<float>()[i] = at(i / columns, i % columns);
  return tensor;
}

float a(int64_t i, int64_t j) { return std::sin((3.0F * i) + j); }
float b(int64_t i, int64_t j) { return std::cos(i + (0.7F * j)); }

float sum(int64_t count, const std::function<float(int64_t)>& term) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += term(k);
  return total;
}

template <class T = float>
Tensor vector(const std::vector<T>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

TEST(Notation, MultipliesMatricesOfAnySize) {
  Context product = compiled(
      "input A: float32[M, K]; input B: float32[K, N]\n"
      "C[i, j] += A[i, k] * B[k, j]");
  for (const Shape& size : {Shape{13, 29, 37}, {1, 1, 1}, {0, 4, 5}, {3, 0, 2}}) {
    const Tensor expected = matrix(size[0], size[2], [&](int64_t i, int64_t j) {
      return sum(size[1], [&](int64_t k) { return a(i, k) * b(k, j); });
    });
    EXPECT_TRUE(
        close({expected}, product.run({matrix(size[0], size[1], a), matrix(size[1], size[2], b)})));
  }
  EXPECT_ERROR(product.run({matrix(2, 3, a), matrix(4, 5, b)}),
               "input 'B': it has the shape [4, 5], and the kernel takes [3, 5], which is [K, N]");
}

TEST(Notation, PacksConstantsAtCompileTime) {
  const NamedTensors constants{{"W", matrix(64, 40, b)}};
  const Kernel kernel = parse_notation(R"(
    input A: float32[M, 64]  # any number of rows
    S[i < M, j < 40] += A[i, k] *
                        W[k, j] for k < 64
    output C[i, j] = max(S[i, j], 0)
  )",
                                       constants);
  EXPECT_EQ(lowered(kernel, constants).weights.program.nests.size(), 1);
  const Tensor expected = matrix(19, 40, [](int64_t i, int64_t j) {
    return std::max(sum(64, [&](int64_t k) { return a(i, k) * b(k, j); }), 0.0F);
  });
  EXPECT_TRUE(close({expected}, compiled(kernel, constants).run({matrix(19, 64, a)})));
}

TEST(Notation, LaterStagesReadOutputs) {
  Context softmax = compiled(R"(
    input X: float32[M, N]
    output top[i] max= X[i, j]
    E[i, j] = exp(X[i, j] - top[i])
    total[i] += E[i, j]
    Y[i, j] = E[i, j] / total[i] / N
  )");
  const Tensor top = matrix(5, 1, [](int64_t i, int64_t) {
    float most = -INFINITY;
    for (int64_t j = 0; j < 21; ++j) most = std::max(most, a(i, j));
    return most;
  });
  const Tensor y = matrix(5, 21, [](int64_t i, int64_t j) {
    return std::exp(a(i, j)) / sum(21, [&](int64_t k) { return std::exp(a(i, k)); }) / 21;
  });
  EXPECT_TRUE(close({top.reshaped({5}), y}, softmax.run({matrix(5, 21, a)})));
}

TEST(Notation, PadsAndStrides) {
  Context conv = compiled(R"(
    input X: float32[H, W]
    input F: float32[3, 3]
    Y[y < (H + 1) // 2, x < W] += padded(X[2*y + r - 1, x + s - 1], 0.5) * F[r, s]
  )");
  const Tensor expected = matrix(4, 19, [](int64_t y, int64_t x) {
    return sum(9, [&](int64_t k) {
      const int64_t row = (2 * y) + (k / 3) - 1;
      const int64_t column = x + (k % 3) - 1;
      const bool inside = row >= 0 && row < 7 && column >= 0 && column < 19;
      return (inside ? a(row, column) : 0.5F) * b(k / 3, k % 3);
    });
  });
  EXPECT_TRUE(close({expected}, conv.run({matrix(7, 19, a), matrix(3, 3, b)})));
}

TEST(Notation, ComputesWhatItSays) {
  const auto expect = [](const std::string& stage, const Tensor& expected) {
    const Tensors inputs{vector({1, -2, 3, 4}), vector<int32_t>({3, -1, 0, 4})};
    const std::string text = "input A: float32[N]\ninput I: int32[N]\n" + stage;
    EXPECT_TRUE(close({expected}, compiled(text).run(inputs))) << stage;
  };
  expect("C[] *= A[i]", Tensor::of<float>({}, {-24}));
  expect("m[] min= I[i]; C[i] = I[i] - m", vector<int32_t>({4, 0, 1, 5}));
  expect("C[i < N] = A[(i + 1) % N] - -A[N - 1 - i] * (1 / 2)", vector({0, 4.5, 3, 1.5}));
  expect("C[i < 2*N] = select(i < N, A[i], float32(I[i - N]))", vector({1, -2, 3, 4, 3, -1, 0, 4}));
  expect("C[i < N] = select(i == 0, -inf, A[i - 1])", vector({-INFINITY, 1, -2, 3}));
  expect("C[i < N] = select(not 1 <= i < N - 1, 0, A[i - 1] + A[i + 1])", vector({0, 4, 2, 0}));
  expect("C[i] += select(k <= i, A[k], 0) + 0*A[i] for k < N", vector({1, -1, 2, 6}));
  expect("C[i] = int8(A[i] > 0 and I[i] != 0 or i == 1)", vector<int8_t>({1, 1, 0, 1}));
  expect("C[i] = select(A[i] >= 3, div(I[i], 3), 7)", vector<int32_t>({7, 7, 0, 1}));
  expect("C[i] = padded(A[I[i]], 0)", vector({4, 0, 1, 0}));
  expect("C[i] = padded(A[I[i]], 9)", vector({4, 9, 1, 9}));
  expect("C[i < N] = float64(i * i) + sqrt(2)",
         vector<double>({M_SQRT2, 1 + M_SQRT2, 4 + M_SQRT2, 9 + M_SQRT2}));
}

TEST(Notation, ChecksSizesThatItsProofsNeed) {
  Context first = compiled("input A: float32[N]; C[] = A[0]");
  EXPECT_ERROR(first.run({vector({})}), "the extent of axis 0 is 0, and the kernel takes 1 to");
  Context window = compiled(
      "input A: float32[N]; input F: float32[K]\n"
      "C[i < N - K + 1] += A[i + k] * F[k]");
  EXPECT_TRUE(close({vector({21, 32})}, window.run({vector({1, 2, 3}), vector({1, 10})})));
  EXPECT_ERROR(window.run({vector({1}), vector({1, 2, 3})}), "the extent of i would be -1");
}

TEST(Notation, SaysWhatIsWrongAndWhere) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"C[i < 8] = A[i + 1]", "line 2, column 12: i + 1 may be out of bounds on axis 0 of A"},
      {"C[i < 8] = select(i > 0 or i < 3, A[i - 2], 0)", "column 35: i - 2 may be out of bounds"},
      {"C[i] = A[I[i]]", "an index from data"},
      {"C[i] = A[A[i]]", "must be an integer, not float32"},
      {"C[i] = A[i] + B[i]", "column 3: i indexes axes of extents 8 and N"},
      {"C[i, j] = A[i]", "nothing settles the extent of j"},
      {"C[i] = A[i] + x", "column 15: 'x' is not defined"},
      {"C[i] = D[i]", "no array 'D'"},
      {"C[i < 8] = C[i]", "no array 'C'"},
      {"C[i] = A[i, 0]", "A has rank 1, not 2"},
      {"C[i] = A[i] + I[i]", "column 13: float32 meets int32"},
      {"C[i] = I[i] * 0.5", "int32 meets float32"},
      {"C[i] = I[i] / 2", "use div"},
      {"C[i] = uint8(I[i]) + 300", "300 may not fit in uint8"},
      {"C[i] = exp(I[i])", "exp"},
      {"C[i] = exp(A[i], 2)", "exp takes 1 argument, not 2"},
      {"C[i] = relu(A[i])", "no function 'relu'"},
      {"C[] += A[i] > 0", "bool"},
      {"C[i < 8] = A[i // (i - 1)]", "may not be positive"},
      {"C[i < 0] = 1", "an extent must be from 1"},
      {"C[i < 8, j < i] = 1", "'i' is not defined"},
      {"C[i < 8, i < 8] = 1", "listed twice"},
      {"C[i < 8, ii < 8] = 1", "rename i or ii"},
      {"C[N < 8] = 1", "'N' is defined already"},
      {"A[i < 8] = 1", "'A' is defined already"},
      {"C[i] = A[i] for k < 3", "needs a reduction"},
      {"S[i] = A[i]; C[i] = A[i]", "S is never read"},
      {"input D: float32[2*P]; C[] = 1", "P must be an input's extent on its own"},
      {"input D: real[2]; C[] = 1", "'real' is not a type"},
      {"C[i < 8] = i * 1152921504606846976", "overflow"},
      {"C[] = 99999999999999999999", "out of range"},
      {"C[] = 1.2.3", "not a number"},
      {"C[] = 1 $", "column 9: '$'"},
      {"C[] = (1", "expected ')', and found the end"},
      {"C[] = " + std::string(100000, '('), "nested too deeply"},
      {"C[] = " + std::string(100000, '-'), "nested too deeply"},
      {"C[] = " + join(std::vector<std::string>(10000, "1"), "+"), "too long"},
      {"", "needs a stage"},
  };
  for (const auto& bad : cases) {
    EXPECT_ERROR(
        parse_notation("input A: float32[8]; input B: float32[N]; input I: int32[8]\n" + bad.first),
        bad.second);
  }
  EXPECT_ERROR(parse_notation("C[] = 1", {{"W", vector({1})}}), "the constant W is never read");
}

/// An index or a condition: its text, and its value at (i, N).
struct Formula {
  std::string text;
  std::function<int64_t(int64_t, int64_t)> at;
};

Formula combine(const Formula& x, const std::string& op, const Formula& y) {
  const bool is_call = op == "min" || op == "max";
  return {is_call ? op + "(" + x.text + ", " + y.text + ")"
                  : "(" + x.text + " " + op + " " + y.text + ")",
          [=](int64_t i, int64_t n) -> int64_t {
            const int64_t p = x.at(i, n);
            const int64_t q = y.at(i, n);
            if (op == "//" || op == "%") {
              const auto quotient = static_cast<int64_t>(std::floor(static_cast<double>(p) / q));
              return op == "%" ? p - (q * quotient) : quotient;
            }
            const std::map<std::string, int64_t> results{{"+", p + q},
                                                         {"-", p - q},
                                                         {"*", p * q},
                                                         {"min", std::min(p, q)},
                                                         {"max", std::max(p, q)},
                                                         {"<", p < q},
                                                         {">=", p >= q},
                                                         {"==", p == q},
                                                         {"!=", p != q},
                                                         {"and", p & q},
                                                         {"or", p | q}};
            return results.at(op);
          }};
}

Formula random_index(std::mt19937& random, int depth) {
  const int64_t k = 1 + (random() % 3);
  const Formula number{std::to_string(k), [=](int64_t, int64_t) { return k; }};
  if (depth == 0) {
    const Formula i{"i", [](int64_t at, int64_t) { return at; }};
    return std::vector{number, i, i, {"N", [](int64_t, int64_t n) { return n; }}}[random() % 4];
  }
  const Formula x = random_index(random, depth - 1);
  const std::string op = std::vector{"//", "%", "*", "+", "-", "-", "min", "max"}[random() % 8];
  return combine(x, op, op == "//" || op == "%" ? number : random_index(random, random() % depth));
}

Formula random_condition(std::mt19937& random) {
  const Formula x = random_index(random, random() % 2);
  const std::string op = std::vector{"<", ">=", "<", ">=", "==", "!="}[random() % 6];
  Formula test = combine(x, op, random_index(random, random() % 2));
  if (random() % 3 != 0) return test;
  const std::string joint = random() % 2 == 0 ? "and" : "or";
  return combine(test, joint, random_condition(random));
}

TEST(Notation, AcceptsOnlyLoadsThatStayInBounds) {
  int accepted = 0;
  for (const int seed : seeds(300, 20000)) {
    std::mt19937 random(seed);
    const Formula condition = random_condition(random);
    const Formula index = random_index(random, 1 + (seed % 3));
    const bool loads_if = seed % 2 == 0;
    const std::string text =
        fmt::format("input A: float32[N]; C[i < N + 2] = select({}, {})", condition.text,
                    loads_if ? "A[" + index.text + "], -1" : "-1, A[" + index.text + "]");
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, text));
    Kernel kernel;
    if (error_of([&] { kernel = parse_notation(text); }) != "(no error)") continue;
    std::optional<Context> context;
    if (accepted++ % 8 == 0) context = compiled(kernel);
    for (int64_t n = kernel.sizes[0].range().low; n < 20; ++n) {
      const Tensor expected = matrix(n + 2, 1, [&](int64_t i, int64_t) -> float {
        if ((condition.at(i, n) != 0) != loads_if) return -1;
        EXPECT_TRUE(index.at(i, n) >= 0 && index.at(i, n) < n) << "i = " << i << ", N = " << n;
        return a(index.at(i, n), 0);
      });
      if (context)
        EXPECT_TRUE(
            close({expected.reshaped({n + 2})}, context->run({matrix(n, 1, a).reshaped({n})})));
    }
  }
  EXPECT_GE(accepted, std::ssize(seeds(300, 20000)) / 10);
}

TEST(Notation, AnyTextGivesAKernelOrAnError) {
  const std::vector<std::string> words{
      "input", "A",      ":", "float32", "[", "M", ",",      "9", "]", ";", "input", "I",
      ":",     "int64",  "[", "9",       "]", ";", "output", "S", "[", "i", ",",     "j",
      "<",     "4",      "]", "+=",      "A", "[", "i",      ",", "k", "]", "*",     "padded",
      "(",     "A",      "[", "I",       "[", "k", "]",      ",", "j", "-", "1",     "]",
      ",",     "0.5",    ")", ";",       "C", "[", "j",      ",", "i", "<", "M",     "]",
      "max=",  "select", "(", "i",       ">", "0", ",",      "S", "[", "i", "//",    "2",
      ",",     "j",      "]", ",",       "k", ")", "for",    "k", "<", "3"};
  for (const int seed : seeds(1500, 100000)) {
    std::mt19937 random(seed);
    std::vector<std::string> text = words;
    for (int edits = seed == 0 ? 0 : 1 + (seed % 2); edits > 0; --edits) {
      const std::string word = random() % 8 == 0 ? "" : words[random() % words.size()];
      text[random() % text.size()] = word;
    }
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, join(text, " ")));
    const std::string error = error_of([&] { lowered(parse_notation(join(text, " "))); });
    EXPECT_TRUE(error == "(no error)" || (seed > 0 && error.starts_with("line "))) << error;
  }
}

// ---- What only a model's kernels have

TEST(KernelProgram, UpdatesACopyAndChecksWhatTheModelWould) {
  const Symbol n("n");
  const Buffer out = make_buffer("out", Role::Updated, DataType::Float32, {4});
  const Buffer in = make_buffer("in0", Role::Input, DataType::Float32, {n});
  const Axes axes = make_axes("i", {n});
  const Dim i = axes[0].symbol;
  Context update = compiled({{in, out}, {n}, {{axes, {out, {i + 1}}, load(in, {i})}}});
  const Tensor start = vector({1, 2, 3, 4});
  EXPECT_TRUE(close({vector({1, 8, 9, 4})}, update.run({vector({8, 9}), start})));
  EXPECT_EQ(start, vector({1, 2, 3, 4}));
  EXPECT_ERROR(update.run({start, start}), "it would reach from 1 to 4 on an axis of 4");
}

TEST(KernelProgram, NeedsEachSizeAsAnExtent) {
  const Symbol n("n");
  const Buffer out = make_buffer("out", Role::Output, DataType::Int64, {n});
  const Axes axes = make_axes("i", {n});
  const Dim i = axes[0].symbol;
  EXPECT_ERROR(lowered({{out}, {n}, {{axes, {out, {i}}, index_value(i)}}}),
               "its size 'n' is no input's extent");
}

}  // namespace
}  // namespace minitvm::kernel
