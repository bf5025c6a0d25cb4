// nvcuda::wmma and CUDA's mathematical functions, as nvcc compiles them.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstring>

#include "harness/base/file.h"
#include "harness/ptx/launch.h"
#include "harness/ptx/module.h"
#include "harness/ptx/tests/test_kernels.h"
#include "reference/numbers/format.h"
#include "reference/numbers/mpfr_number.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx {
namespace {

class Device {
 public:
  explicit Device(std::string_view arch = "sm_80")
      : options_{.arch = *find_arch(arch)},
        module_(read_text(ULPGATE_TEST_KERNELS), memory_, options_) {}

  template <class T>
  Address upload(const std::vector<T>& values) {
    const Address address = memory_.allocate(values.size() * sizeof(T));
    memory_.write(address, values.data(), values.size() * sizeof(T));
    return address;
  }

  template <class T>
  void download(Address address, std::vector<T>& values) {
    memory_.read(values.data(), address, values.size() * sizeof(T));
  }

  void launch(const std::string& kernel, unsigned threads, const void* argument) {
    run(module_.kernel(kernel), {.block = {threads, 1, 1}, .arguments = &argument}, memory_,
        options_);
  }

 private:
  Options options_;
  GlobalMemory memory_;
  Module module_;
};

struct Kind {
  std::string_view name;
  unsigned bits;
  std::optional<Format> format{};  ///< of a floating-point type
};

constexpr Kind f16 = {"f16", 16, Format::fp16};
constexpr Kind f32 = {"f32", 32, Format::fp32};
constexpr Kind f64 = {"f64", 64, Format::fp64};
constexpr Kind tf32 = {"tf32", 32, Format::fp32};
constexpr Kind s32 = {"s32", 32};

/// A matrix as wmma finds it in memory, with zeros between its rows or columns.
struct Matrix {
  Kind kind;
  bool by_row;
  std::vector<std::uint8_t> bytes =
      std::vector<std::uint8_t>(std::size_t{2} * WmmaProblem::matrix_bytes);

  void set(unsigned row, unsigned col, double x) {
    const std::uint64_t bits = kind.format
                                   ? encode(layout(*kind.format), x)
                                   : static_cast<std::uint64_t>(static_cast<std::int64_t>(x));
    const unsigned first =
        (by_row ? row * WmmaProblem::stride + col : col * WmmaProblem::stride + row) * kind.bits;
    for (unsigned bit = 0; bit < kind.bits; ++bit) {
      bytes.at((first + bit) / 8) |= (bits >> bit & 1U) << ((first + bit) % 8);
    }
  }
};

struct Form {
  Kind factor;
  Kind c;
  Kind d;
  std::array<unsigned, 3> shape;

