#include <gtest/gtest.h>
#include <minitvm/minitvm.h>

#include <atomic>
#include <cerrno>
#include <cmath>

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {
#ifdef MINITVM_SANITIZED
// A sanitizer has its own allocator, which calls this.
void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t /*bytes*/) { ++allocations; }
#else
// These stand in for the C library's in the whole process, compiled libraries included.
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) noexcept { return ++allocations, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) noexcept {
  return ++allocations, __libc_calloc(count, bytes);
}
int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  ++allocations;
  *memory = __libc_memalign(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
#endif
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace minitvm {
namespace {

Tensor waves(const Shape& shape) {
  Tensor tensor(DataType::Float32, shape);
  float phase = 0;
  for (float& x : tensor.values<float>()) x = std::sin(phase += 2.3F) / 4;
  return tensor;
}

/// slope * x + offset
Graph line() {
  GraphBuilder b;
  const Value x = b.input("x", DataType::Float32, {"batch"});
  const Tensor zero(DataType::Float32, {});
  b.output("y", b.weight("slope", zero) * x + b.weight("offset", zero));
  return b.build();
}

NamedTensors points() {
  return {{"x", Tensor::of<float>({4}, {-1, 0, 1, 2})},
          {"labels", Tensor::of<float>({4}, {-5, -2, 1, 4})}};
}

TEST(Trainer, FitsABuiltGraphThatThenExports) {
  const auto quartic = [](GraphBuilder&, const Value& y, const Value& labels) {
    return pow(y - labels, 2) + 0.01 * pow(y - labels, 4);
  };
  for (const Loss& loss : {Loss("mse"), Loss(quartic)}) {
    const TemporaryFolder folder;
    train(line(), points(), {.loss = loss, .optimizer = Optimizer::Sgd, .lr = 0.1}, {.epochs = 200})
        .save(folder / "line.onnx");
    const Tensor y = compile(load(folder / "line.onnx"))({Tensor::of<float>({1}, {10})})[0];
    EXPECT_NEAR(y.values<float>()[0], 28, 1e-3);
  }
}

TEST(Trainer, AGraphThatItGaveOutDoesNotChange) {
  Trainer trainer(line(), {.loss = "mse"});
  trainer.step(points());
  const Graph earlier = trainer.graph();
  const std::string text = earlier.text();
  trainer.step(points());
  EXPECT_EQ(earlier.text(), text);
  EXPECT_NE(trainer.graph().text(), text);
}

TEST(Trainer, NamesAWeightThatAGradientSpoilt) {
  const auto root = [](GraphBuilder&, const Value& y, const Value&) { return sqrt(y); };
  Trainer trainer(line(), {.loss = root});
  trainer.step(points());
  EXPECT_ERROR(trainer.step(points()), "NaN at batch 2: the weight 'slope' is no longer finite");
  const TemporaryFolder folder;
  EXPECT_ERROR(trainer.save_checkpoint(folder / "state"), "no longer finite");
  EXPECT_ERROR(Trainer(line(), {.loss = root, .clip_norm = 1}).step(points()),
               "the gradients are not finite at batch 1");
}

TEST(Trainer, ASteadyStepAllocatesNothing) {
  GraphBuilder b;
  const Value tokens = b.input("tokens", DataType::Int64, {"batch", 64});
  const Value image = reshape(gather(b.weight("table", waves({9, 8})), tokens), {"batch", 8, 8, 8});
  const Value features =
      max_pool(relu(conv(image, b.weight("filter", waves({16, 8, 3, 3})))), {2, 2});
  b.output("logits", matmul(reshape(features, {"batch", 144}), b.weight("head", waves({144, 5}))));
  const NamedTensors batch{{"tokens", Tensor(DataType::Int64, {32, 64})},
                           {"labels", Tensor(DataType::Int64, {32})}};

  const auto expect_none = [&](Trainer trainer) {
    const int64_t at_first = allocations;
    for (int i = 0; i < 4; ++i) trainer.step(batch);
    const int64_t once_warm = allocations;
    for (int i = 0; i < 6; ++i) trainer.step(batch);
    EXPECT_EQ(allocations, once_warm);
    EXPECT_GT(once_warm, at_first);
  };
  expect_none(Trainer(b.build(), {.compile = {.threads = 2}}));
  expect_none(precision::AutoMixedPrecision().wrap_model(b.build(), {.accumulate = 2}));
}

}  // namespace
}  // namespace minitvm
