#include "harness/runs/meaning.h"

#include <algorithm>
#include <map>
#include <vector>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/read/scan.h"

namespace ulpgate::runs {
namespace {

constexpr std::string_view step_words =
    "step steps iter iters iteration iterations it its update updates";
constexpr std::string_view validation_words =
    "val valid validation validating validate eval evaluation evaluating test testing dev";

bool is_among(std::string_view word, std::string_view list) {
  for (std::size_t at = list.find(word); at != std::string_view::npos;
       at = list.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) {
      return true;
    }
  }
  return false;
}

/// The words of a name, which can be crossed off as they are understood. Lists of words have
/// spaces between them.
class Words {
 public:
  explicit Words(std::string_view name) : words_(1) {
    char before = ' ';
    for (const char c : replaced(std::string(name), "µ", "u")) {
      const bool is_part = (is_letter(c) && c != '_') || is_digit(c);
      if (!is_part || (c >= 'A' && c <= 'Z' && before >= 'a' && before <= 'z')) {
        words_.emplace_back();
      }
      if (c == '/') {
        words_.insert(words_.end() - 1, "per");
      }
      words_.back() += is_part ? lower_case({&c, 1}) : "";
      before = c;
    }
    std::erase(words_, "");
  }

  /// Returns whether any was there.
  bool take(std::string_view list) {
    return std::erase_if(words_, [&](const std::string& word) { return is_among(word, list); }) > 0;
  }
  std::optional<double> take_unit() {
    std::optional<double> unit;
    std::erase_if(words_, [&](const std::string& word) {
      const std::optional<double> own = word == "min" ? std::nullopt : ms_in(word);
      unit = own ? own : unit;
      return own.has_value();
    });
    return unit;
  }
  /// Whether it has one of `counted`, and later "per" and a unit of time.
  [[nodiscard]] bool is_rate_of(std::string_view counted) const {
    bool has_count = !words_.empty() && words_.front() == "per";  // as in "9.6/s"
    for (std::size_t i = 0; i + 1 < words_.size(); ++i) {
      if (has_count && words_[i] == "per" && ms_in(words_[i + 1])) {
        return true;
      }
      has_count = has_count || is_among(words_[i], counted);
    }
    return false;
  }
  [[nodiscard]] bool empty() const { return words_.empty(); }

 private:
  std::vector<std::string> words_;
};

std::optional<Meaning> meaning_of_loss(Words words, bool is_validation) {
  const bool is_named_loss = words.take("loss losses");
  const bool is_perplexity = !is_named_loss && words.take("ppl perplexity");
  if (!is_named_loss && !is_perplexity && !words.take("xent nll bpb crossentropy") &&
      !(words.take("cross") && words.take("entropy"))) {
    return std::nullopt;
  }
  if (words.take("scale scaler scaling")) {
    return Meaning{Role::loss_scale};
  }
  if (words.take("weight coeff coef min max ppl std best vs final")) {
    return Meaning();
  }
  const bool is_summary = words.take("epoch avg average mean smooth smoothed ema running");
  words.take("train training lm step total reduced global batch iter value metrics main per");
  // Any series that is called a loss comes before these others.
  const int remoteness = (is_named_loss ? 0 : 10) + (is_perplexity ? 2 : 0) + (is_summary ? 1 : 0);
  return Meaning{is_validation ? Role::val_loss : Role::loss, remoteness, !words.empty()};
}

Meaning meaning_of_gradient(Words words) {
  const bool is_norm = words.take("gnorm gradnorm") ||
                       (words.take("grad grads gradient gradients") && words.take("norm"));
  words.take("train training optim optimizer metrics total global l2 2 per step");
  return {is_norm && words.empty() ? Role::grad_norm : Role::none};
}

Meaning meaning_of_counter(Words words) {
  const bool is_global = words.take("global");
  words.take("trainer train training num number no per");
  if (words.take(step_words)) {
    return {words.empty() ? Role::step : Role::none, is_global ? 0 : 1};
  }
  if (words.take("batch")) {
    words.take("idx");
    return {words.empty() ? Role::step : Role::none, 2};
  }
  return {words.take("epoch") && words.empty() ? Role::epoch : Role::none};
}

Meaning meaning_of_speed(Words words) {
  if (words.is_rate_of(step_words) ||
      words.is_rate_of(
          "t tok toks token tokens sample samples examples image images img imgs words "
          "seqs sequences batch batches frames")) {
    return {words.take("max vs") ? Role::none : Role::throughput};
  }
  if (words.take("min max vs")) {
    return {};
  }
  if (words.take("throughput tps wps ips sps ups")) {
    return {Role::throughput};
  }
  Meaning meaning{Role::time};
  const std::optional<double> unit = words.take_unit();
  meaning.to_ms = unit.value_or(meaning.to_ms);
  meaning.is_part = words.take("forward backward fwd bwd");
  const bool is_named_dt = words.take("dt");
  const bool is_of_step = words.take(step_words) || words.take("batch took") || is_named_dt;
  const bool runs_on = words.take("elapsed runtime total cumulative");
  const bool is_time = words.take("time timing duration latency") || runs_on || is_named_dt;
  words.take("train training perf metrics in end to per wall avg mean");
  meaning.is_unsure = !is_of_step && !meaning.is_part;
  meaning.role = runs_on && meaning.is_unsure ? Role::clock : Role::time;
  meaning.remoteness = is_of_step ? 0 : 1;
  return (unit || is_time) && words.empty() ? meaning : Meaning();
}

Role role_of_label(const std::string& name) {
  for (const auto& [role, names] :
       {std::pair<Role, std::string_view>(Role::rank, "rank global_rank local_rank"),
        {Role::split, "split phase mode stage set subset"},
        {Role::key, "key metric metric_name name tag variable"},
        {Role::run, "run run_id run_uuid run_name"}}) {
    if (!name.empty() && is_among(replaced(name, " ", "_"), names)) {
      return role;
    }
  }
  return Role::none;
}

}  // namespace