  [[nodiscard]] std::string kernel() const {
    return fmt::format("wmma_{}_{}_{}_{}_{}_{}", factor.name, c.name, d.name, shape[0], shape[1],
                       shape[2]);
  }
};

std::vector<std::uint8_t> multiply_on(Device& device, const Form& form, const Matrix& a,
                                      const Matrix& b, const Matrix& c) {
  std::vector<std::uint8_t> d(c.bytes.size());
  const auto upload = [&](const auto& bytes) { return std::bit_cast<void*>(device.upload(bytes)); };
  const WmmaProblem problem = {upload(a.bytes), upload(b.bytes), upload(c.bytes), upload(d),
                               a.by_row,        b.by_row,        c.by_row};
  device.launch(form.kernel(), warp_size, &problem);
  device.download(std::bit_cast<Address>(problem.d), d);
  return d;
}

/// Integers over their whole range, and otherwise ones so small that every sum is exact.
double draw(const Kind& kind, unsigned matrix, unsigned row, unsigned col) {
  const std::uint64_t word = random_bits(matrix, row * 1000 + col);
  const std::uint64_t values = kind.format || kind.bits > 8 ? 16 : 1U << kind.bits;
  const std::uint64_t negatives = kind.format || kind.name.starts_with('s') ? values / 2 : 0;
  return static_cast<double>(word % values) - static_cast<double>(negatives);
}

void expect_host_product(Device& device, const Form& form, unsigned orders) {
  const auto [m, n, k] = form.shape;
  Matrix a{form.factor, (orders & 2U) == 0};
  Matrix b{form.factor, (orders & 4U) != 0};
  Matrix c{form.c, (orders & 1U) == 0};
  Matrix expected{form.d, c.by_row};
  for (unsigned row = 0; row < m; ++row) {
    for (unsigned col = 0; col < n; ++col) {
      double sum = draw(form.c, 3, row, col);
      c.set(row, col, sum);
      for (unsigned term = 0; term < k; ++term) {
        const double x = draw(form.factor, 1, row, term);
        const double y = draw(form.factor, 2, term, col);
        a.set(row, term, x);
        b.set(term, col, y);
        sum += form.factor.bits == 1 ? std::abs(x - y) : x * y;
      }
      expected.set(row, col, sum);
    }
  }
  EXPECT_TRUE(multiply_on(device, form, a, b, c) == expected.bytes)
      << form.kernel() << " in orders " << orders;
}

TEST(Wmma, EveryShapeTypeAndOrderGivesTheHostsProduct) {
  std::vector<Form> forms = {{tf32, f32, f32, {16, 16, 8}},
                             {f64, f64, f64, {8, 8, 4}},
                             {{"s4", 4}, s32, s32, {8, 8, 32}},
                             {{"u4", 4}, s32, s32, {8, 8, 32}},
                             {{"b1", 1}, s32, s32, {8, 8, 128}}};
  for (const auto shape : {std::array{16U, 16U, 16U}, {32, 8, 16}, {8, 32, 16}}) {
    forms.insert(forms.end(), {{f16, f32, f32, shape},
                               {f16, f16, f16, shape},
                               {f16, f16, f32, shape},
                               {f16, f32, f16, shape},
                               {{"bf16", 16, Format::bf16}, f32, f32, shape},
                               {{"s8", 8}, s32, s32, shape},
                               {{"u8", 8}, s32, s32, shape}});
  }
  Device device;
  for (const Form& form : forms) {
    // Elements narrower than a byte come only as rows of a and columns of b.
    for (unsigned orders = 0; orders < (form.factor.bits < 8 ? 2U : 8U); ++orders) {
      expect_host_product(device, form, orders);
    }
  }
}

/// d[0][0], for a row of a that is all `x`, a column of b that is all ones, and c = 1.
float corner_of(std::string_view arch, const Form& form, double x) {
  Matrix a{form.factor, true};
  Matrix b{form.factor, false};
  Matrix c{f32, true};
  c.set(0, 0, 1);
  for (unsigned term = 0; term < form.shape[2]; ++term) {
    a.set(0, term, x * 0x1p12);
    b.set(term, 0, 0x1p-12);
  }
  Device device(arch);
  float corner = 0;
  std::memcpy(&corner, multiply_on(device, form, a, b, c).data(), sizeof corner);
  return corner;
}

TEST(Wmma, HasTheArchsArithmetic) {
  // Beside a 1, sm_80 keeps multiples of 2^-24, and sm_90 of 2^-25.
  const Form halves = {f16, f32, f32, {16, 16, 16}};
  EXPECT_EQ(corner_of("sm_80", halves, 0x1p-25), 1);
  EXPECT_EQ(corner_of("sm_90", halves, 0x1p-25), 1 + 0x1p-21F);
}

TEST(Wmma, CutsTf32AfterEachFourTerms) {
  // The first four terms add 1.5 ULP and so do the others. One block of eight would keep all three.
  Matrix a{tf32, true};
  Matrix b{tf32, false};
  Matrix c{f32, true};
  c.set(0, 0, 1);
  for (const unsigned term : {0U, 4U}) {
    a.set(0, term, 0x1.8p-23);
    b.set(term, 0, 1);
  }
  Device device("sm_90");
  float corner = 0;
  std::memcpy(&corner, multiply_on(device, {tf32, f32, f32, {16, 16, 8}}, a, b, c).data(),
              sizeof corner);
  EXPECT_EQ(corner, 1 + 0x1p-22F);
}

struct MathFunction {
  std::string name;
  testing::Big::Unary oracle;
  int lowest_exponent;
  int highest_exponent;
  /// CUDA's documented bounds, in ULP from the correctly rounded value.
  double single_bound;
  double double_bound;
};

// Their long paths use carry chains and the coarse fp64 reciprocals.
TEST(MathFunctions, KeepToTheirDocumentedBounds) {
  const std::vector<MathFunction> functions = {
      {"sin", mpfr_sin, -10, 120, 2, 2},         {"tan", mpfr_tan, -10, 120, 4, 2},
      {"exp", mpfr_exp, -10, 5, 2, 1},           {"log", mpfr_log, -120, 120, 1, 1},
      {"tanh", mpfr_tanh, -10, 4, 2, 1},         {"erf", mpfr_erf, -10, 2, 2, 2},
      {"atan", mpfr_atan, -10, 20, 2, 2},        {"cbrt", mpfr_cbrt, -120, 120, 1, 1},
      {"rsqrt", mpfr_rec_sqrt, -120, 120, 2, 1}, {"asinh", mpfr_asinh, -10, 100, 3, 3}};
  Device device;
  for (const MathFunction& function : functions) {
    for (const Format format : {Format::fp32, Format::fp64}) {
      const bool is_single = format == Format::fp32;
      std::vector<double> inputs(512);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const auto span =
            static_cast<std::size_t>(function.highest_exponent - function.lowest_exponent);
        const double fraction = 1 + static_cast<double>(random_bits(4, i)) * 0x1p-64;
        inputs[i] = round_to(
            format, std::ldexp(fraction, function.lowest_exponent + static_cast<int>(i % span)));
      }
      std::vector<double> outputs(inputs.size());
      const Address address = device.upload(inputs);
      device.launch(function.name + (is_single ? "_f32" : "_f64"), inputs.size(), &address);
      device.download(address, outputs);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const testing::Big exact = testing::Big(inputs[i]).apply(function.oracle);
        ASSERT_LE(ulp_distance(layout(format), outputs[i],
                               is_single ? exact.to_float() : exact.to_double()),
                  is_single ? function.single_bound : function.double_bound)
            << function.name << " in " << name_of(format) << " of " << inputs[i];
      }
    }
  }
}

}  // namespace
}  // namespace ulpgate::ptx
