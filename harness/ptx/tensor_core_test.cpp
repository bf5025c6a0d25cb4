#include "harness/ptx/tensor_core.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <zip.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/ptx/test_bench.h"

namespace ulpgate::ptx {
namespace {

/// The elements of one array of a .npz file, each `width` bytes.
Words read_array(const Path& path, const std::string& name, std::size_t width) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen(archive.get(), (name + ".npy").c_str(), 0), zip_fclose);
  std::string bytes(std::size_t{1} << 20U, '\0');
  bytes.resize(static_cast<std::size_t>(zip_fread(file.get(), bytes.data(), bytes.size())));
  const std::size_t start = bytes.find('\n', 10) + 1;
  Words words((bytes.size() - start) / width);
  for (std::size_t i = 0; i < words.size(); ++i) {
    std::memcpy(&words[i], &bytes[start + i * width], width);
  }
  return words;
}

struct Form {
  std::string arch;
  std::string input;  ///< as PTX names it
  std::size_t input_bytes;
  bool half_sums;
  std::size_t terms;
};

/// Runs c + a · b through a real mma.sync, for 8 dot products on the diagonal of its tile.
Words through_mma(const Form& form, std::span<const std::uint32_t> a,
                  std::span<const std::uint32_t> b, std::span<const std::uint32_t> c) {
  const std::size_t per_word = 4 / form.input_bytes;
  const bool is_long = form.terms > 4 * per_word;
  // Each lane has 8 words: two of a, two of b, two of c, and two unused.
  Words data(std::size_t{32} * 8);
  for (std::size_t row = 0; row < 8; ++row) {
    for (std::size_t k = 0; k < form.terms; ++k) {
      const std::size_t word = 8 * (4 * row + k / per_word % 4) + k / (4 * per_word);
      data[word] |= a[row * form.terms + k] << (k % per_word * 8 * form.input_bytes);
      data[word + 2] |= b[row * form.terms + k] << (k % per_word * 8 * form.input_bytes);
    }
    data[8 * (4 * row + row / 2) + 4 + (form.half_sums ? 0 : row % 2)] =
        c[row] << (form.half_sums ? 16 * (row % 2) : 0);
  }
  const std::string code = fmt::format(
      "mad.wide.u32 %d0, %thread, 32, %data; mov.b32 %r9, 0;"
      "ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0]; ld.global.v2.b32 {{%r4, %r5}}, [%d0+16];"
      "mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {3}, {4}, {5}, {6};"
      "st.global.v2.b32 [%d0+16], {{%r4, %r5}};",
      form.terms, form.half_sums ? "f16" : "f32", form.input,
      form.half_sums ? "{%r4, %r6}" : "{%r4, %r5, %r6, %r7}",
      is_long ? "{%r0, %r9, %r1, %r9}" : "{%r0, %r9}", is_long ? "{%r2, %r3}" : "{%r2}",
      form.half_sums ? "{%r4, %r9}" : "{%r4, %r5, %r9, %r9}");
  data = run_snippet(code, data, block_of(32), {*find_arch(form.arch)});
  Words results;
  for (std::size_t row = 0; row < 8; ++row) {
    const std::size_t word = 8 * (4 * row + row / 2) + 4;
    results.push_back(form.half_sums ? data[word] >> (16 * (row % 2)) & 0xffffU
                                     : data[word + row % 2]);
  }
  return results;
}

