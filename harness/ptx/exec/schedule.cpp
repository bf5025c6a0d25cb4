#include "harness/ptx/exec/schedule.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>

#include "harness/base/parallel.h"
#include "harness/ptx/exec/cluster_runner.h"

namespace ulpgate::ptx {
namespace {

/// The program under test may have changed how its threads round or flush.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

/// Blocks change places only among as many as are resident at once, so that one may wait for an
/// earlier one, as on a GPU. In the schedules, a cluster takes the place of its blocks.
class BlockOrder {
 public:
  explicit BlockOrder(const Grid& grid)
      : grid_(grid),
        resident_(std::max<std::uint64_t>(
            1,
            max_resident(grid.program, grid.launch, grid.options.arch) / grid.cluster_blocks())) {}

  [[nodiscard]] std::uint64_t resident() const { return resident_; }
  [[nodiscard]] std::uint64_t left() const {
    return grid_.launch.blocks() / grid_.cluster_blocks() - given_;
  }

  std::uint64_t next() {
    if (given_ % resident_ == 0) {
      window_.resize(std::min(resident_, left()));
      std::iota(window_.begin(), window_.end(), given_);
      if (grid_.options.schedule_seed != 0) {
        shuffle(window_, random_bits(grid_.options.schedule_seed, ~given_));
      }
      // Only where their order can change a sum does it turn with that of the warps.
      if (grid_.options.warp_order == WarpOrder::reverse && grid_.program.has_float_atomics) {
        std::ranges::reverse(window_);
      }
    }
    return window_[given_++ % resident_];
  }

 private:
  const Grid& grid_;
  std::uint64_t resident_;
  std::uint64_t given_ = 0;
  std::vector<std::uint64_t> window_;
};

void print(const Launch& launch, const std::string& text) {
  if (text.empty()) {
    return;
  }
  if (launch.print) {
    launch.print(text);
  } else {
    std::fwrite(text.data(), 1, text.size(), stdout);
  }
}

/// For blocks that have no way to wait for each other. Those of a wave run at once, on all threads.
/// Each sees memory as it was before the wave, and its own stores, which land in order afterwards.
class WaveSchedule {
 public:
  explicit WaveSchedule(Grid& grid)
      : grid_(grid),
        order_(grid),
        runners_(grid.options.threads == 0 ? core_count() : grid.options.threads),
        buffers_(std::min(order_.left(), largest_wave)),
        logs_(buffers_.size()) {}

  Counts run() {
    Counts counts;
    while (order_.left() > 0) {
      std::vector<Outcome> wave(next_size());
      for (Outcome& outcome : wave) {
        outcome.cluster = order_.next();
      }
      run_wave(wave);
      if (has_unlogged_reads(wave)) {
        std::ranges::for_each(buffers_, &WriteBuffer::clear);
        run_wave(wave);
      }
      for (std::size_t place = 0; const Outcome& outcome : wave) {
        print(grid_.launch, outcome.printed);
        if (outcome.fault) {
          throw Fault(*outcome.fault);
        }
        if (grid_.races) {
          grid_.races->finish(logs_[place++]);
        }
        counts += outcome.counts;
      }
      commit(std::span(buffers_).first(wave.size()));
    }
    return counts;
  }

 private:
  static constexpr std::uint64_t largest_wave = 256;

  struct Outcome {
    std::uint64_t cluster = 0;
    Counts counts;
    std::string printed;
    std::optional<Fault> fault;
  };

  /// A seed also decides which blocks see each other's stores.
  [[nodiscard]] std::size_t next_size() const {
    const std::uint64_t most = std::min(order_.left(), largest_wave);
    const std::uint64_t seed = grid_.options.schedule_seed;
    return seed == 0 ? most : 1 + random_bits(~seed, order_.left()) % most;
  }

  /// Whether the wave read a region that it turns out to write, and so must run again to log that.
  bool has_unlogged_reads(const std::vector<Outcome>& wave) {
    return grid_.races &&
           std::ranges::none_of(wave, [](const Outcome& each) { return each.fault.has_value(); }) &&
           grid_.races->learn_written_regions(std::span(logs_).first(wave.size()));
  }

  void run_wave(std::vector<Outcome>& wave) {
    std::atomic<std::size_t> next = 0;
    const std::size_t threads = std::min(runners_.size(), wave.size());
    parallel_for(threads, [&](std::size_t thread) {
      const DefaultArithmetic arithmetic;
      std::unique_ptr<ClusterRunner>& runner = runners_[thread];
      runner = runner ? std::move(runner) : std::make_unique<ClusterRunner>(grid_);
      for (std::size_t place = next++; place < wave.size(); place = next++) {
        Outcome& outcome = wave[place];
        try {
          runner->start(outcome.cluster, buffers_[place], logs_[place]);
          runner->run();
        } catch (const Fault& fault) {
          next = wave.size();
          outcome.fault = fault;
        }
        outcome.counts = runner->counts();
        outcome.printed = runner->take_printed();
      }
    });
  }

