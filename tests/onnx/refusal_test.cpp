#include <filesystem>
#include <random>

#include "graph/ir/verify.h"
#include "onnx/import.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/io/file.h"
#include "support/onnx_import.h"
#include "support/onnx_writer.h"
#include "support/temporary_folder.h"

namespace minitvm::onnx {
namespace {

namespace fs = std::filesystem;
using enum DataType;
using namespace write;

const fs::path kCases = fs::path(MINITVM_TESTS_DIR) / "cases";

/// Imports a graph from x to y.
void import_nodes(const std::string& nodes, int64_t opset = 18) {
  const std::string graph = input("x", Float32, {"2", "3"}) + nodes + output("y");
  import_model(bytes_of(model(graph, opset)), std::nullopt);
}

TEST(Refusal, ListsEveryUnsupportedOperatorBeforeAnyOtherFault) {
  const std::string branch = node("Inner", {}, {"t"}, name("deep")) + output("t");
  const std::string nodes = node("Add", {"x", "absent"}, {"a"}) +
                            node("Frobnicate", {"a"}, {"b"}, name("first")) +
                            node("Frobnicate", {"b"}, {"c"}) +
                            node("Relu", {"c"}, {"d"}, name("custom") + field(7, "com.example")) +
                            node("If", {"d"}, {"y"}, graph_attribute("then_branch", branch));
  EXPECT_EQ(error_of([&] { import_nodes(nodes); }),
            "the model uses operators that are not supported:\n"
            "  Frobnicate, in 'first', 'Frobnicate_2'\n"
            "  Inner, in 'deep'\n"
            "  com.example.Relu, in 'custom'");
}

TEST(Refusal, NamesTheNode) {
  const auto refusal = [](const std::string& op, const Names& inputs, const std::string& more) {
    return error_of([&] { import_nodes(node(op, inputs, {"y"}, name("it") + more)); });
  };
  EXPECT_EQ(refusal("Gelu", {"x"}, attribute("approximate", "cubic")),
            "node 'it' (Gelu): the approximate 'cubic' is not supported");
  EXPECT_EQ(refusal("Relu", {"x"}, attribute("ceiling", 6)),
            "node 'it' (Relu): the attribute 'ceiling' is not supported");
  EXPECT_EQ(refusal("Cast", {"x"}, attribute("to", 14)),
            "node 'it' (Cast): the data type complex64 is not supported");
  EXPECT_EQ(refusal("Cast", {"x"}, ""), "node 'it' (Cast): the attribute 'to' is missing");
  EXPECT_EQ(refusal("Softmax", {"x"}, attribute("axis", "last")),
            "node 'it' (Softmax): the attribute 'axis' has the wrong type");
  EXPECT_EQ(refusal("Softmax", {"x"}, attribute("axis", 2)),
            "node 'it' (Softmax): a tensor of rank 2 has no axis 2");
  EXPECT_EQ(refusal("Add", {"x"}, ""), "node 'it' (Add): the input 'B' is missing");
  EXPECT_EQ(refusal("Max", {"x", "x", ""}, ""), "node 'it' (Max): the input 'data' is missing");
  EXPECT_EQ(refusal("Neg", {"x", "x"}, ""), "node 'it' (Neg): it takes at most 1 inputs, not 2");
  EXPECT_EQ(refusal("Neg", {"q"}, ""),
            "node 'it' (Neg): 'q' is not defined, or is computed from itself");
  EXPECT_EQ(refusal("MatMul", {"x", "x"}, ""),
            "node 'it' (MatMul): contract: the inner axes [3] and [2] differ");
}

TEST(Refusal, OfGraphsThatAreNotValid) {
  const std::string neg = node("Neg", {"x"}, {"y"});
  EXPECT_ERROR(import_nodes(neg + neg), "'y' is defined twice");
  EXPECT_ERROR(import_nodes(""), "'y' is not defined");
  EXPECT_ERROR(import_nodes(node("Neg", {"x"}, {"y", "z"})), "output 1 is not supported");
  EXPECT_ERROR(import_nodes(node("Split", {"x"}, {"y", "z"}, attribute("split", Ints{1, 0})), 11),
               "the parts add up to 1, not 2");
  EXPECT_ERROR(import_nodes(node("Resize", {"x", "x", "x"}, {"y"}), 10), "at most 2 inputs, not 3");
  EXPECT_ERROR(import_nodes(neg, 0), "names no opset");
  EXPECT_ERROR(import_nodes(input("s", DataType{14}, {}) + neg),
               "the input 's': the data type complex64 is not supported");
  EXPECT_ERROR(import_nodes(input("axes", Int64, {"1"}) + node("ReduceSum", {"x", "axes"}, {"y"})),
               "the input 'axes' is supported only as a constant");
}

TEST(Refusal, OfAKnownIndexOutOfRangeComesAtImport) {
  EXPECT_ERROR(
      import_nodes(initializer("i", Tensor::of({}, Ints{2})) + node("Gather", {"x", "i"}, {"y"})),
      "the index 2 is out of range for an axis of 2");
}

TEST(Refusal, OfATensorWhoseDataDoesNotFitItsShape) {
  const std::string floats = field(2, static_cast<int64_t>(Float32)) + field(8, "w");
  EXPECT_ERROR(read_tensor(bytes_of(floats + field(1, 2) + field(9, "abcd"))),
               "the tensor 'w': it has 4 bytes of data, not 8");
  EXPECT_ERROR(read_tensor(bytes_of(floats + field(1, int64_t{1} << 50))), "it has 0 elements");
  EXPECT_ERROR(read_tensor(bytes_of(floats + field(1, -1))), "negative extent");
}

TEST(Refusal, OfGraphsThatNestWithoutEnd) {
  std::string graph;
  for (int i = 0; i < 100; ++i)
    graph = node("If", {"x"}, {"y"}, graph_attribute("then_branch", graph));
  EXPECT_ERROR(import_nodes(graph), "nest more than");
}

TEST(Refusal, OfTooManyNodesComesBeforeTheRestIsRead) {
  const std::string empty_node = field(1, "");
  std::string graph;
  for (int i = 0; i <= 1'000'000; ++i) graph += empty_node;
  EXPECT_ERROR(import_nodes(graph + "\xff"), "more than 1000000 nodes");
}

TEST(Refusal, OfEveryCutOfAFile) {
  const io::MappedFile file(kCases / "loop_captures_outer" / "model.onnx");
  for (size_t size = 0; size < file.bytes().size(); ++size) {
    EXPECT_ERROR(import_model(file.bytes().first(size), std::nullopt), "cut off") << size;
  }
}

TEST(Refusal, OrAValidModuleComesOfAnyDamagedByte) {
  for (const fs::directory_entry& entry : fs::directory_iterator(kCases)) {
    if (!entry.is_directory()) continue;
    const io::MappedFile file(entry.path() / "model.onnx");
    std::mt19937 random(1);
    for (int trial = 0; trial < 200; ++trial) {
      std::string damaged(file.text());
      const size_t place = random() % damaged.size();
      damaged[place] = static_cast<char>(random() % (trial % 2 == 0 ? 8 : 256));
      std::optional<ir::Module> module;
      error_of([&] { module = import_model(bytes_of(damaged), std::nullopt); });
      if (!module) continue;
      EXPECT_NO_THROW(ir::verify(*module)) << entry.path() << ", trial " << trial;
    }
  }
}

class ExternalData : public testing::Test {
 protected:
  ExternalData() {
    fs::create_directory(folder / "model");
    io::write_atomically(folder / "outside", "\1\2\3\4");
    io::write_atomically(folder / "model/inside", "\5\6\7\10");
  }