TEST(TensorCores, ReproduceVectorsCapturedOnGpus) {
  const std::optional<std::string> corpus = environment("ULPGATE_CORPUS");
  if (!corpus) {
    GTEST_SKIP() << "set ULPGATE_CORPUS to the folder that holds simulator/vectors";
  }
  const Path folder = Path(corpus.value_or("")) / "simulator/vectors";
  std::ifstream index(folder / "index.tsv");
  std::size_t checked = 0;
  std::string line;
  for (std::getline(index, line); std::getline(index, line);) {
    const std::vector<std::string> cell = split(line, '\t');  // file, sm, input, acc, K, path
    if (cell[1] == "70" || cell[5] == "wgmma") {
      continue;
    }
    const std::size_t narrow_bytes = cell[2].starts_with('e') ? 1 : 2;
    const Form form{"sm_" + cell[1], cell[2] == "fp16" ? "f16" : cell[2],
                    cell[2] == "tf32" ? 4 : narrow_bytes, cell[3] == "fp16", std::stoul(cell[4])};
    const Words a = read_array(folder / cell[0], "a", form.input_bytes);
    const Words b = read_array(folder / cell[0], "b", form.input_bytes);
    const Words c = read_array(folder / cell[0], "c", form.half_sums ? 2 : 4);
    const Words d = read_array(folder / cell[0], "d", form.half_sums ? 2 : 4);
    for (std::size_t row = 0; row < d.size(); row += 8, checked += 8) {
      ASSERT_EQ(through_mma(form, std::span(a).subspan(row * form.terms),
                            std::span(b).subspan(row * form.terms), std::span(c).subspan(row)),
                Words(&d[row], &d[row] + 8))
          << cell[0] << " from row " << row;
    }
  }
  EXPECT_EQ(checked, 36U * 3000);
}

/// c + a · b with bf16 factors and an fp32 accumulator.
float dot(int arch, const std::vector<double>& a, const std::vector<double>& b, float c) {
  TileProduct tile{.terms = 16, .a = {}, .b = {}, .sums = {std::bit_cast<std::uint32_t>(c)}};
  for (std::size_t k = 0; k < a.size(); ++k) {
    tile.a[k * TileProduct::rows] = static_cast<std::uint32_t>(encode(layout(Format::bf16), a[k]));
    tile.b[k * TileProduct::cols] = static_cast<std::uint32_t>(encode(layout(Format::bf16), b[k]));
  }
  multiply(tensor_core(arch, Format::bf16, Format::fp32), tile);
  return std::bit_cast<float>(tile.sums[0]);
}

TEST(TensorCores, HopperKeepsOneMoreBitThanAmpere) {
  const std::vector<double> small(4, 0x1p-25);
  const std::vector<double> ones(4, 1);
  EXPECT_EQ(dot(80, small, ones, 1), 1);
  EXPECT_EQ(dot(90, small, ones, 1), 1 + 0x1p-23F);
}

TEST(TensorCores, TruncateAndHoldTheLargestSums) {
  EXPECT_EQ(dot(90, {-0x3p-25}, {1}, -1), -1);
  const std::vector<double> large(16, 0x1.fep0);
  EXPECT_EQ(dot(90, large, large, 1.5F), 16 * 0x1.fep0F * 0x1.fep0F + 1.5F);
}

TEST(TensorCores, TheTwoFp8FormatsMix) {
  for (const int arch : {89, 90}) {
    TileProduct tile{.terms = 32, .a = {}, .b = {}, .sums = {}};
    tile.a[0] = static_cast<std::uint32_t>(encode(layout(Format::e5m2), 1536));
    tile.b[0] = static_cast<std::uint32_t>(encode(layout(Format::e4m3), 1.125));
    TensorCore core = tensor_core(arch, Format::e5m2, Format::fp32);
    core.right = Format::e4m3;
    multiply(core, tile);
    EXPECT_EQ(std::bit_cast<float>(tile.sums[0]), 1728) << arch;
  }
}

TEST(TensorCores, SpecialValuesAndTheEndsOfTheRange) {
  EXPECT_TRUE(std::isnan(dot(90, {infinity}, {0}, 1)));
  EXPECT_TRUE(std::isnan(dot(80, {infinity, 1}, {1, -infinity}, 1)));
  EXPECT_EQ(dot(90, {-infinity, 0x1p127}, {1, 0x1p127}, 1), -infinity);
  EXPECT_EQ(dot(90, {0x1p100}, {0x1p28}, 0), infinity);
  EXPECT_EQ(dot(90, {0x1p127, -0x1p127, 1}, {0x1p127, 0x1p127, 1}, 0), 0);
  EXPECT_EQ(dot(90, {0x1.cp-74}, {0x1p-74}, 0), 0x3p-149F);
}

}  // namespace
}  // namespace ulpgate::ptx