  void commit(std::span<WriteBuffer> buffers) {
    constexpr std::size_t lines_worth_a_thread = 4096;
    std::size_t lines = 0;
    for (const WriteBuffer& buffer : buffers) {
      buffer.commit_blames(grid_.memory);
      lines += buffer.line_count();
    }
    const auto parts = std::clamp<std::size_t>(lines / lines_worth_a_thread, 1, runners_.size());
    parallel_for(parts, [&](std::size_t part) {
      for (const WriteBuffer& buffer : buffers) {
        buffer.commit_lines(grid_.memory, part, parts);
      }
    });
    std::ranges::for_each(buffers, &WriteBuffer::clear);
  }

  Grid& grid_;
  BlockOrder order_;
  std::vector<std::unique_ptr<ClusterRunner>> runners_;  ///< by thread
  std::vector<WriteBuffer> buffers_;                     ///< by place in the wave
  std::vector<AccessLog> logs_;                          ///< the same
};

/// For blocks that communicate. They run on one thread and see all stores at once. One that does
/// not end soon stays resident, while the next ones start.
class SerialSchedule {
 public:
  explicit SerialSchedule(Grid& grid) : grid_(grid), order_(grid) {}

  Counts run() {
    const DefaultArithmetic arithmetic;
    constexpr std::size_t max_held_lines = 4096;
    while (order_.left() > 0 || !waiting_.empty()) {
      give_turn(has_room() ? admit() : take_waiting());
      if (writes_.line_count() > max_held_lines) {
        commit_writes();
      }
    }
    commit_writes();
    return counts_;
  }

 private:
  using Runner = std::unique_ptr<ClusterRunner>;

  void commit_writes() {
    writes_.commit_blames(grid_.memory);
    writes_.commit_lines(grid_.memory, 0, 1);
    writes_.clear();
  }

  [[nodiscard]] bool has_room() const {
    return order_.left() > 0 && waiting_.size() < order_.resident();
  }

  Runner admit() {
    Runner runner = spare_ ? std::move(spare_) : std::make_unique<ClusterRunner>(grid_);
    runner->start(order_.next(), writes_, logs_[runner.get()]);
    return runner;
  }

  Runner take_waiting() {
    const bool is_proven = std::ranges::all_of(waiting_, &ClusterRunner::is_circling);
    if (is_proven || idle_instructions_ > grid_.options.instruction_limit) {
      // The others may be waiting for one that waits for the host.
      const auto first = std::ranges::find_if(waiting_, &ClusterRunner::polls_host);
      throw(first == waiting_.end() ? waiting_.front() : *first)->endless(is_proven);
    }
    Runner runner = std::move(waiting_.front());
    waiting_.pop_front();
    return runner;
  }

  void give_turn(Runner runner) {
    const std::uint64_t instructions = runner->counts().instructions;
    const std::uint64_t changes = writes_.changes;
    bool has_ended = false;
    try {
      has_ended = runner->run();
    } catch (const Fault&) {
      print(grid_.launch, runner->take_printed());
      throw;
    }
    print(grid_.launch, runner->take_printed());
    // Only waiting counts: blocks that compute for long before their first store are not idle.
    const bool is_idle = !has_ended && changes == writes_.changes && runner->has_polled();
    idle_instructions_ =
        is_idle ? idle_instructions_ + runner->counts().instructions - instructions : 0;
    if (has_ended) {
      if (grid_.races) {
        grid_.races->finish(logs_.at(runner.get()));
      }
      counts_ += runner->counts();
      spare_ = std::move(runner);
    } else {
      waiting_.push_back(std::move(runner));
    }
  }

  Grid& grid_;
  BlockOrder order_;
  WriteBuffer writes_;
  std::deque<Runner> waiting_;
  Runner spare_;
  std::map<const ClusterRunner*, AccessLog> logs_;
  Counts counts_;
  std::uint64_t idle_instructions_ = 0;  ///< of all blocks, since one last got anywhere
};

}  // namespace

std::uint64_t max_resident(const Program& program, const Launch& launch, const Arch& arch) {
  return std::uint64_t{
             resident_blocks(program, launch.threads(), launch.dynamic_shared_bytes, arch)} *
         static_cast<std::uint64_t>(arch.multiprocessors);
}

Counts run_blocks(const Program& program, const Launch& launch, GlobalMemory& memory,
                  const Options& options) {
  Grid grid{program, launch, options, memory, std::vector<std::byte>(program.parameter_bytes)};
  for (std::size_t i = 0; i < program.parameters.size(); ++i) {
    std::memcpy(grid.parameters.data() + program.parameters[i].offset, launch.arguments[i],
                program.parameters[i].bytes);
  }
  grid.cluster = cluster_of(program, launch).value_or(grid.cluster);
  if (launch.is_cooperative) {
    // Cooperative groups expect its size, and then a counter for their barrier.
    constexpr std::array<std::uint32_t, 2> workspace = {8, 0};
    grid.workspace = memory.allocate(sizeof workspace);
    memory.write(grid.workspace, workspace.data(), sizeof workspace);
  }
  if (options.finds_races && launch.blocks() > 1) {
    grid.races.emplace(program, launch, memory);
  }
  const Counts counts =
      program.communicates ? SerialSchedule(grid).run() : WaveSchedule(grid).run();
  memory.release(grid.workspace);
  return counts;
}

}  // namespace ulpgate::ptx
