// A backend's work, done on the calling thread and in the host's memory.
#pragma once

#include "reference/backend/backend.h"

namespace ulpgate {

void run_on_cpu(const Step& work);
void run_on_cpu(const Gather& work);
void run_on_cpu(const Product& work);
void run_on_cpu(const Repeats& work);

/// The elements that some work goes through, or the terms of a product.
template <class Work>
double operations_of(const Work& work) {
  const double elements = static_cast<double>(work.rows) * static_cast<double>(work.cols);
  if constexpr (std::is_same_v<Work, Product>) {
    return elements * static_cast<double>(work.batch * work.terms);
  } else {
    return elements;
  }
}

/// Those that the calling thread has done itself, through `run`.
inline thread_local double operations_on_host = 0;

/// On the host if `backend` is null.
template <class Work>
void run(Backend* backend, const Work& work) {
  if (work.rows == 0 || (work.cols == 0 && !std::is_same_v<Work, Step>)) {
    return;
  }
  if (backend == nullptr) {
    operations_on_host += operations_of(work);
    run_on_cpu(work);
  } else {
    backend->run(work);
  }
}

/// Keeps OpenBLAS on the calling thread, since callers spread whole blocks over the cores.
void keep_blas_on_one_thread();

}  // namespace ulpgate
