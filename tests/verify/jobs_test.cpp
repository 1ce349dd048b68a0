#include <gtest/gtest.h>
#include <minitvm/minitvm.h>

#include "support/errors.h"
#include "support/io/file.h"
#include "support/temporary_folder.h"

namespace minitvm {
namespace {

using namespace std::string_literals;

Graph digits() { return load(MINITVM_TESTS_DIR "/../examples/digits/model.onnx"); }

TEST(ModelFile, TheFormsAreToldApartByContent) {
  const TemporaryFolder folder;
  const Graph graph = digits();
  graph.save(folder / "model.mtvm");
  std::filesystem::rename(folder / "model.mtvm", folder / "model.onnx");
  EXPECT_EQ(load(folder / "model.onnx").text(), graph.text());
  EXPECT_EQ(load(io::MappedFile(folder / "model.onnx").bytes()).text(), graph.text());
}

TEST(ModelFile, WrongKindsAreNamed) {
  const TemporaryFolder folder;
  const std::map<std::string, std::string> kinds{
      {"", "empty"},
      {"PK\3\4 archive/data.pkl", "PyTorch checkpoint"},
      {"\x80\2}q", "pickle"},
      {"\2\0\0\0\0\0\0\0{}"s, "safetensors"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"\xef\xbb\xbf\n<!DOCTYPE html>", "HTML"},
      {"{\"error\": 404}", "JSON"},
      {"\177ELF\2\1", "compiled library"},
      {"\xff\xfem\0i\0"s, "UTF-16"},
      {"\x1f\x8b\x08", "gzip"},
      {"\x93NUMPY", "NumPy array"}};
  for (const auto& [contents, kind] : kinds) {
    io::write_atomically(folder / "model.onnx", contents);
    EXPECT_THAT(error_of([&] { load(folder / "model.onnx"); }),
                testing::ContainsRegex("model.onnx': it is .*" + kind));
  }
}

TEST(ModelFile, TheNameChoosesTheFormat) {
  const TemporaryFolder folder;
  digits().save(folder / "out.ONNX");
  digits().save(folder / "out.mtvm");
  EXPECT_THAT(load(folder / "out.ONNX").text(), testing::HasSubstr("onnx.Gemm"));
  EXPECT_FALSE(io::MappedFile(folder / "out.ONNX").text().starts_with("minitvm"));
  EXPECT_TRUE(io::MappedFile(folder / "out.mtvm").text().starts_with("minitvm"));
}

TEST(Jobs, BenchListsTheSlowestKernelFirst) {
  const BenchResult result =
      bench(compile(digits()), {.dims = {{"batch", 3}}, .seconds = 0, .profile = true});
  EXPECT_EQ(result.input_shapes.at("image"), (Shape{3, 1, 8, 8}));
  EXPECT_EQ(result.runs, 5);
  EXPECT_GT(result.median, 0);
  ASSERT_GT(result.kernels.size(), 1U);
  EXPECT_TRUE(std::ranges::is_sorted(result.kernels, std::greater(), &KernelProfile::seconds));
}

TEST(Jobs, VerifyPassesTheDigits) {
  const VerifyResult result = verify(digits());
  EXPECT_TRUE(result.passed);
  ASSERT_EQ(result.checks.size(), 1U);
  EXPECT_EQ(result.checks[0].output, "probabilities");
  EXPECT_LT(result.checks[0].largest_error, 1e-4);
}

}  // namespace
}  // namespace minitvm
