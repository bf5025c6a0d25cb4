// A transformer's ops, at its own shapes.
#pragma once

#include "harness/check/plan/suite.h"

namespace ulpgate {

struct Model {
  std::vector<Layer> layers;
  std::optional<Format> dtype;
};

/// `name` is a preset, a Hugging Face config.json or its folder. The shapes are those of one of
/// `ranks` tensor-parallel ranks. Without `tokens`, it takes the model's context, up to 2,048.
Model read_model(const std::string& name, Index ranks, std::optional<Index> tokens);

/// Halves the sizes that would take the simulator minutes, or any device too much memory, and
/// narrows windows to what is left. `notes` gets that, and the layers' own.
void fit_layers(std::vector<Layer>& layers, bool is_for_simulator, std::vector<std::string>& notes);

}  // namespace ulpgate
