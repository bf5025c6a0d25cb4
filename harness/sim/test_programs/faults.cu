// `faults KERNEL faulty|correct [crash]` runs a kernel with its one mistake, or without. Like a
// careless program, it checks no status. Each mistake is that of thread 37 in block 1, on the line
// whose comment is the kernel's name.
#include <cassert>
#include <csignal>

#include "testing.cuh"

namespace {

constexpr int blocks = 3;
constexpr int threads = 64;
constexpr int elements = blocks * threads;

struct Task {
  const int* in;     ///< in[i] is i
  const int* fresh;  ///< nothing has written it
  int* out;
  bool is_faulty;

  [[nodiscard]] __device__ static int index() {
    return static_cast<int>(blockIdx.x * threads + threadIdx.x);
  }
  /// 1 for the thread that goes wrong, and 0 for the rest.
  [[nodiscard]] __device__ int errs() const { return is_faulty && index() == threads + 37 ? 1 : 0; }
};

__global__ void global_overrun(Task task) {
  const int i = task.errs() != 0 ? elements : Task::index();
  task.out[i] = 1;  // global_overrun
}

__global__ void shared_overrun(Task task) {
  __shared__ int tile[threads];
  tile[threadIdx.x + task.errs() * 27] = 1;  // shared_overrun
  __syncthreads();
  task.out[Task::index()] = tile[threads - 1 - threadIdx.x];
}

__global__ void local_overrun(Task task) {
  int table[16];
  for (int i = 0; i < 16; ++i) {
    table[i] = task.in[i];
  }
  const int value = table[task.in[15] + task.errs()];  // local_overrun
  task.out[Task::index()] = value;
}

__global__ void misaligned(Task task) {
  const auto* pairs = reinterpret_cast<const long long*>(task.in + task.errs());
  const long long pair = pairs[threadIdx.x];  // misaligned
  task.out[Task::index()] = static_cast<int>(pair + (pair >> 32));
}

__global__ void unset_global(Task task) {
  // Every thread loads it, which does no harm.
  const int stale = *static_cast<const volatile int*>(task.fresh + Task::index());
  task.out[Task::index()] = task.errs() != 0 ? stale + 1 : 0;  // unset_global
}

__global__ void unset_shared(Task task) {
  __shared__ int tile[threads + 1];
  tile[threadIdx.x] = task.in[threadIdx.x];
  __syncthreads();
  task.out[Task::index()] = tile[task.errs() != 0 ? threads : 0] + 1;  // unset_shared
}

__global__ void unset_local(Task task) {
  int table[16];
  for (int i = 0; i < task.in[15]; ++i) {
    table[i] = task.in[i];
  }
  task.out[Task::index()] = table[task.in[14] + task.errs()] + 1;  // unset_local
}

__global__ void read_races_write(Task task) {
  __shared__ int tile[threads];
  tile[threadIdx.x] = task.in[threadIdx.x];
  if (!task.is_faulty) {
    __syncthreads();
  }
  if (Task::index() == threads + 37) {
    task.out[0] = tile[task.in[2]];  // read_races_write
  }
}

__global__ void write_races_write(Task task) {
  __shared__ int tile[threads];
  tile[task.errs() != 0 ? 2 : threadIdx.x] = Task::index();  // write_races_write
  __syncthreads();
  task.out[Task::index()] = tile[task.in[2]];
}

__global__ void missing_syncwarp(Task task) {
  __shared__ int tile[threads];
  tile[threadIdx.x] = task.in[threadIdx.x];
  if (!task.is_faulty) {
    __syncwarp();
  }
  if (Task::index() == threads + 37) {
    task.out[0] = tile[task.in[38]];  // missing_syncwarp
  }
}

/// The rest of its warp waits for it to shuffle, while it waits for them at the barrier.
__global__ void stuck_barrier(Task task) {
  int value = Task::index();
  if (task.errs() != 0) {
    __syncthreads();  // stuck_barrier
    value += 1;
  }
  task.out[Task::index()] = __shfl_xor_sync(~0U, value, 1);
}

__global__ void endless_count(Task task) {
  const volatile int* end = task.in + 9;
  const int step = 1 + task.errs();
  int sum = 0;
  // clang-format off
  for (int i = 0; i != *end; i += step) { sum += i; }  // endless_count
  // clang-format on
  task.out[Task::index()] = sum;
}

__global__ void endless_wait(Task task) {
  const volatile int* flag = task.in + 1 - task.errs();
  // clang-format off
  while (*flag == 0) {}  // endless_wait
  // clang-format on
  task.out[Task::index()] = 1;
}

__global__ void failed_assert(Task task) {
  assert(task.errs() == 0);  // failed_assert
  task.out[Task::index()] = 1;
}

/// No check can blame it, but a schedule shows it.
__global__ void last_block_wins(Task task) {
  if (task.is_faulty) {
    atomicExch(task.out + threadIdx.x % 2, Task::index());
  } else {
    atomicMax(task.out + threadIdx.x % 2, Task::index());
  }
}

struct Entry {
  const char* name;
  void (*kernel)(Task);
};

#define ENTRY(kernel) {#kernel, kernel}

const Entry entries[] = {ENTRY(global_overrun),   ENTRY(shared_overrun),   ENTRY(local_overrun),
                         ENTRY(misaligned),       ENTRY(unset_global),     ENTRY(unset_shared),
                         ENTRY(unset_local),      ENTRY(read_races_write), ENTRY(write_races_write),
                         ENTRY(missing_syncwarp), ENTRY(stuck_barrier),    ENTRY(endless_count),
                         ENTRY(endless_wait),     ENTRY(failed_assert),    ENTRY(last_block_wins)};

int* on_device() {
  int* memory = nullptr;
  cudaMalloc(&memory, elements * sizeof(int));
  return memory;
}

}  // namespace

int main(int count, char** arguments) {
  EXPECT(count >= 3);
  int host[elements];
  for (int i = 0; i < elements; ++i) {
    host[i] = i;
  }
  int* in = on_device();
  const Task task{in, on_device(), on_device(), std::strcmp(arguments[2], "faulty") == 0};
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
  cudaMemset(task.out, 0, sizeof host);
  for (const Entry& entry : entries) {
    if (std::strcmp(entry.name, arguments[1]) == 0) {
      entry.kernel<<<blocks, threads>>>(task);
    }
  }
  const cudaError_t status = cudaMemcpy(host, task.out, sizeof host, cudaMemcpyDeviceToHost);
  std::printf("%s %d %d\n", cudaGetErrorName(status), host[0], host[1]);
  std::fflush(stdout);
  if (count > 3) {
    std::raise(SIGKILL);
  }
}
