// What threads share: a graph, the cache, an executable and its outputs. TSan sees most here.

#include <gtest/gtest.h>
#include <minitvm/minitvm.h>

#include <atomic>
#include <cfenv>
#include <future>

#include "compile/library/host.h"
#include "compile/library/sample_inputs.h"
#include "support/compare.h"
#include "support/onnx_writer.h"

namespace minitvm {
namespace {

using namespace onnx::write;

constexpr int kThreads = 8;

void on_each_thread(const std::function<void(int64_t)>& work) {
  auto running = map_each(sequence(0, kThreads),
                          [&](int64_t i) { return std::async(std::launch::async, work, i); });
  for (std::future<void>& each : running) each.get();
}

TEST(Threads, LoadAndCompileAtOnce) {
  const auto digits = [] { return load(MINITVM_TESTS_DIR "/../examples/digits/model.onnx"); };
  const Graph shared = digits();
  const Executable alone = compile(shared, {.threads = 1});
  on_each_thread([&](int64_t i) {
    const std::map<std::string, int64_t> dims{{"batch", 1 + (i % 3)}};
    const NamedTensors inputs = with_sample_inputs({}, shared.inputs(), {}, dims);
    const Executable own = compile(i % 2 == 0 ? shared : digits(), {.threads = 2, .dims = dims});
    EXPECT_TRUE(close(alone.run(inputs), own.run(inputs)));
  });
}

TEST(Threads, GetTheAnswersOfOneFromOneExecutable) {
  // The output is large enough for its memory to be used again.
  const Graph graph = load(bytes_of(model(input("a", DataType::Float32, {"256", "k"}) +
                                          input("b", DataType::Float32, {"k", "256"}) +
                                          node("MatMul", {"a", "b"}, {"c"}) + output("c"))));
  const Executable alone = compile(graph, {.threads = 1});
  const Executable shared = compile(graph, {.threads = 2});
  const auto inputs = map_each(sequence(0, kThreads), [&](int64_t i) {
    return with_sample_inputs({}, graph.inputs(), {}, {{"k", 3 + i}});
  });
  // Worked out first: a run takes a lock, which would put the threads in order and hide a race.
  const auto expected = map_each(inputs, [&](const NamedTensors& each) { return alone.run(each); });
  on_each_thread([&](int64_t i) {
    for (int run = 0; run < 20; ++run) EXPECT_TRUE(shared.run(inputs[i]) == expected[i]);
  });
}

std::atomic<int> lent_jobs = 0;

/// Leaves the work to other threads, which round upwards.
void rounding_team(void (*job)(void*), void* argument, unsigned threads, unsigned /*flags*/) {
  ++lent_jobs;
  on_each_thread([&](int64_t i) {
    std::fesetround(FE_UPWARD);
    if (i < threads) job(argument);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  });
}

TEST(Threads, CanBeLentAndTakenBack) {
  const Graph graph = load(bytes_of(model(input("a", DataType::Float32, {"256", "256"}) +
                                          node("MatMul", {"a", "a"}, {"c"}) + output("c"))));
  const Executable square = compile(graph, {.threads = 2});
  const NamedTensors inputs = with_sample_inputs({}, graph.inputs(), {}, {});
  const std::vector<Tensor> expected = square.run(inputs);
  lend_threads(rounding_team);
  EXPECT_TRUE(square.run(inputs) == expected);
  lend_threads(nullptr);
  EXPECT_GT(lent_jobs.exchange(0), 0);
  EXPECT_TRUE(square.run(inputs) == expected);
  EXPECT_EQ(lent_jobs, 0);
}

TEST(Threads, ShareTheVersionsOfAModelThatIsCompiledAtFirstUse) {
  const Executable sum = compile(load(bytes_of(
      model(input("x", DataType::Int64, {"2", "2"}) + input("axes", DataType::Int64, {"1"}) +
            node("ReduceSum", {"x", "axes"}, {"y"}, attribute("keepdims", 0)) + output("y")))));
  on_each_thread([&](int64_t i) {
    const auto sums = sum({Tensor::of({2, 2}, Ints{1, 2, 3, 4}), Tensor::of({1}, Ints{i % 2})});
    EXPECT_EQ(sums.at(0), Tensor::of({2}, i % 2 == 0 ? Ints{4, 6} : Ints{3, 7}));
  });
}

}  // namespace
}  // namespace minitvm
