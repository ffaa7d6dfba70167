#include "torch/device/openmp.h"

#include <ATen/Parallel.h>

#include <omp.h>

// PyTorch has MKL only on x86.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int MKL_Set_Num_Threads_Local(int count);

// What GCC made of a parallel region before 4.9, and so part of every OpenMP library's interface.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void GOMP_parallel_start(void (*function)(void*), const void* data, unsigned threads);
extern "C" void GOMP_parallel_end();
// NOLINTEND(readability-identifier-naming)

namespace weft::aten {

void useThreads(int count) {
  // Left until later, this would take the count that any thread has set last.
  at::internal::lazy_init_num_threads();
  if (MKL_Set_Num_Threads_Local != nullptr) MKL_Set_Num_Threads_Local(count);
  omp_set_num_threads(count);
}

WithoutTeam::WithoutTeam() : count_(at::get_num_threads()) { omp_set_num_threads(1); }

WithoutTeam::~WithoutTeam() { omp_set_num_threads(count_); }

int startParallelRegion(const std::function<void(int, int)>& worker) {
  const auto call = [](void* data) {
    (*static_cast<const std::function<void(int, int)>*>(data))(omp_get_thread_num(),
                                                               omp_get_num_threads());
  };
  GOMP_parallel_start(call, &worker, at::get_num_threads());
  return omp_get_num_threads();
}

void endParallelRegion() { GOMP_parallel_end(); }

void dismissTeam() { omp_pause_resource_all(omp_pause_soft); }

std::optional<Affinity> placesOfBoundThreads() {
  if (omp_get_num_places() == 0) return std::nullopt;
  Affinity all;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &all.processors);
  }
  return all;
}

}  // namespace weft::aten
