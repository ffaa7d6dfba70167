#include "torch/device/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <random>

#include "torch/device/device.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

/// Its state is 16 bytes: the seed, then the offset.
class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::Device place, Draws next = {c10::default_rng_seed_val, 0})
      : GeneratorImpl(place, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), next_(next) {}

  static c10::DeviceType device_type() { return kDeviceType; }

  void set_current_seed(uint64_t seed) override { next_ = {seed, 0}; }
  uint64_t current_seed() const override { return next_.seed; }
  void set_offset(uint64_t offset) override { next_.offset = offset; }
  uint64_t get_offset() const override { return next_.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return next_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(Draws), "a weft generator's state has ", sizeof(Draws),
                " bytes, but this one has ", state.numel());
    std::memcpy(&next_, state.data(), sizeof(Draws));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(Draws)}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &next_, sizeof(Draws));
    return state.getIntrusivePtr();
  }

 private:
  Generator* clone_impl() const override { return new Generator(device(), next_); }

  Draws next_;
};

}  // namespace

at::Generator makeGenerator(c10::Device place) { return at::make_generator<Generator>(place); }

const at::Generator& defaultGenerator() {
  static const at::Generator* generator = [] {
    auto* made = new at::Generator(makeGenerator(device()));
    made->seed();
    return made;
  }();
  return *generator;
}

Draws takeDraws(const std::optional<at::Generator>& generator, int64_t count) {
  if (generator && generator->defined() && tracer().isCapturing()) {
    throw Uncapturable("it has a generator of its own");
  }
  if (Tracer::hasCaptureOnThread()) return {};
  if (NestedDevice* nested = nestedDevice()) {
    return {nested->draws.seed, std::exchange(nested->draws.offset, nested->draws.offset + count)};
  }
  auto* source = at::get_generator_or_default<Generator>(generator, defaultGenerator());
  const std::scoped_lock lock(source->mutex_);
  const Draws draws{source->current_seed(), source->get_offset()};
  source->set_offset(draws.offset + count);
  return draws;
}

bool isHostGenerator(const std::optional<at::Generator>& generator) {
  return generator && generator->defined() && generator->device().is_cpu();
}

at::Generator libraryGenerator(const std::optional<at::Generator>& generator) {
  if (generator && isHostGenerator(generator)) return *generator;
  const auto [seed, offset] = takeDraws(generator, 1);
  // The CPU generator keeps 32 bits of its seed, so all of ours are mixed into those.
  std::seed_seq mixer{seed, seed >> 32U, offset, offset >> 32U};
  std::array<uint32_t, 1> mixed{};
  mixer.generate(mixed.begin(), mixed.end());
  if (isLibraryOnHost()) return at::detail::createCPUGenerator(mixed[0]);
  openDevice();
  at::Generator seeded = libraryHooks().getNewGenerator(deviceIndex());
  seeded.set_current_seed(mixed[0]);
  return seeded;
}

}  // namespace weft::aten
