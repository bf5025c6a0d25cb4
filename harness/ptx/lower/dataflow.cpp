#include "harness/ptx/lower/dataflow.h"

#include <algorithm>

namespace ulpgate::ptx {

Dataflow::Dataflow(const Draft& draft) : draft_(draft), nodes_(draft.program.steps.size()) {
  link_reads();
  find_known_values();
}

std::uint32_t Dataflow::register_of(Read read) const {
  const Step& step = draft_.program.steps[read.step];
  return read.operand == step.count ? step.guard : step.operands.at(read.operand);
}

std::optional<std::size_t> Dataflow::writer_of(Read read) const {
  const std::uint32_t writer = nodes_[read.step].writers[read.operand];
  return writer == nobody ? std::nullopt : std::optional<std::size_t>(writer);
}

Known Dataflow::known(Read read) const {
  if (const auto writer = writer_of(read)) {
    return nodes_[*writer].known;
  }
  const auto constant = draft_.values.find(register_of(read));
  const bool is_uniform = constant != draft_.values.end() &&
                          std::ranges::count(constant->second, constant->second[0]) == warp_size;
  return is_uniform ? Known::at_compile_time : Known::at_run_time;
}

// A register that is written once has that writer everywhere. Compilers emit most of them so. The
// others are followed only within a basic block.
void Dataflow::link_reads() {
  const std::vector<Step>& steps = draft_.program.steps;
  const std::vector<std::uint32_t> blocks = basic_blocks(steps);
  std::vector<std::vector<std::uint32_t>> writes(draft_.slots.size());
  for (std::uint32_t at = 0; at < steps.size(); ++at) {
    for (std::size_t i = 0; i < steps[at].outputs; ++i) {
      writes[steps[at].operands.at(i)].push_back(at);
    }
  }

  std::vector<bool> is_read_across_blocks(writes.size());
  const auto link = [&](Read read) {
    const std::uint32_t number = register_of(read);
    const std::vector<std::uint32_t>& all = writes[number];
    const auto next = std::ranges::lower_bound(all, read.step);
    const bool is_near = next != all.begin() && blocks[next[-1]] == blocks[read.step];
    if (!is_near && (all.size() != 1 || blocks[all[0]] == blocks[read.step])) {
      is_read_across_blocks[number] = true;
      return;
    }
    const std::uint32_t writer = is_near ? next[-1] : all[0];
    nodes_[read.step].writers[read.operand] = writer;
    nodes_[writer].reads.push_back(read);
    // Some lanes may have skipped the write, and still hold a value from another block.
    if (steps[writer].guard != Step::unguarded) {
      is_read_across_blocks[number] = true;
    }
  };
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const std::size_t end = steps[at].count + (steps[at].guard == Step::unguarded ? 0 : 1);
    nodes_[at].writers.assign(end, nobody);
    for (std::size_t i = steps[at].outputs; i < end; ++i) {
      link({at, i});
    }
  }
  for (std::size_t number = 0; number < writes.size(); ++number) {
    mark_escapes(writes[number], is_read_across_blocks[number], blocks);
  }
}

void Dataflow::mark_escapes(const std::vector<std::uint32_t>& writes, bool is_read_across_blocks,
                            const std::vector<std::uint32_t>& blocks) {
  for (std::size_t i = 0; i < writes.size(); ++i) {
    const bool is_last = i + 1 == writes.size() || blocks[writes[i + 1]] != blocks[writes[i]];
    if (is_last ? is_read_across_blocks
                : draft_.program.steps[writes[i + 1]].guard != Step::unguarded) {
      nodes_[writes[i]].escapes = true;
    }
  }
}

void Dataflow::find_known_values() {
  const std::vector<Step>& steps = draft_.program.steps;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const Step& step = steps[at];
    Node& node = nodes_[at];
    if (step.guard != Step::unguarded) {
      node.has_fixed_guard = known({at, step.count}) == Known::at_compile_time;
      continue;
    }
    Known inputs = step.count > step.outputs ? Known::at_compile_time : Known::at_run_time;
    for (std::size_t i = step.outputs; i < step.count; ++i) {
      inputs = std::max(inputs, known({at, i}));
    }
    const bool passes_on = step.fusion == Fusion::copy || step.fusion == Fusion::negate;
    if (inputs == Known::at_compile_time && step.space == Space::parameter) {
      node.known = Known::at_launch;
    } else if (passes_on || (inputs == Known::at_compile_time && only_computes(step))) {
      node.known = inputs;
    }
  }
}

}  // namespace ulpgate::ptx