  static std::string model_at(const std::string& location, int64_t offset = 0) {
    return model(external_initializer("w", UInt8, {2}, location, offset) + output("w"));
  }

  Tensor weight_at(const std::string& location, int64_t offset = 0) const {
    const ir::Module module =
        import_model(bytes_of(model_at(location, offset)), folder / "model/model.onnx");
    return module.inputs.at(0).weight.value();
  }

  TemporaryFolder folder;
};

TEST_F(ExternalData, IsReadAtItsOffsetAndThroughLinks) {
  EXPECT_EQ(weight_at("inside", 1), Tensor::of({2}, std::vector<uint8_t>{6, 7}));
  fs::create_symlink(folder / "model/inside", folder / "model/link");
  EXPECT_EQ(weight_at("link"), Tensor::of({2}, std::vector<uint8_t>{5, 6}));
}

TEST_F(ExternalData, StaysInTheFolder) {
  EXPECT_ERROR(weight_at("../outside"), "outside the model's folder");
  EXPECT_ERROR(weight_at("inside/../../outside"), "outside the model's folder");
  EXPECT_ERROR(weight_at(folder / "outside"), "outside the model's folder");
}

TEST_F(ExternalData, MustBeThereInFull) {
  EXPECT_ERROR(weight_at("absent"), "cannot read its data");
  EXPECT_ERROR(weight_at("."), "cannot read its data");
  EXPECT_ERROR(weight_at("inside", 3), "is cut off");
  EXPECT_ERROR(weight_at("inside", -1), "'-1' is no offset");
  EXPECT_ERROR(import_model(bytes_of(model_at("inside")), std::nullopt), "loaded by its path");
}

}  // namespace
}  // namespace minitvm::onnx
