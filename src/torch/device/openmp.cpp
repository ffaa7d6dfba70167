#include "torch/device/openmp.h"

#include <ATen/Parallel.h>

#include <omp.h>

// PyTorch has MKL only on x86.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int MKL_Set_Num_Threads_Local(int count);

namespace weft::aten {

void useThreads(int count) {
  // Left until later, this would take the count that any thread has set last.
  at::internal::lazy_init_num_threads();
  if (MKL_Set_Num_Threads_Local != nullptr) MKL_Set_Num_Threads_Local(count);
  omp_set_num_threads(count);
}

WithoutTeam::WithoutTeam() : count_(at::get_num_threads()) { omp_set_num_threads(1); }

WithoutTeam::~WithoutTeam() { omp_set_num_threads(count_); }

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