Meaning meaning_of(std::string_view name) {
  std::string_view metric = run_and_metric(name).second;
  // DeepSpeed's tags say that their steps are counted in samples. Its "step" is the optimiser's.
  if (constexpr std::string_view tag = "Train/Samples/"; metric.starts_with(tag)) {
    metric.remove_prefix(tag.size());
    if (metric == "elapsed_time_ms_step") {
      return {.role = Role::time, .to_ms = 1, .is_part = true};
    }
  }
  const std::string lower = lower_case(metric);
  if (lower == "value" || lower == "metric_value") {
    // TensorBoard exports one tag under this name.
    return {
        .role = metric == "Value" ? Role::loss : Role::none, .is_special = true, .is_value = true};
  }
  if (const Role role = role_of_label(lower); role != Role::none || lower == "wall time") {
    return {role};
  }
  Words words(metric);
  const bool is_validation = words.take(validation_words);
  if (const std::optional<Meaning> loss = meaning_of_loss(words, is_validation)) {
    return *loss;
  }
  for (const auto read : {meaning_of_gradient, meaning_of_counter, meaning_of_speed}) {
    if (const Meaning meaning = read(words); meaning.role != Role::none && !is_validation) {
      return meaning;
    }
  }
  return {};
}

Role role_named(std::string_view name) {
  using Entry = std::pair<std::string_view, Role>;
  static const std::vector<Entry> roles = {
      {"loss", Role::loss},      {"val_loss", Role::val_loss}, {"grad_norm", Role::grad_norm},
      {"step_time", Role::time}, {"clock", Role::clock},       {"throughput", Role::throughput},
      {"step", Role::step},      {"other", Role::none}};
  const auto found = std::ranges::find(roles, name, &Entry::first);
  if (found == roles.end()) {
    throw Error("unknown role '" + std::string(name) + "'. The roles are " +
                join(roles, &Entry::first) + ".");
  }
  return found->second;
}

bool names_validation(std::string_view text) {
  return Words(text).take(validation_words);
}

std::optional<double> ms_in(std::string_view unit) {
  static const std::map<std::string_view, double> units = {
      {"ns", 1e-6},    {"us", 1e-3},     {"µs", 1e-3},        {"usec", 1e-3},  {"ms", 1},
      {"msec", 1},     {"millis", 1},    {"milliseconds", 1}, {"s", 1e3},      {"sec", 1e3},
      {"secs", 1e3},   {"second", 1e3},  {"seconds", 1e3},    {"min", 6e4},    {"mins", 6e4},
      {"minute", 6e4}, {"minutes", 6e4}, {"hour", 3.6e6},     {"hours", 3.6e6}};
  const auto found = units.find(unit);
  return found == units.end() ? std::nullopt : std::optional(found->second);
}

std::optional<double> duration_in(std::string_view text) {
  const bool is_clock = contains(text, ":");
  double total = 0;
  do {
    const std::optional<double> number = take_number(text);
    const std::size_t end = std::min(text.find_first_of("0123456789"), text.size());
    const std::string_view unit = trimmed(text.substr(0, std::min(end, text.find('/'))));
    const std::optional<double> scale =
        unit == "h" || unit == "m" ? ms_in(unit == "h" ? "hour" : "min") : ms_in(unit);
    if (!number || (is_clock ? !unit.empty() && unit != ":" : !scale)) {
      return std::nullopt;
    }
    total = is_clock ? 60 * total + 1000 * *number : total + *number * scale.value_or(0);
    text.remove_prefix(end);
  } while (!text.empty());
  return total;
}

std::optional<double> time_in(std::string_view text, const Meaning& meaning) {
  const std::optional<double> ms =
      meaning.role == Role::time || meaning.role == Role::clock ? duration_in(text) : std::nullopt;
  return ms ? std::optional(*ms / meaning.to_ms) : std::nullopt;
}

std::pair<std::string_view, std::string_view> run_and_metric(std::string_view name) {
  const std::size_t dash = name.rfind(" - ");
  return dash == std::string_view::npos ? std::pair(std::string_view(), name)
                                        : std::pair(name.substr(0, dash), name.substr(dash + 3));
}

}  // namespace ulpgate::runs
