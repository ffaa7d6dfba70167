#include "targets/pjrt/array.h"

#include <algorithm>
#include <set>

#include "runtime/memory/host_pool.h"
#include "runtime/memory/room.h"

namespace weft::pjrt {
namespace {

/// A program may read a small tensor one element at a time.
constexpr int64_t kMaxKeptCopyBytes = int64_t{256} << 10;

/// Indexed by DType.
constexpr std::array kBufferTypes{
    PJRT_Buffer_Type_PRED, PJRT_Buffer_Type_U8,       PJRT_Buffer_Type_U16,    PJRT_Buffer_Type_U32,
    PJRT_Buffer_Type_U64,  PJRT_Buffer_Type_S8,       PJRT_Buffer_Type_S16,    PJRT_Buffer_Type_S32,
    PJRT_Buffer_Type_S64,  PJRT_Buffer_Type_F8E4M3FN, PJRT_Buffer_Type_F8E5M2, PJRT_Buffer_Type_F16,
    PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_F32,      PJRT_Buffer_Type_F64};

/// Where in the whole a part lies.
Layout regionOf(const Form& form, size_t number) {
  Layout region{form.partType().sizes, rowMajorStrides(form.type.sizes)};
  if (!form.sharding) return region;
  const Ints part = form.sharding->partAt(static_cast<int64_t>(number), region.rank());
  for (size_t d = 0; d < region.rank(); ++d)
    region.offset += part[d] * region.sizes[d] * region.strides[d];
  return region;
}

}  // namespace

stablehlo::Type Form::partType() const {
  stablehlo::Type part = type;
  if (!sharding) return part;
  for (const Sharding::Split& split : sharding->splits) {
    ensure(part.sizes[split.dim] % split.size == 0, "the parts of a value differ in size");
    part.sizes[split.dim] /= split.size;
  }
  return part;
}

Array::Array(Client& client, Form form, std::vector<Handle<PJRT_Buffer>> parts)
    : client_(client), form_(std::move(form)), parts_(std::move(parts)) {
  const int64_t bytes = form_.partType().bytes();
  for (const int64_t device : form_.devices()) {
    auto* name = reinterpret_cast<std::byte*>(part(accounts_.size()));
    accounts_.push_back(client.device(device).adopt(name, bytes, [] {}));
  }
}

Memory Array::adopt(Client& client, Form form, std::vector<Handle<PJRT_Buffer>> parts) {
  return asMemory(std::unique_ptr<Array>(new Array(client, std::move(form), std::move(parts))));
}

Memory Array::upload(Client& client, const std::byte* bytes, Form form) {
  const Plugin& plugin = client.plugin;
  const int64_t width = byteSize(form.type.element);
  std::vector<Handle<PJRT_Buffer>> parts;
  try {
    for (const int64_t device : form.devices()) {
      Layout region = regionOf(form, parts.size());
      const bool is_dense = region.isContiguous();
      for (int64_t& stride : region.strides) stride *= width;
      const auto made = WEFT_PJRT(
          plugin, Client_BufferFromHostBuffer, .client = client.handle,
          .data = bytes + (region.offset * width),
          .type = kBufferTypes[static_cast<size_t>(form.type.element)], .dims = region.sizes.data(),
          .num_dims = region.rank(), .byte_strides = is_dense ? nullptr : region.strides.data(),
          .num_byte_strides = is_dense ? 0 : region.rank(),
          .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
          .device = client.device(device).handle);
      parts.push_back(plugin.own(made.buffer));
      plugin.await(made.done_with_host_buffer);
    }
  } catch (const PluginError& error) {
    client.raise(error, "weft cannot put a " + form.type.text() + " on the device");
  }
  return adopt(client, std::move(form), std::move(parts));
}

Memory Array::downloadPart(size_t number) const {
  const stablehlo::Type type = form_.partType();
  Memory memory = HostPool::instance().allocate(type.bytes());
  // With no layout, the bytes would come in the device's own order.
  Ints order = identityOrder(type.sizes.size());
  std::ranges::reverse(order);
  PJRT_Buffer_MemoryLayout row_major{.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE};
  row_major.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  row_major.tiled = {PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE, nullptr, order.data(),
                     order.size()};
  const Plugin& plugin = client_.plugin;
  try {
    plugin.await(WEFT_PJRT(plugin, Buffer_ToHostBuffer, .src = part(number),
                           .host_layout = &row_major, .dst = memory.get(),
                           .dst_size = static_cast<size_t>(type.bytes()))
                     .event);
  } catch (const PluginError& error) {
    client_.raise(error);
  }
  return memory;
}

Memory Array::download() const {
  const std::scoped_lock lock(mutex_);
  if (host_copy_) return host_copy_;
  Memory whole;
  if (form_.partType() == form_.type) {
    whole = downloadPart(0);
  } else {
    whole = HostPool::instance().allocate(form_.type.bytes());
    std::set<int64_t> done;
    for (size_t number = 0; number < parts_.size(); ++number) {
      const Layout region = regionOf(form_, number);
      if (!done.insert(region.offset).second) continue;
      const int64_t width = byteSize(form_.type.element);
      copyElements(whole.get() + (region.offset * width), {region.sizes, region.strides},
                   downloadPart(number).get(), Layout::rowMajor(region.sizes), width);
    }
  }
  if (form_.type.bytes() <= kMaxKeptCopyBytes) host_copy_ = whole;
  return whole;
}

}  // namespace weft::pjrt
