// `ulpgate simulate`, on the programs of harness/sim/test_programs.
#include <fmt/format.h>

#include <fstream>
#include <set>

#include "harness/base/text.h"
#include "harness/cli/tests/test_command.h"
#include "harness/tensor/formats/read.h"

namespace ulpgate::cli {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Simulate : public CommandLine {
 protected:
  /// Runs a line that must exit with `status`, with the test programs on its PATH.
  Finished exits(int status, const std::string& line) const {  // NOLINT(modernize-use-nodiscard)
    // If the simulator has sanitizers, the programs that load it still have none.
    Finished finished = shell(
        "export PATH=\"$kernels/../programs:$PATH\" "
        "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0\n" +
        line);
    EXPECT_EQ(finished.ending.code, status) << line << "\n" << finished.err;
    return finished;
  }

  /// What a program prints, about which `simulate` must have nothing to say.
  std::string passes(const std::string& arguments) const {  // NOLINT(modernize-use-nodiscard)
    const Finished finished = exits(0, "ulpgate simulate " + arguments);
    EXPECT_EQ(finished.err, "") << arguments;
    return finished.out;
  }

  /// What `simulate` says.
  [[nodiscard]] std::string says(int status, const std::string& arguments) const {
    return exits(status, "ulpgate simulate " + arguments).err;
  }
};

struct Mistake {
  std::string kernel;
  std::string check;
  std::string status;  ///< that the program sees
};

std::ostream& operator<<(std::ostream& stream, const Mistake& mistake) {
  return stream << mistake.kernel;
}

int marked_line(const std::string& kernel) {
  std::ifstream source(ULPGATE_SOURCE_DIR "/harness/sim/test_programs/faults.cu");
  int number = 1;
  for (std::string line; std::getline(source, line) && !line.ends_with("// " + kernel);) {
    ++number;
  }
  return number;
}

// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest gives a fixture parameters so.
class SimulateChecks : public Simulate, public ::testing::WithParamInterface<Mistake> {};

TEST_P(SimulateChecks, NameTheMistakeAndLetItsTwinPass) {
  const auto& [kernel, check, status] = GetParam();
  const std::string program = "--instruction-limit 1000000 -- faults " + kernel;
  const Finished faulty = exits(1, "ulpgate simulate " + program + " faulty");
  EXPECT_THAT(faulty.out, StartsWith(status + " "));
  EXPECT_THAT(faulty.err, StartsWith("FAIL  faults  sim sm_90  " + check + "\n"));
  EXPECT_THAT(faulty.err, HasSubstr(kernel + ": "));
  EXPECT_THAT(faulty.err, HasSubstr(fmt::format("faults.cu:{}, block (1, 0, 0), thread (37, 0, 0)",
                                                marked_line(kernel))));
  EXPECT_THAT(faulty.err, Not(HasSubstr("-lineinfo")));
  for (const std::string flags : {"", "--schedule-seed 1 ", "--arch sm_80 --schedule-seed 2 "}) {
    EXPECT_THAT(says(1, flags + program + " faulty"), HasSubstr(check));
    EXPECT_THAT(passes(flags + program + " correct"), StartsWith("cudaSuccess"));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, SimulateChecks,
    ::testing::Values(Mistake{"global_overrun", "out of bounds", "cudaErrorIllegalAddress"},
                      Mistake{"shared_overrun", "out of bounds", "cudaErrorIllegalAddress"},
                      Mistake{"local_overrun", "out of bounds", "cudaErrorIllegalAddress"},
                      Mistake{"misaligned", "misaligned", "cudaErrorMisalignedAddress"},
                      Mistake{"unset_global", "uninitialised", "cudaErrorLaunchFailure"},
                      Mistake{"unset_shared", "uninitialised", "cudaErrorLaunchFailure"},
                      Mistake{"unset_local", "uninitialised", "cudaErrorLaunchFailure"},
                      Mistake{"read_races_write", "race", "cudaErrorLaunchFailure"},
                      Mistake{"write_races_write", "race", "cudaErrorLaunchFailure"},
                      Mistake{"missing_syncwarp", "race", "cudaErrorLaunchFailure"},
                      Mistake{"stuck_barrier", "deadlock", "cudaErrorLaunchTimeout"},
                      Mistake{"endless_count", "endless loop", "cudaErrorLaunchTimeout"},
                      Mistake{"endless_wait", "endless loop", "cudaErrorLaunchTimeout"},
                      Mistake{"failed_assert", "assert", "cudaErrorAssert"}),
    ::testing::PrintToStringParamName());

TEST_F(Simulate, EachAllowanceTurnsOffOneCheck) {
  passes("--skip-check race -- faults missing_syncwarp faulty");
  passes("--skip-check race,uninitialised -- faults unset_shared faulty");
  EXPECT_THAT(says(1, "--skip-check race -- faults unset_shared faulty"),
              HasSubstr("--skip-check uninitialised"));
  EXPECT_THAT(says(1, "--skip-check uninitialised -- faults missing_syncwarp faulty"),
              HasSubstr("--skip-check race"));
}

TEST_F(Simulate, AScheduleShowsADependenceOnOrder) {
  std::set<std::string> faulty;
  std::set<std::string> correct;
  for (int seed = 0; seed < 6; ++seed) {
    const std::string program = fmt::format("--schedule-seed {} -- faults last_block_wins", seed);
    faulty.insert(passes(program + " faulty"));
    correct.insert(passes(program + " correct"));
  }
  EXPECT_GT(faulty.size(), 1U);
  EXPECT_EQ(correct, std::set<std::string>{"cudaSuccess 190 191\n"});
}

TEST_F(Simulate, FloatAtomicsDependOnTheScheduleAndNotOnThreads) {
  std::set<std::string> sums;
  for (int seed = 0; seed < 4; ++seed) {
    const std::string program = fmt::format("--schedule-seed {} -- language float_atomics", seed);
    const std::string sum = passes("--threads 1 " + program);
    EXPECT_EQ(passes("--threads 2 " + program), sum);
    EXPECT_EQ(passes("--threads 5 " + program), sum);
    sums.insert(sum);
  }
  EXPECT_GT(sums.size(), 1U);
}

TEST_F(Simulate, RunsCallsGridBarriersAndFastMath) {
  for (const std::string program : {"-- language ", "--schedule-seed 3 -- fast_math "}) {
    passes(program + "calls");
    passes(program + "grid_sync");
  }
  const std::string fast = passes("-- fast_math functions_of_floats");
  EXPECT_NE(fast, passes("-- language functions_of_floats"));
  EXPECT_NE(fast, passes("--approx-seed 1 -- fast_math functions_of_floats"));
}

TEST_F(Simulate, KernelsPrintWhenTheHostWaits) {
  EXPECT_EQ(passes("-- language printing"),
            "launched\n"
            "block 0 thread 0: text  0.25 -1099511627776 0xff a %\n"
            "block 0 thread 1: text  1.25 -1099511627776 0xff b %\n"
            "block 1 thread 0: text  0.25 -1099511627776 0xff a %\n"
            "block 1 thread 1: text  1.25 -1099511627776 0xff b %\n"
            "finished\n");
}

TEST_F(Simulate, ProgramsUseTheRuntimeWithEitherDefaultStream) {
  for (const std::string program : {"runtime_use ", "per_thread "}) {
    for (const char* scenario : {"symbols", "managed_variables", "host_memory",
                                 "attributes_and_occupancy", "launch_forms", "graphs"}) {
      exits(0, "ulpgate simulate -- " + program + scenario);
    }
  }
}

TEST_F(Simulate, AFindingCountsHoweverTheProgramEnds) {
  EXPECT_EQ(exits(1, "ulpgate simulate -- runtime_use sticky_errors").out, "recovered\n");
  EXPECT_THAT(says(1, "-- faults misaligned faulty crash"), HasSubstr("killed by signal 9"));
  const std::string twice = says(
      1, "-- sh -c 'cd /; for i in 1 2; do faults misaligned faulty >/dev/null 2>&1; done; true'");
  EXPECT_THAT(twice, StartsWith("FAIL  sh  sim sm_90  misaligned\n"));
  EXPECT_EQ(twice.rfind("FAIL"), 0U);
  EXPECT_THAT(says(1, "-- with_rpath overrun"),
              AllOf(HasSubstr("PTX line"), HasSubstr("-lineinfo")));
}

TEST_F(Simulate, ARefusedLaunchIsAFindingOnlyIfTheProgramNeverLooks) {
  EXPECT_THAT(says(1, "-- runtime_use unchecked_launch"),
              AllOf(HasSubstr("unchecked launch"), HasSubstr("add: blockDim.x is 2048")));
  EXPECT_THAT(says(1, "-- runtime_use stale_stream"), HasSubstr("add: invalid resource handle"));
  EXPECT_THAT(says(0, "-- runtime_use checked_launch"), StartsWith("note: a launch was refused"));
  EXPECT_THAT(says(0, "-- runtime_use empty_launch"), StartsWith("note: a launch was refused"));
}

TEST_F(Simulate, NotesWhatIsNoFinding) {
  EXPECT_EQ(says(0, "-- runtime_use careless_copies"),
            "note: a call returned cudaErrorInvalidValue: a copy's source has 12 bytes left in its "
            "allocation, and needs 16 bytes\n"
            "note: a copy of 12 bytes to the host held 8 bytes that nothing had written\n");
  EXPECT_THAT(says(3, "-- true"), StartsWith("note: no kernel was launched"));
}

TEST_F(Simulate, OtherwiseItIsAsTheProgramDid) {
  const Finished finished = exits(
      7,
      R"(echo in | ulpgate simulate -- sh -c 'cat; printf "[%s]" "$@"; exit 7' sh --json '' -- -h)");
  EXPECT_EQ(finished.out, "in\n[--json][][--][-h]");
  EXPECT_THAT(says(137, "-- faults misaligned correct crash"), HasSubstr("killed by signal 9"));
  exits(5, R"(ulpgate simulate -- sh -c 'trap "exit 5" TERM; kill $PPID
              for i in $(seq 600); do sleep 0.1; done')");
}

TEST_F(Simulate, WinsOverAnRpathAndRunsOlderPtxOnLaterArchs) {
  for (const std::string arch : {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100"}) {
    EXPECT_EQ(passes("--arch " + arch + " -- with_rpath"), "800\n");
  }
}

TEST_F(Simulate, RefusesWhatItLacksByNameAndWithTheRemedy) {
  EXPECT_THAT(says(2, "-- static_runtime"),
              AllOf(HasSubstr("static_runtime"), HasSubstr("-cudart=shared")));
  EXPECT_THAT(says(2, "-- sh -c 'cubin_only; true'"), HasSubstr("code=compute_90"));
  EXPECT_THAT(says(2, "-- runtime_use texture"), HasSubstr("lacks cudaMallocArray"));
  EXPECT_THAT(says(2, "-- static_with_driver"), HasSubstr("-cudart=shared"));
  EXPECT_THAT(says(2, "-- driver_use lacking"), HasSubstr("lacks cuMemAddressReserve"));
  EXPECT_THAT(says(2, "-- driver_use module_file \"$kernels/../programs/smallest.cubin\""),
              HasSubstr("cannot run a cubin"));
}

TEST_F(Simulate, ProgramsUseTheDriver) {
  exits(0, "ulpgate simulate -- driver_use modules");
  EXPECT_EQ(passes("-- driver_use module_file \"$kernels/../programs/smallest.fatbin\""), "800\n");
}

TEST_F(Simulate, ProgramsEncodeTensorMapsAndLaunchClusters) {
  passes("-- driver_use tensor_map");
  exits(0, "ulpgate simulate -- driver_use clusters");
}

TEST_F(Simulate, GivesTheDriverToWhoeverOpensItButForThoseWhoOnlyProbe) {
  write_atomically(folder.path() / "opens.c", R"(
    #include <dlfcn.h>
    #include <stdio.h>
    __attribute__((constructor)) static void count_devices(void) {
      void* driver = dlopen("libcuda.so.1", RTLD_NOW);
      int count = 0;
      if (driver) ((int (*)(int*))dlsym(driver, "cuDeviceGetCount"))(&count);
      printf("%d devices, ", count);
    })");
  exits(0, "for name in libmine libmpi; do cc -shared -fPIC opens.c -ldl -o $name.so; done");
  EXPECT_EQ(passes("-- env LD_PRELOAD=./libmine.so with_rpath"), "1 devices, 800\n");
  const Finished probing = exits(0, "ulpgate simulate -- env LD_PRELOAD=./libmpi.so with_rpath");
  EXPECT_EQ(probing.out, "0 devices, 800\n");
  EXPECT_THAT(probing.err, StartsWith("note: ./libmpi.so looked for the CUDA driver"));
}

struct MissingWait {
  std::string scenario;
  std::string earlier;
  std::string later;
};

std::ostream& operator<<(std::ostream& stream, const MissingWait& wait) {
  return stream << wait.scenario;
}

// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest gives a fixture parameters so.
class SimulateWaits : public Simulate, public ::testing::WithParamInterface<MissingWait> {};

TEST_P(SimulateWaits, NameBothOperationsAndLetTheTwinPass) {
  const auto& [scenario, earlier, later] = GetParam();
  const std::string program = "-- waits " + scenario;
  const std::string finding = says(1, program + " faulty");
  EXPECT_THAT(finding, StartsWith("FAIL  waits  sim sm_90  race\n"));
  EXPECT_EQ(finding.rfind("FAIL"), 0U);
  EXPECT_THAT(finding, HasSubstr("no wait lies between the " + earlier + " and the " + later));
  EXPECT_THAT(passes(program), Not(HasSubstr("cudaError")));
  passes("--skip-check race " + program + " faulty");
}

INSTANTIATE_TEST_SUITE_P(
    Each, SimulateWaits,
    ::testing::ValuesIn(std::vector<MissingWait>{
        {"event_between_streams", "write by the kernel produce in stream 1",
         "read by the kernel consume in stream 2"},
        {"overwritten_input", "read by the kernel consume in stream 1",
         "write by the copy of 8,192 bytes to the device in stream 2"},
        {"legacy_stream", "write by the kernel produce in stream 1",
         "read by the copy of 8,192 bytes to the host in the default stream"},
        {"two_blocking_streams", "write by the kernel produce in stream 1",
         "read by the kernel consume in stream 2"},
        {"per_thread_streams", "write by the kernel produce in the default stream of thread 1",
         "read by the kernel consume in the default stream of thread 2"},
        {"slices", "write by the kernel produce in stream 1",
         "write by the kernel produce in stream 2"},
        {"interleaved", "write by the kernel produce in stream 1",
         "write by the kernel produce in stream 2"},
        {"same_values", "write by the kernel produce in stream 2",
         "write by the kernel produce in stream 1"},
        {"cleared_counter", "write by the memset of 4 bytes in the default stream",
         "atomic write by the kernel tally in stream 1"},
        {"pageable_copies", "write by the copy of 8,192 bytes to the device in stream 1",
         "read by the kernel consume in stream 2"},
        {"pooled_memory", "write by the kernel produce in stream 2",
         "write by cudaFreeAsync in stream 1"},
        {"graph_branches", "write by the kernel produce in a graph in stream 1",
         "read by the kernel consume in a graph in stream 1"},
        {"external_event", "write by the kernel produce in stream 1",
         "read by the kernel consume in a graph in stream 2"},
        {"shared_counter", "write by the kernel produce in stream 1",
         "read by the kernel consume in stream 2"},
        {"managed_result", "write by the kernel tally in the default stream",
         "host's access at waits+0x"},
        {"pinned_result", "write by the copy of 8,192 bytes to the host in stream 1",
         "host's access at waits+0x"},
        {"reused_staging", "read by the copy of 8,192 bytes to the device in stream 1",
         "host's write at waits+0x"},
        {"registered_result", "write by the kernel produce in stream 1", "host's access"},
        {"host_function", "write by the kernel produce in stream 1", "host's access"}}),
    ::testing::PrintToStringParamName());

TEST_F(Simulate, ADependentLaunchMustWaitBeforeItReads) {
  passes("--arch sm_90 -- waits dependent_launch");
  passes("--arch sm_80 -- waits dependent_launch faulty");
  EXPECT_THAT(says(1, "--arch sm_90 -- waits dependent_launch faulty"),
              HasSubstr("a missing griddepcontrol.wait"));
}

TEST_F(Simulate, TheHostLearnsOfFinishedWorkInManyWays) {
  EXPECT_EQ(passes("-- waits other_waits"), "cudaSuccess\n");
  EXPECT_EQ(passes("-- waits flags"), "cudaSuccess\n");
}

TEST_F(Simulate, OnlyTheLegacyNullStreamOrdersOthers) {
  passes("-- waits null_stream");
  EXPECT_THAT(says(1, "-- waits_per_thread null_stream"), HasSubstr("default stream of thread 1"));
  passes("-- waits_per_thread pageable_copies");
  passes("-- waits_per_thread other_waits");
}

TEST_F(Simulate, AMissingWaitFailsLaterCallsAndACrashStaysACrash) {
  for (const std::string scenario : {"event_between_streams", "pinned_result"}) {
    EXPECT_EQ(exits(1, "ulpgate simulate -- waits " + scenario + " faulty").out,
              "cudaErrorLaunchFailure\n");
  }
  EXPECT_THAT(says(139, "-- waits crash"), HasSubstr("killed by signal 11"));
}

TEST_F(Simulate, CannotTellWhetherAWaitForTheHostEnds) {
  EXPECT_THAT(says(2, "-- runtime_use wait_for_host"),
              AllOf(HasSubstr("relay: it waits on pinned or managed memory"),
                    HasSubstr("block (2, 0, 0)")));
}

TEST_F(Simulate, RefusesLibrariesThatNeedAGpuEvenIfTheyAreMissing) {
  for (const auto& [library, words] :
       std::map<std::string, std::string>{{"libcublas.so.13", "cuBLAS"},
                                          {"libcudnn.so.9", "cuDNN"},
                                          {"libcudart.so.11.0", "same major version"}}) {
    exits(0, "cc -shared -x c /dev/null -o lib.so -Wl,-soname," + library +
                 " && echo 'int main(void) { return 0; }' |"
                 "cc -Wl,--no-as-needed ./lib.so -x c - -o program");
    EXPECT_THAT(says(2, "-- ./program"), AllOf(StartsWith("error: "), HasSubstr(words)));
  }
}

TEST_F(Simulate, LoadsLibrariesWithStaticThreadStorageAsAllocatorsHave) {
  exits(7, R"(echo '__thread char t[4096]; char* f(void) { return t; }' |
              cc -shared -fPIC -ftls-model=initial-exec -x c - -o lib.so &&
              echo 'int main(void) { return 7; }' | cc -Wl,--no-as-needed ./lib.so -x c - -o program &&
              ulpgate simulate -- ./program)");
}

TEST_F(Simulate, BadUsageNamesTheItem) {
  EXPECT_THAT(says(2, "--arch sm_90"), HasSubstr("name a program"));
  EXPECT_THAT(says(2, "--arch sm_70 -- true"), AllOf(HasSubstr("'sm_70'"), HasSubstr("sm_100")));
  EXPECT_THAT(says(2, "--skip-check overruns -- true"), HasSubstr("'overruns'"));
  EXPECT_THAT(says(2, "--threads 0 -- true"), HasSubstr("--threads"));
  EXPECT_THAT(says(2, "--json -- true"), HasSubstr("unknown flag '--json'"));
  EXPECT_THAT(says(2, "-- ./absent"), HasSubstr("cannot start ./absent"));
}

std::string bits_of(const TensorFile& file, const std::string& name) {
  const StoredTensor& tensor = file.stored(name);
  std::vector<std::byte> scratch;
  const ByteSpan bytes = tensor.bytes(0, tensor.size(), scratch);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

TEST_F(Simulate, TensorCoresReproduceVectorsCapturedOnGpus) {
  const std::optional<std::string> corpus = environment("ULPGATE_CORPUS");
  if (!corpus) {
    GTEST_SKIP() << "set ULPGATE_CORPUS to the folder that holds simulator/vectors";
  }
  const Path vectors = Path(corpus.value_or("")) / "simulator/vectors";
  const auto in_ptx = [](const std::string& dtype) {
    return dtype.starts_with("fp") ? "f" + dtype.substr(2) : dtype;
  };
  std::ifstream index(vectors / "index.tsv");
  Index checked = 0;
  std::string line;
  for (std::getline(index, line); std::getline(index, line);) {
    const std::vector<std::string> cell = split(line, '\t');  // file, sm, input, acc, K, path
    if (cell[1] == "70" || cell[5] == "wgmma") {
      continue;
    }
    const TensorFile file = read_tensor_file(vectors / cell[0]);
    const Index rows = file.stored("d").size();
    write_atomically(folder.path() / "inputs",
                     bits_of(file, "a") + bits_of(file, "b") + bits_of(file, "c"));
    const std::string actual =
        passes(fmt::format("--arch sm_{} -- dot_products {}_{}_{} {} inputs", cell[1],
                           in_ptx(cell[2]), in_ptx(cell[3]), cell[4], rows));
    const std::string expected = bits_of(file, "d");
    EXPECT_TRUE(actual == expected) << cell[0] << " differs from byte "
                                    << std::ranges::mismatch(actual, expected).in1 - actual.begin();
    checked += rows;
  }
  EXPECT_EQ(checked, 36 * 3000);
}

}  // namespace
}  // namespace ulpgate::cli
