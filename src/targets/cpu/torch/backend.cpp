#include "targets/cpu/torch/backend.h"

#include <ATen/Context.h>
#include <ATen/native/CPUBlas.h>

#include "targets/cpu/processor.h"
#include "targets/cpu/target.h"
#include "targets/cpu/tiles/matrix_unit.h"

namespace weft::cpu {
namespace {

namespace blas = at::native::cpublas;

class Amx final : public MatrixUnit {
 public:
  bool isEnabled() const override { return at::globalContext().userEnabledMkldnn(); }

  void multiply(const Work& work) const override {
    blas::brgemm(work.rows, work.columns, work.depth, work.left_stride, work.panel_width,
                 work.result_stride, work.accumulates,
                 reinterpret_cast<const at::BFloat16*>(work.left),
                 reinterpret_cast<const at::BFloat16*>(work.panel), work.result, /*is_vnni=*/true);
  }

  void release() const override { blas::brgemm_release(/*is_vnni=*/true); }
};

}  // namespace

void assumeMatrixUnit() {
  // Never destroyed, because the executor may outlive static destructors.
  static const auto* unit = new Amx();
  MatrixUnit::current = unit;
}

std::unique_ptr<Backend> makeBackend(Host& host) {
  // PyTorch also asks the system, which has to allow the unit's use.
  if (Processor::host().has("amx-bf16") && blas::could_pack(at::kBFloat16)) assumeMatrixUnit();
  return std::make_unique<Backend>(makeTarget(host));
}

}  // namespace weft::cpu
