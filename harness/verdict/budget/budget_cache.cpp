#include "harness/verdict/budget/budget_cache.h"

#include <algorithm>
#include <cstring>

#include "harness/base/error.h"
#include "harness/base/hash.h"

namespace ulpgate {
namespace {

constexpr std::size_t largest_file = 128U << 20U;
constexpr std::size_t hash_length = 32;

class Writer {
 public:
  template <class T>
  void put(const T& value) {
    put_bytes(std::span(&value, 1));
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(values.size());
    put_bytes(std::span(values));
  }
  void put(const Array& values) {
    put(values.rows());
    put(values.cols());
    put_bytes(std::span(values.data(), static_cast<std::size_t>(values.size())));
  }

  std::vector<std::byte> bytes;

 private:
  template <class T>
  void put_bytes(std::span<const T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes.insert(bytes.end(), std::as_bytes(values).begin(), std::as_bytes(values).end());
  }
};

class Reader {
 public:
  explicit Reader(ByteSpan bytes) : rest_(bytes) {}

  template <class T>
  T take() {
    T value{};
    fill(std::span(&value, 1));
    return value;
  }
  template <class T>
  std::vector<T> take_vector() {
    std::vector<T> values(take<std::size_t>());
    fill(std::span(values));
    return values;
  }
  Array take_array() {
    const auto rows = take<Index>();
    Array values(rows, take<Index>());
    fill(std::span(values.data(), static_cast<std::size_t>(values.size())));
    return values;
  }

 private:
  template <class T>
  void fill(std::span<T> values) {
    if (values.size_bytes() > rest_.size()) {
      throw Error("a cached budget ends early");
    }
    std::copy_n(rest_.begin(), values.size_bytes(), std::as_writable_bytes(values).begin());
    rest_ = rest_.subspan(values.size_bytes());
  }

  ByteSpan rest_;
};

}  // namespace

std::optional<DerivedBudget> load_budget(const Path& path) {
  try {
    const MappedFile file = map_file(path);
    const ByteSpan bytes(file.data.get(), file.size);
    if (bytes.size() < hash_length ||
        std::memcmp(hash_of(bytes.subspan(hash_length)).data(), bytes.data(), hash_length) != 0) {
      return std::nullopt;
    }
    Reader reader(bytes.subspan(hash_length));
    DerivedBudget budget;
    budget.overall = reader.take<Limits>();
    budget.signal = reader.take<double>();
    budget.is_below_noise = reader.take<bool>();
    for (auto count = reader.take<std::size_t>(); count > 0; --count) {
      KnownBlock& block = budget.sample.emplace_back();
      block.rows = reader.take_vector<Index>();
      block.budgets.dtype = reader.take<Format>();
      block.budgets.rows = reader.take_vector<RowBudgets::Row>();
      for (const auto member : RowBudgets::arrays) {
        block.budgets.*member = reader.take_array();
      }
      block.recipes.resize(reader.take<std::size_t>());
      std::ranges::generate(block.recipes, [&] { return reader.take_array(); });
    }
    return budget;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void store_budget(const Path& path, const DerivedBudget& budget) {
  Writer writer;
  writer.put(budget.overall);
  writer.put(budget.signal);
  writer.put(budget.is_below_noise);
  writer.put(budget.sample.size());
  for (const KnownBlock& block : budget.sample) {
    writer.put(block.rows);
    writer.put(block.budgets.dtype);
    writer.put(block.budgets.rows);
    for (const auto member : RowBudgets::arrays) {
      writer.put(block.budgets.*member);
    }
    writer.put(block.recipes.size());
    std::ranges::for_each(block.recipes, [&](const Array& values) { writer.put(values); });
    if (writer.bytes.size() > largest_file) {
      return;
    }
  }
  const std::string hash = hash_of(writer.bytes);
  try {
    write_atomically(path, {std::as_bytes(std::span(hash)), writer.bytes});
  } catch (const Error&) {
    return;  // the next run derives it again
  }
}

}  // namespace ulpgate
