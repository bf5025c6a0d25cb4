#include "harness/ptx/tests/test_bench.h"

#include <numeric>

#include "harness/ptx/module.h"

namespace ulpgate::ptx {

Words run_snippet(const std::string& body, Words data, Launch launch, const Options& options,
                  const std::string& preamble) {
  const std::string text = ".version 8.0\n.target sm_80\n.address_size 64\n" + preamble + R"(
.entry snippet(.param .u64 pointer) {
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>, %thread; .reg .b64 %d<8>, %data, %mine;
  .shared .align 16 .b32 shared[64];
  ld.param.u64 %data, [pointer]; mov.u32 %thread, %tid.x; mad.wide.u32 %mine, %thread, 4, %data;
)" + body + "\n}";
  GlobalMemory memory;
  Module module(text, memory, options);
  const std::size_t bytes = data.size() * sizeof(std::uint32_t);
  const Address address = memory.allocate(bytes);
  memory.write(address, data.data(), bytes);
  const void* argument = &address;
  launch.arguments = &argument;
  run(module.kernel("snippet"), launch, memory, options);
  memory.read(data.data(), address, bytes);
  return data;
}

Words counting(unsigned count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 0);
  return words;
}

}  // namespace ulpgate::ptx
