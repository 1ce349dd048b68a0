// Files that NumPy itself wrote or reads, compressed ones too, are tested in tests/cli.

#include <gtest/gtest.h>

#include "support/base/scalar.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/io/file.h"
#include "support/io/npy.h"
#include "support/io/npz.h"
#include "support/io/strided.h"
#include "support/temporary_folder.h"

namespace minitvm::io {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data = "", char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return std::string(kNpyMagic) + version + '\0' + length + header + data;
}

std::string header(const std::string& descr, const std::string& shape) {
  return "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
}

Tensor counting(DataType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) set_element(tensor, i, Scalar::from_int(dtype, i));
  return tensor;
}

TEST(Npy, EveryTypeAndShapeComesBack) {
  for (const DataType dtype : kDataTypes) {
    for (const Shape& shape : std::vector<Shape>{{}, {0}, {5}, {2, 0, 3}, {2, 3, 4}}) {
      const Tensor tensor = counting(dtype, shape);
      const std::string contents = format_npy(tensor);
      EXPECT_EQ(parse_npy(contents), tensor);
      EXPECT_EQ((std::ssize(contents) - tensor.bytes()) % 64, 0);
    }
  }
}

TEST(Npy, ReadsEveryVersionAndSpelling) {
  const Tensor expected = Tensor::of<int8_t>({1, 2}, {1, 2});
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_EQ(parse_npy(npy(header("'|i1'", "(1, 2)"), "\1\2", version)), expected);
  }
  EXPECT_EQ(parse_npy(npy(R"({"shape":(1L,2L,),"fortran_order":False,"descr":"i1"})", "\1\2")),
            expected);
}

TEST(Npy, ReadsBigEndianInFortranOrder) {
  const std::string contents =
      npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}", "\0\1\0\4\0\2\0\5\0\3\1\0"s);
  EXPECT_EQ(parse_npy(contents), Tensor::of<int16_t>({2, 3}, {1, 2, 3, 4, 5, 256}));
}

TEST(Npy, AnyByteButZeroIsTrue) {
  EXPECT_EQ(parse_npy(npy(header("'|b1'", "(3,)"), "\0\1\377"s)),
            Tensor::of<bool>({3}, {false, true, true}));
}

TEST(Npy, RefusesWhatItCannotRead) {
  EXPECT_ERROR(parse_npy(npy(header("'<c8'", "()"))),
               "type '<c8' (complex numbers) is not supported");
  EXPECT_ERROR(parse_npy(npy(header("'|O'", "()"))), "type '|O' (Python objects) is not supported");
  EXPECT_ERROR(parse_npy(npy(header("[('a', '<f4')]", "()"))), "structured");
  EXPECT_ERROR(parse_npy(npy(header("'<f4'", "(-1,)"))), "damaged");
  EXPECT_ERROR(parse_npy(npy("{'descr': '<f4'}")), "damaged");
  EXPECT_ERROR(parse_npy(npy(header("'<f4'", "(1000000000000,)"))), "cut off");
  EXPECT_ERROR(parse_npy(npy(header("'<f4'", "(4294967296, 4294967296)"))), "overflows");
  EXPECT_ERROR(parse_npy(npy(header("'<f4'", "()"), "abcd", 4)), "version 4");
}

TEST(Npy, EveryCutIsAnError) {
  const std::string contents = format_npy(counting(DataType::Float32, {3}));
  for (size_t size = 0; size < contents.size(); ++size) {
    EXPECT_THROW(parse_npy(contents.substr(0, size)), Error) << size;
  }
}

TEST(Npz, ArraysComeBackInOrder) {
  const TemporaryFolder folder;
  const std::vector<NamedArray> arrays{{"z", counting(DataType::Float32, {300, 100})},
                                       {"net/out:0", counting(DataType::Int64, {})},
                                       {"größe", counting(DataType::Bool, {0})}};
  for (const auto& written : {arrays, std::vector<NamedArray>()}) {
    write_npz(folder / "a.npz", written);
    EXPECT_EQ(read_npz(folder / "a.npz"), written);
  }
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(Npz, AFailedWriteLeavesNothing) {
  const TemporaryFolder folder;
  EXPECT_ERROR(write_npz(folder / "a.npz", {{"x", Tensor()}, {"x", Tensor()}}), "array 'x'");
  EXPECT_EQ(folder.entry_count(), 0);
}

TEST(Npz, NoticesDamage) {
  const TemporaryFolder folder;
  write_npz(folder / "a.npz", {{"x", counting(DataType::Float32, {1000})}});
  std::string contents(MappedFile(folder / "a.npz").text());

  write_atomically(folder / "cut.npz", contents.substr(0, 2000));
  EXPECT_ERROR(read_npz(folder / "cut.npz"), "cut.npz': the archive is cut off");
  contents[2000] ^= 1;
  write_atomically(folder / "flipped.npz", contents);
  EXPECT_ERROR(read_npz(folder / "flipped.npz"), "array 'x': it is damaged");
}

TEST(Strided, CopiesReversedAndRepeatedAxes) {
  const std::vector<int32_t> data{1, 2, 3};
  const StridedArray array{DataType::Int32, {2, 3}, {0, -4}, &data[2]};
  EXPECT_FALSE(is_viewable(array));
  EXPECT_EQ(dense_copy(array), Tensor::of<int32_t>({2, 3}, {3, 2, 1, 3, 2, 1}));
}

TEST(Strided, ViewsOnlyWhatIsDenseAndAligned) {
  const Tensor storage(DataType::Int32, {4});
  StridedArray array{DataType::Int32, {1, 3}, {999, 4}, storage.data()};
  EXPECT_TRUE(is_viewable(array));
  array.data = static_cast<const char*>(storage.data()) + 1;
  EXPECT_FALSE(is_viewable(array));
}

}  // namespace
}  // namespace minitvm::io
