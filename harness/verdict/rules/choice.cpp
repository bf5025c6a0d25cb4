#include "harness/verdict/rules/choice.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/verdict/budget/formula_source.h"
#include "harness/verdict/diagnosis/diagnosis.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

constexpr int max_varied_steps = 10;

bool has_wrong(const Array& fits) {
  return std::any_of(fits.data(), fits.data() + fits.size(), [](double fit) { return fit == 0; });
}

/// For each element of a block: 1 if it is right, 0 if it is wrong, and NaN if that cannot be told.
Array fits_in(const Op& op, const Slice& slice, Format storage, const Points& allowed) {
  ExactRun survey(Care::full);
  const Array exact = op.misfit(survey, slice);
  Array fits = map(exact, [](double misfit) {
    return std::isnan(misfit) ? misfit : static_cast<double>(misfit == 0);
  });
  for (const Points& order : permitted_orders(op, allowed)) {
    // A misfit is monotonic in the error of each step, so its extremes lie at the corners.
    for (std::uint64_t corner = 0, corners = 1; corner < corners && has_wrong(fits); ++corner) {
      Drift drift(survey, {storage, order}, corner);
      const Array moved = op.misfit(drift, slice);
      for (Index i = 0; i < fits.size(); ++i) {
        const bool passes_zero = order.empty() &&
                                 std::signbit(moved[i]) != std::signbit(exact[i]) &&
                                 std::isfinite(moved[i]);
        fits[i] = fits[i] == 0 && (moved[i] == 0 || passes_zero) ? 1 : fits[i];
      }
      corners = 1ULL << static_cast<unsigned>(std::min(drift.steps(), max_varied_steps));
    }
  }
  return fits;
}

struct JudgedBlock {
  Rows rows;
  Array fits;
  Array expected;
};

/// Those that make every element of some wrong blocks right, and of some right ones.
std::vector<Cause> causes_of(const Slicer& slicer, const Points& allowed,
                             std::vector<JudgedBlock> blocks) {
  constexpr std::size_t max_tried = 4;
  constexpr std::size_t max_offered = 3;
  std::ranges::stable_partition(blocks,
                                [](const JudgedBlock& each) { return has_wrong(each.fits); });
  blocks.resize(std::min(blocks.size(), max_tried));
  const Problem& problem = slicer.problem();
  const Op& op = *problem.op;
  const Format storage = storage_format(problem);
  std::vector<Cause> causes;
  for (const Mistake& mistake :
       mistakes_of(op, {problem.sizes, problem.attributes, storage, op.features}, allowed)) {
    Points wider = allowed;
    wider.insert(mistake.point);
    const Op mistaken = mistake.point.empty() ? with_mistake(op, mistake) : op;
    if (mistake.evidence == Evidence::errors &&
        std::ranges::none_of(blocks, [&](const JudgedBlock& each) {
          return has_wrong(fits_in(mistaken, slicer.slice(each.rows), storage, wider));
        })) {
      causes.push_back(cause_of(mistake, op));
    }
  }
  // A further rounding lets more pass than it explains.
  if (std::ranges::any_of(causes, &std::string::empty, &Cause::point)) {
    std::erase_if(causes, [](const Cause& each) { return !each.point.empty(); });
  }
  return causes.size() > max_offered ? std::vector<Cause>() : causes;
}

void describe_failure(const Slicer& slicer, const std::vector<JudgedBlock>& blocks,
                      const Tensor& out, bool was_filled, Judgement& judgement) {
  constexpr double gross_share = 4;
  constexpr std::size_t max_shown = 3;
  const auto visit_rows = [&](const Budget::RowVisitor& visit) {
    for (const JudgedBlock& block : blocks) {
      const Array values = out.gather(block.rows);
      const Array shares = equal(block.fits, 0) * gross_share;
      for (Index place = 0; const Index row : block.rows) {
        visit(row, values.row(place), block.expected.row(place), shares.row(place));
        ++place;
      }
    }
  };
  visit_rows([&](Index row, auto values, auto expected, auto shares) {
    for (std::size_t j = 0; j < shares.size() && judgement.worst.size() < max_shown; ++j) {
      if (const Index flat = row * out.cols() + static_cast<Index>(j); shares[j] > 0) {
        judgement.worst.push_back(
            {flat, 1, out.coordinates(flat), values[j], expected[j], not_a_number});
      }
    }
  });
  judgement.verdict = Verdict::fail;
  judgement.budget[Test::element] = infinity;
  judgement.location =
      locate_errors(form_of(slicer), visit_rows, out, was_filled && is_real(out.format()));
  judgement.reason =
      fmt::format("{} of {} {} not what a correct kernel can give, whichever way it breaks ties",
                  with_commas(judgement.mismatches), counted(out.size(), "element"),
                  judgement.mismatches == 1 ? "is" : "are");
}

}  // namespace

Judgement judge_choice(const Problem& problem, const Points& allowed, bool was_filled,
                       bool seeks_causes) {
  const Op& op = *problem.op;
  const Tensor& out = problem.inputs.at(op.output);
  const Slicer slicer(problem);
  std::vector<JudgedBlock> blocks;
  for (Rows& rows : slicer.blocks(slicer.all_rows())) {
    blocks.push_back({std::move(rows), {}, {}});
  }
  Judgement judgement;
  std::mutex mutex;
  parallel_for(blocks.size(), [&](std::size_t number) {
    JudgedBlock& block = blocks[number];
    const Slice slice = slicer.slice(block.rows);
    Arithmetic exact;
    block.expected = op.formula(exact, slice);
    block.fits = fits_in(op, slice, storage_format(problem), allowed);
    const auto count = [](const Array& flags) {
      return static_cast<Index>(row_totals(flags.reshaped(1, flags.size()))[0]);
    };
    const Index same = count(equal(block.expected, out.gather(block.rows)));
    const Index wrong = count(equal(block.fits, 0));
    const Index undecided = block.fits.size() - wrong - count(equal(block.fits, 1));
    const std::scoped_lock lock(mutex);
    judgement.accuracy.correctly_rounded += same;
    judgement.mismatches += wrong;
    judgement.budget.undecidable += undecided;
  });
  judgement.accuracy.elements = out.size();
  judgement.rows = judgement.budget.rows = slicer.rows();
  judgement.budget.judged = out.size() - judgement.budget.undecidable;
  if (judgement.mismatches > 0) {
    describe_failure(slicer, blocks, out, was_filled, judgement);
    judgement.causes = seeks_causes ? causes_of(slicer, allowed, blocks) : std::vector<Cause>();
  } else if (judgement.budget.undecidable > 0) {
    judgement.verdict = Verdict::inconclusive;
    judgement.reason = "nothing says what " + counted(judgement.budget.undecidable, "element") +
                       " should be, since the inputs have a NaN or an infinity there";
  }
  return judgement;
}

}  // namespace ulpgate
