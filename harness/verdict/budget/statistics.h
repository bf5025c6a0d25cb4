// The thresholds of the budget's tests.
#pragma once

namespace ulpgate {

/// The nominal rate at which one test fails a correct kernel.
inline constexpr double false_alarm_rate = 1e-9;
inline constexpr int noise_replays = 32;
inline constexpr int drift_replays = 8;

/// How many standard deviations, as estimated from the replays, the largest of `comparisons`
/// errors may reach.
double deviations_allowed(double comparisons);

/// How far the root mean square of `count` correlated unit errors may exceed 1, in the largest of
/// `comparisons` such groups. `trace_of_square` is tr(C²) for their correlation matrix C.
double rms_allowed(double count, double trace_of_square, double comparisons);

}  // namespace ulpgate
