#pragma once

#include "ir/condition.h"
#include "ir/layout.h"
#include "torch/device/storage.h"

// A lazy tensor has a symbol in its layout, or in the size of its storage. PyTorch's symbolic
// accessors show the symbols. Any other waits for them, and settles the tensor: from then on it is
// an ordinary one.

namespace weft::aten {

struct Shape {
  /// With no gaps, and the dimensions in `order` from the outermost. The default is row-major.
  static Shape dense(std::vector<Size> sizes, IntSpan order = {});

  int64_t rank() const { return std::ssize(sizes); }
  Size elementCount() const;
  Condition isContiguous() const;
  /// Its dimensions from the outermost in memory, if its symbols are large.
  Ints memoryOrder() const;
  Layout evaluate(const Valuation& valuation) const;
  /// It waits, unless what is known is enough.
  Layout resolved() const;
  void collectSymbols(Symbols& symbols) const;

  std::vector<Size> sizes;
  std::vector<Size> strides;
  Size offset;
};

/// Its size is not known yet. So its value on the device is a box: a few bytes that own the rest.
struct BoxedStorage final : c10::StorageImpl {
  static constexpr int64_t kBoxBytes = 8;
  /// Null if it is not one, or no longer.
  static BoxedStorage* of(const at::Tensor& tensor);

  static Memory box(Memory contents, int64_t bytes);
  /// Zeros if nothing has been written to it.
  static Memory unbox(const Memory& box, int64_t bytes);

  explicit BoxedStorage(Size bytes);
  Storage& onDevice() const;

  Size bytes;
  bool is_boxed = true;
};

/// Of any strided tensor. It does not wait.
Shape shapeOf(const at::Tensor& tensor);
/// A tensor on a new storage, which has no value yet. It is lazy if `shape`, which is dense, has
/// symbols.
at::Tensor makeTensorOrLazy(Shape shape, at::ScalarType type);
/// Like that, it declines a size whose formula has grown too long.
at::Tensor lazyView(const at::Tensor& base, Shape shape);

/// One whose symbols have all become known is settled here, which needs no wait.
bool isLazy(const at::Tensor& tensor);
/// Whether it is lazy, or was until it settled.
bool hadSymbols(const at::Tensor& tensor);
void settle(const at::Tensor& tensor);
/// For a tensor that no other thread uses: settles it once someone else has flushed its value, and
/// records nothing. Returns false if that was lost to a failure.
bool settleOnceFlushed(const at::Tensor& tensor);

}  // namespace weft::aten
