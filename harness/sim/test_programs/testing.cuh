// What the test programs share.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

inline void expect(bool condition, const char* text, int line) {
  if (!condition) {
    std::fprintf(stderr, "line %d: expected %s\n", line, text);
    std::exit(10);
  }
}

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define EXPECT_OK(...) EXPECT((__VA_ARGS__) == cudaSuccess)

template <class T>
T* managed(std::size_t count) {
  T* memory = nullptr;
  EXPECT_OK(cudaMallocManaged(&memory, count * sizeof(T)));
  return memory;
}

struct Scenario {
  const char* name;
  void (*run)();
};

#define SCENARIO(function) {#function, function}

/// Runs the scenario that the first argument names.
inline int run_scenario(int count, char** arguments, std::initializer_list<Scenario> scenarios) {
  for (const Scenario& scenario : scenarios) {
    if (count > 1 && std::strcmp(arguments[1], scenario.name) == 0) {
      scenario.run();
      return 0;
    }
  }
  std::fputs("no such scenario\n", stderr);
  return 11;
}
