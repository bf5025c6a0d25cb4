// A model's layers, made to fit the device and the tokens that they run with.
#include <algorithm>

#include "harness/check/plan/model.h"

namespace ulpgate {
namespace {

double elements_of(const Input& input, const Sizes& sizes) {
  return static_cast<double>(
      Tensor(Format::fp32, shape_of(input.dimensions, sizes), nullptr).size());
}

/// In multiply-adds on tensor cores, of which the simulator does some hundreds in the time that one
/// element takes.
double work_of(const Layer& layer) {
  constexpr double per_element = 200;
  const Op& op = *layer.op;
  const double products = op.flops == nullptr ? 0 : op.flops(layer.shape, {{"causal", false}}) / 2;
  // Attention's features run on CUDA cores.
  const bool is_slow = layer.shape.contains("value_dim") || layer.settings.contains("window") ||
                       layer.settings.contains("softcap") || layer.features.contains("sinks");
  return per_element * elements_of(op.inputs.front(), layer.shape) + products * (is_slow ? 16 : 1);
}

bool cut_tokens(Layer& layer) {
  constexpr double max_work = 2e9;
  constexpr Index fewest_tokens = 16;
  Index& tokens = layer.shape.at(layer.tokens);
  const Index before = tokens;
  while (tokens >= 2 * fewest_tokens && work_of(layer) > max_work) {
    tokens /= 2;
  }
  return tokens != before;
}

bool cut_width(Layer& layer, double max_weights) {
  if (layer.width.empty()) {
    return false;
  }
  Index& width = layer.shape.at(layer.width);
  const Index before = width;
  while (width > 2 && elements_of(layer.op->inputs.at(1), layer.shape) > max_weights) {
    width = (width + 1) / 2;
  }
  return width != before;
}

/// A window that holds every key would test nothing.
bool cut_window(Layer& layer) {
  const auto window = layer.settings.find("window");
  if (window == layer.settings.end()) {
    return false;
  }
  const Index most = layer.shape.at("seq") / 2;
  IntegerPair ends = std::get<IntegerPair>(
      parse_attributes(*find_form(*layer.op, {"window"}), layer.settings).at("window"));
  const bool is_too_wide = ends[0] > most;
  ends = {std::min<Index>(ends[0], most), std::min<Index>(ends[1], most)};
  window->second = to_text(ends);
  return is_too_wide;
}

}  // namespace

void fit_layers(std::vector<Layer>& layers, bool is_for_simulator,
                std::vector<std::string>& notes) {
  constexpr double max_simulated_weights = 1 << 23;
  constexpr double max_experts_weights = 1 << 29;
  const auto note_if = [&](bool holds, const std::string& note) {
    if (holds && std::ranges::count(notes, note) == 0) {
      notes.push_back(note);
    }
  };
  for (Layer& layer : layers) {
    if (is_for_simulator) {
      const bool is_narrowed = cut_width(layer, max_simulated_weights);
      note_if(cut_tokens(layer) || is_narrowed,
              "On the simulator, the model's larger ops get fewer tokens, classes or experts. "
              "--tokens N sets the tokens, and keeps the classes.");
    } else if (layer.width == "groups") {
      note_if(cut_width(layer, max_experts_weights),
              "To fit the memory, grouped_linear gets some of the model's experts.");
    }
    note_if(cut_window(layer),
            "The model's window is narrowed to half of the tokens, so that it hides some keys.");
    note_if(!layer.note.empty(), layer.note);
  }
}

}  // namespace ulpgate
