#include "torch/openmp.h"

#include <ATen/Parallel.h>

// Clang looks for its own <omp.h>, and GCC's does not suit it.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void omp_set_num_threads(int count);
int omp_pause_resource_all(int kind);
int omp_get_num_places();
int omp_get_place_num_procs(int place);
void omp_get_place_proc_ids(int place, int* processors);
}
// NOLINTEND(readability-identifier-naming)

namespace weft::aten {

void useThreads(int count) {
  // These follow `set_num_threads`, in MKL too. threadpoolctl tells OpenMP alone.
  at::internal::lazy_init_num_threads();
  at::init_num_threads();
  omp_set_num_threads(count);
}

WithoutTeam::WithoutTeam() : count_(at::get_num_threads()) { omp_set_num_threads(1); }
WithoutTeam::~WithoutTeam() { omp_set_num_threads(count_); }

void dismissTeam() {
  constexpr int kSoftPause = 1;
  omp_pause_resource_all(kSoftPause);
}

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
