#include "harness/bisect/stack/revert.h"

namespace ulpgate::bisect {

void confirm_by_reverting(Result& result, const Plan& plan, Prober& prober) {
  for (Culprit& culprit : result.culprits) {
    if (culprit.revert.commit.empty() || !culprit.regression) {
      continue;
    }
    Subject reverted = result.newer_end;
    Checkout& checkout = reverted.checkouts.at(culprit.revert.member);
    checkout.reverted = culprit.revert.commit;
    checkout.reverted_in = culprit.revert.prefix;
    Regression regression = *culprit.regression;
    regression.horizon = culprit.metric == Metric::time ? regression.horizon : std::nullopt;
    PairComparer comparer(regression, plan, prober);
    const std::string why = "reverting " + short_id(culprit.label);
    try {
      culprit.confirmation = result.seeks_fix ? comparer.compare(result.newer_end, reverted, why)
                                              : comparer.compare(reverted, result.newer_end, why);
    } catch (const Stopped& stopped) {
      note_stop(stopped.why, plan, result);
      return;
    }
  }
}

}  // namespace ulpgate::bisect
