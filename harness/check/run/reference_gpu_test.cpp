// The CUDA backend on the simulator, beside the CPU.
#include "harness/check/run/reference_gpu.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "harness/verdict/output_judges.h"
#include "harness/verdict/tests/emulated_kernels.h"
#include "harness/verdict/tests/mirrored_backend.h"
#include "harness/verdict/tests/outputs.h"
#include "reference/backend/elementwise.h"

namespace ulpgate::testing {
namespace {

using ::testing::HasSubstr;

std::unique_ptr<Backend> simulated(const std::string& blas = "") {
  std::unique_ptr<Backend> backend = open_cuda_backend(/*is_simulated=*/true, {}, blas);
  backend->begin();
  return backend;
}

Array random_array(Index rows, Index cols, std::uint64_t key) {
  Array values(rows, cols);
  for (Index i = 0; i < values.size(); ++i) {
    values[i] = Draw{key, 0, i, 1, values.size(), 0, 1}.heavy_tailed(1e6);
  }
  return values;
}

void expect_equal(const Array& found, const Array& expected, double tolerance = 0) {
  const Array values = found.on_host();
  ASSERT_EQ(values.size(), expected.size());
  for (Index i = 0; i < values.size(); ++i) {
    ASSERT_TRUE(is_same(values[i], expected[i]) || std::abs(values[i] - expected[i]) <= tolerance)
        << i << ": " << values[i] << " " << expected[i];
  }
}

TEST(CudaBackend, RoundsAndAddsNoiseToTheCpusBits) {
  const auto backend = simulated();
  for (const Index cols : {1, 7, 100, 2100}) {
    Array x = random_array(5, cols, 1);
    std::ranges::copy(std::array{1e-40, -infinity, 7e4, not_a_number}, x.data());
    const auto steps = [](const Array& z) {
      ExactRun survey(Care::full);
      const auto formula = [&](Arithmetic& a) {
        const Array stored = a.store("p", a.exp(a.store("p", z) * 1e-3), Scale::unknown);
        return side_by_side({a.rsqrt(stored), a.row_sum(stored), row_max(stored)});
      };
      formula(survey);
      Noise noise(survey, {Format::fp16, {"p"}}, 3, 4);
      Drift drift(survey, {Format::bf16, {"p"}}, 5);
      return side_by_side({formula(noise), formula(drift)});
    };
    expect_equal(steps(x.on(backend.get())), steps(x));
  }
}

TEST(CudaBackend, MultipliesWithItsOwnKernelAndThroughBlas) {
  for (const std::string blas : {"", ULPGATE_MOCK_BLAS}) {
    const auto backend = simulated(blas);
    const Array a = random_array(70, 37, 1);
    for (const Index cols : {1, 67}) {
      const Array b = random_array(cols, 37, 2);
      const Array there = a.on(backend.get());
      expect_equal(product(there, b), product(a, b), 1e-7);
      expect_equal(product(there, transposed(b), Terms::down_columns, 5, 20),
                   product(a, b, Terms::along_rows, 5, 20), 1e-7);
    }
    const Array vectors = random_array(3, 40, 3);
    expect_equal(grams(vectors.on(backend.get()), 4), grams(vectors, 4), 1e-7);
    if (!blas.empty()) {
      EXPECT_EQ(*static_cast<int*>(::dlsym(::dlopen(blas.c_str(), RTLD_NOW), "products")), 5);
    }
  }
}

/// Right outputs, and for each tensor one with a wrong element and one that is scaled.
std::vector<Tensors> right_and_faulty(const Problem& problem) {
  const Tensors right = rounded_outputs(problem);
  std::vector<Tensors> all = {right};
  for (const auto& [name, tensor] : right) {
    const Index last = tensor.size() - 1;
    all.push_back({{name, altered(tensor, [=](double x, Index flat) {
                      return flat == last ? 2 * x + 1 : x;
                    })}});
    all.push_back({{name, altered(tensor, [](double x, Index) { return 1.1 * x; })}});
  }
  return all;
}

void expect_the_cpus_verdicts(const Problem& problem, const Rule& rule = {}) {
  CheckedBackend backend(simulated());
  Problem there = problem;
  there.inputs = tensors_on(&backend, problem.inputs);
  OutputJudges on_backend(there, rule);
  OutputJudges on_cpu(problem, rule);
  Verdict wanted = Verdict::pass;
  for (const Tensors& outputs : right_and_faulty(problem)) {
    const Judgements found = on_backend.judge_in_place(tensors_on(&backend, outputs));
    const Judgements judged = on_cpu.judge_in_place(outputs, false, {});
    for (const auto& [name, expected] : judged.judgements) {
      SCOPED_TRACE(name + " " + describe_sizes(*problem.op, problem.sizes));
      const Judgement& own = found.judgements.at(name);
      EXPECT_EQ(expected.verdict, wanted);
      EXPECT_EQ(own.verdict, wanted);
      EXPECT_EQ(own.accuracy.histogram, expected.accuracy.histogram);
      // Noise goes by an element's place in its block, and the blocks differ.
      EXPECT_NEAR(own.budget.used(), expected.budget.used(), 0.4 * expected.budget.used());
    }
    wanted = Verdict::fail;
  }
}

class EachOp : public ::testing::TestWithParam<std::string> {};

TEST_P(EachOp, GetsTheCpusVerdictsFromTheCudaBackend) {
  const Op& op = *find_op(GetParam());
  const auto at_small_sizes = [&](const Op& form, const Case& each, Format dtype) {
    Sizes small = each.sizes;
    for (auto& [name, size] : small) {
      size = std::min<Index>(size, name == "batch" || name == "heads" ? 1 : 12);
    }
    if (small.contains("kv_heads")) {
      small["heads"] = 2;
      small["kv_heads"] = 1;
    }
    return case_problem(op, each.name, form.is_backward(), dtype, small);
  };
  for (const Op* form : {&op, find_form(op, {backward_feature})}) {
    if (form == nullptr) {
      continue;
    }
    // The plain case, and the one with most features.
    const std::vector<Case> cases = stress_cases(*form, Format::bf16);
    expect_the_cpus_verdicts(
        at_small_sizes(*form, cases.front(), form == &op ? Format::fp32 : Format::fp16));
    const Case& richest =
        *std::ranges::max_element(cases, {}, [](const Case& each) { return each.features.size(); });
    expect_the_cpus_verdicts(at_small_sizes(*form, richest, Format::bf16));
  }
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const Op& op : all_ops()) {
    if (op.choices.empty()) {  // the CPU judges the others
      names.push_back(op.name);
    }
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(CudaBackend, EachOp, ::testing::ValuesIn(op_names()),
                         [](const auto& each) { return each.param; });

TEST(CudaBackend, ScreensALargeOutputAndTakesRowStatistics) {
  const Op& norm = *find_op("rms_norm");
  const Problem problem =
      case_problem(norm, "normal", false, Format::bf16, {{"rows", 1100}, {"n", 6}});
  expect_the_cpus_verdicts(problem);
  expect_the_cpus_verdicts(problem, {.ulp = 1, .recipe = "", .allow = {}, .forbid = {}});
  expect_the_cpus_verdicts(case_problem(*find_op("attention"), "causal", true, Format::bf16,
                                        {{"heads", 1}, {"seq", 129}, {"dim", 2}}));
}

/// It does one kind of work wrongly.
class Faulty final : public MirroredBackend {
 public:
  /// A function's place in the list, or else one of the other kinds of work.
  explicit Faulty(std::size_t kind) : MirroredBackend(1 << 26), kind_(kind) {}

  void run(const Step& work) override {
    MirroredBackend::run(work);
    const Index count =
        work.rows * (functions::signatures.at(work.function).is_reduction ? 1 : work.cols);
    spoil(work.function, work.results.front(), count);
  }
  void run(const Gather& work) override {
    MirroredBackend::run(work);
    for (Index row = 0; row < work.rows; ++row) {
      spoil(functions::count, work.out + row * work.out_row_step, work.cols);
    }
  }
  void run(const Product& work) override {
    MirroredBackend::run(work);
    spoil(functions::count + 1, work.out, work.batch * work.rows * work.cols);
  }
  void run(const Repeats& work) override {
    MirroredBackend::run(work);
    spoil(functions::count + 2, work.out, work.rows);
  }

  bool has_erred = false;

 private:
  void spoil(std::size_t kind, double* values, Index count) {
    if (kind == kind_) {
      has_erred = true;
      std::for_each(values, values + count,
                    [](double& x) { x = std::isfinite(x) ? x * (1 + 1e-6) + 1e-30 : 0; });
    }
  }

  std::size_t kind_;
};

TEST(CheckedBackend, NoticesAnErrorInAnyKindOfWorkAndLeavesTheVerdictToTheCpu) {
  const Problem problem =
      case_problem(*find_op("rms_norm"), "normal", false, Format::bf16, {{"rows", 1100}, {"n", 6}});
  const Tensors out = {{"out", emulate(problem, {.rounds_inside = true})}};
  int noticed = 0;
  for (std::size_t kind = 0; kind < functions::count + 3; ++kind) {
    auto owned = std::make_unique<Faulty>(kind);
    const Faulty& faulty = *owned;
    ReferenceDevice device("gpu", [&] { return std::move(owned); }, true);
    const Judgement judgement = OutputJudges(problem, {}, {}, &device).judge(out).deciding();
    EXPECT_EQ(judgement.verdict, Verdict::pass);
    EXPECT_EQ(judgement.reference_device, faulty.has_erred ? "cpu" : "gpu") << kind;
    EXPECT_EQ(judgement.reference_note.find("disagrees with the CPU") != std::string::npos,
              faulty.has_erred)
        << kind;
    noticed += faulty.has_erred ? 1 : 0;
  }
  EXPECT_GE(noticed, 35);
}

TEST(CheckedBackend, NoticesAWrongProductOnTheSimulator) {
  ::setenv("MOCK_BLAS_ERROR", "1e-9", 1);
  ReferenceDevice device("sim", [] { return simulated(ULPGATE_MOCK_BLAS); }, true);
  const Problem problem = case_problem(*find_op("linear"), "odd", false, Format::bf16, {});
  const Judgement judgement =
      OutputJudges(problem, {}, {}, &device).judge(rounded_outputs(problem)).deciding();
  ::unsetenv("MOCK_BLAS_ERROR");
  EXPECT_EQ(judgement.verdict, Verdict::pass);
  EXPECT_EQ(judgement.reference_device, "cpu");
  EXPECT_THAT(judgement.reference_note, HasSubstr("it disagrees with the CPU: a product gave"));
}

TEST(ReferenceDevice, WorksInBlocksThatFitAndLeavesAFailureToTheCpu) {
  ReferenceDevice device("gpu", [] { return std::make_unique<MirroredBackend>(1 << 24); }, true);
  for (const auto& [op, sizes] :
       {std::pair("attention", Sizes{{"heads", 1}, {"seq", 300}, {"dim", 8}}),
        {"layer_norm", {{"rows", 1100}, {"n", 40}}}}) {
    const Problem problem = case_problem(*find_op(op), "normal", true, Format::bf16, sizes);
    for (bool is_right = true; const Tensors& outputs : right_and_faulty(problem)) {
      const Judgement judgement = OutputJudges(problem, {}, {}, &device).judge(outputs).deciding();
      EXPECT_EQ(judgement.verdict, is_right ? Verdict::pass : Verdict::fail);
      EXPECT_EQ(judgement.reference_device, is_right ? "gpu" : "cpu");
      EXPECT_EQ(judgement.worst.empty(), std::exchange(is_right, false));
      EXPECT_EQ(judgement.reference_note, "");
    }
  }
}

}  // namespace
}  // namespace ulpgate::testing
