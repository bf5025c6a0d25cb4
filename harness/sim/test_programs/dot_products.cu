// `dot_products FORM ROWS FILE` computes c + a · b for each row with mma.sync, and writes the bits
// of the results to stdout. The file holds the bits of a[ROWS, K], b[ROWS, K] and c[ROWS].
//
// A warp takes 8 rows, which it puts on a diagonal of its 16 x 8 tile.
#include <cstdint>

#include "testing.cuh"

namespace {

using Word = std::uint32_t;

/// A lane's fragments. The shorter forms use the first half of `a` and of `b`, and fp16 sums the
/// first half of `sums`.
struct Fragments {
  Word a[4];
  Word b[2];
  Word sums[4];
};

#define SHORT "{%4, %5}, {%8}"
#define LONG "{%4, %5, %6, %7}, {%8, %9}"
#define SUMS_f32 "{%0, %1, %2, %3}"
#define SUMS_f16 "{%0, %1}"
#define MMA(f, input, sum, k, factors)                                                            \
  asm("mma.sync.aligned.m16n8k" #k ".row.col." #sum "." #input "." #input "." #sum " " SUMS_##sum \
      ", " factors ", " SUMS_##sum ";"                                                            \
      : "+r"((f).sums[0]), "+r"((f).sums[1]), "+r"((f).sums[2]), "+r"((f).sums[3])                \
      : "r"((f).a[0]), "r"((f).a[1]), "r"((f).a[2]), "r"((f).a[3]), "r"((f).b[0]), "r"((f).b[1]))

// Each form: the factors' type, the sums' type, K, and the fragments' length.
#define FORMS_OF_SM_80(FORM) \
  FORM(f16, f32, 8, SHORT)   \
  FORM(f16, f16, 8, SHORT)   \
  FORM(bf16, f32, 8, SHORT)  \
  FORM(tf32, f32, 4, SHORT)  \
  FORM(f16, f32, 16, LONG)   \
  FORM(f16, f16, 16, LONG)   \
  FORM(bf16, f32, 16, LONG)
#define FORMS_OF_SM_89(FORM) \
  FORM(e4m3, f32, 32, LONG)  \
  FORM(e4m3, f16, 32, LONG)  \
  FORM(e5m2, f32, 32, LONG)  \
  FORM(e5m2, f16, 32, LONG)

struct Form {
  const char* name;
  int row_words;  ///< of a, and of b
  int sum_bytes;
};

#define DESCRIBE(input, sum, k, factors) \
  {#input "_" #sum "_" #k, sizeof(factors) == sizeof(LONG) ? 8 : 4, #sum[1] == '3' ? 4 : 2},
const Form forms[] = {FORMS_OF_SM_80(DESCRIBE) FORMS_OF_SM_89(DESCRIBE)};

__device__ void multiply(int form, Fragments& fragments) {
#define RUN_IF_CHOSEN(input, sum, k, factors) \
  if (form-- == 0) {                          \
    MMA(fragments, input, sum, k, factors);   \
  }
  FORMS_OF_SM_80(RUN_IF_CHOSEN)
#if __CUDA_ARCH__ >= 890
  FORMS_OF_SM_89(RUN_IF_CHOSEN)
#endif
}

/// Even blocks use the upper half of the tile, and odd ones the lower.
template <class Sum>
__global__ void dot_products(int form, int row_words, const Word* a, const Word* b, Sum* sums) {
  const unsigned group = threadIdx.x / 4;
  const unsigned member = threadIdx.x % 4;
  const unsigned half = blockIdx.x % 2;
  const unsigned row = blockIdx.x * 8 + group;
  Fragments fragments{};
  for (int part = 0; part < row_words / 4; ++part) {
    fragments.a[2 * part + half] = a[row * row_words + 4 * part + member];
    fragments.b[part] = b[row * row_words + 4 * part + member];
  }
  // A lane holds columns 2 * member and the next, of rows group and group + 8.
  const bool holds_diagonal = member == group / 2;
  const unsigned place = (2 * half + group % 2) * sizeof(Sum);
  if (holds_diagonal) {
    fragments.sums[place / 4] = Word{sums[row]} << (place % 4 * 8);
  }
  multiply(form, fragments);
  if (holds_diagonal) {
    sums[row] = static_cast<Sum>(fragments.sums[place / 4] >> (place % 4 * 8));
  }
}

template <class T>
T* read_array(std::FILE* file, std::size_t count) {
  T* values = managed<T>(count);
  EXPECT(std::fread(values, sizeof(T), count, file) == count);
  return values;
}

template <class Sum>
void run(int form, std::size_t rows, std::FILE* file) {
  const int row_words = forms[form].row_words;
  const Word* a = read_array<Word>(file, rows * row_words);
  const Word* b = read_array<Word>(file, rows * row_words);
  Sum* sums = read_array<Sum>(file, rows);
  dot_products<<<rows / 8, 32>>>(form, row_words, a, b, sums);
  EXPECT_OK(cudaGetLastError());
  EXPECT_OK(cudaDeviceSynchronize());
  std::fwrite(sums, sizeof(Sum), rows, stdout);
}

}  // namespace

int main(int count, char** arguments) {
  EXPECT(count == 4);
  const std::size_t rows = std::strtoul(arguments[2], nullptr, 10);
  std::FILE* file = std::fopen(arguments[3], "rb");
  EXPECT(file != nullptr && rows % 8 == 0);
  int form = 0;
  for (const Form& each : forms) {
    if (std::strcmp(each.name, arguments[1]) == 0) {
      (each.sum_bytes == 4 ? run<std::uint32_t> : run<std::uint16_t>)(form, rows, file);
    }
    ++form;
  }
  std::fclose(file);
}
