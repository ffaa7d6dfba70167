#pragma once

#include "runtime/memory/resident.h"
#include "targets/pjrt/client.h"

namespace weft::pjrt {

/// How a value lies in a plugin's buffers, which have a type and a shape.
struct Form {
  /// The numbers of those that have a part.
  Ints devices() const { return sharding ? sharding->mesh.devices : Ints{device}; }
  /// Of each part.
  stablehlo::Type partType() const;

  stablehlo::Type type;
  std::optional<Sharding> sharding;
  /// The one that its storages are on.
  int device = 0;

  friend bool operator==(const Form&, const Form&) = default;
};

/// A value in a buffer of each of its devices.
class Array final : public Resident {
 public:
  static Memory adopt(Client& client, Form form, std::vector<Handle<PJRT_Buffer>> parts);
  /// From row-major bytes, which are free again when it returns.
  static Memory upload(Client& client, const std::byte* bytes, Form form);
  /// Null for the host's memory.
  static const Array* of(const Memory& memory) { return static_cast<const Array*>(behind(memory)); }

  const Form& form() const { return form_; }
  PJRT_Buffer* part(size_t number) const { return parts_[number].get(); }

  Memory download() const override;
  IntSpan sizes() const override { return form_.type.sizes; }
  const Sharding* sharding() const override { return form_.sharding ? &*form_.sharding : nullptr; }

 private:
  Array(Client& client, Form form, std::vector<Handle<PJRT_Buffer>> parts);
  Memory downloadPart(size_t number) const;

  Client& client_;
  Form form_;
  std::vector<Handle<PJRT_Buffer>> parts_;
  /// Each counts a part as in use.
  std::vector<Memory> accounts_;
  mutable std::mutex mutex_;
  mutable Memory host_copy_;
};

}  // namespace weft::pjrt
