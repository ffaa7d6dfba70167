#pragma once

#include "ir/op.h"
#include "targets/cpu/llvm/builder.h"
#include "targets/cpu/processor.h"

namespace weft::cpu {

/// The elements that one vector access touches.
struct Location {
  DType type;
  /// Lane 0's element.
  Value* pointer;
  /// Elements from one lane to the next.
  Value* stride;
  /// A vector of further offsets that come from data, or null.
  Value* displacement = nullptr;
};

/// Vector loads and stores. They never touch memory outside a buffer, nor write for a lane that is
/// past the end of its loop.
class MemoryEmitter {
 public:
  MemoryEmitter(Builder& builder, unsigned lanes, const Processor& target)
      : b_(builder), lanes_(lanes), masks_bytes_(target.has("avx512bw")) {}

  /// Starts the vector at `position` in a loop that stops at `end`.
  void startVector(Value* position, Value* end) {
    position_ = position;
    end_ = end;
  }
  Value* position() const { return position_; }
  Value* isFull() const {
    return b_.CreateICmpSLE(position_, b_.CreateSub(end_, b_.index(lanes_)));
  }
  Value* activeLanes() const;

  /// Redirects the location to zeros unless `guard`, a scalar, holds.
  Location guarded(Location location, Value* guard) const;

  /// Whether a whole vector lies from the address `begin` up to `end`. The stride is positive.
  Value* liesWithin(const Location& location, Value* begin, Value* end) const;

  Value* loadScalar(const Location& location) const;
  /// For a location with no displacement. The result is in its memory type.
  Value* load(const Location& location, bool full) const;
  /// A load at `step` of `steps` in a loop along which each lane's elements are neighbours.
  /// It reads those of several steps at once, and transposes them.
  Value* loadAcross(const Location& location, bool full, Value* step, Value* steps) const;
  /// Asks for what a loop over a contiguous location will read a little later.
  void prefetch(const Location& location, int64_t bytes_ahead) const;
  /// The same from several pages at once, unless the stream `has_gaps`. See `fetchOffset`.
  void prefetchAcrossPages(const Location& location, Value* has_gaps, int64_t bytes_ahead) const;
  /// Asks for both ends of a contiguous location.
  void prefetchVector(const Location& location) const;
  /// For any location. `guard` is a vector, or null.
  Value* loadIrregular(const Location& location, Value* guard) const;

  void storeScalar(const Location& location, Value* value, Op combiner) const;
  void store(const Location& location, Value* value, Op combiner, bool full) const;

  Type* vectorType(DType type) const {
    return llvm::FixedVectorType::get(b_.memoryType(type), lanes_);
  }

 private:
  /// As many as fill 16 bytes, within which shuffles are cheap on any processor.
  static unsigned stepsAcross(DType type) { return 16 / byteSize(type); }
  llvm::SmallVector<Value*> loadTransposed(const Location& location, bool full) const;
  Value* remaining() const { return b_.CreateSub(end_, position_); }
  Value* element(const Location& location, Value* lane) const;
  Value* gather(const Location& location, Value* mask) const;
  bool canMask(const Location& location) const;
  Value* zeros() const;
  void storeFirstLanes(const Location& location, Value* value) const;
  Value* loadMasked(const Location& location, Value* mask) const;
  Value* loadEveryOther(const Location& location) const;
  Value* combine(Op combiner, DType type, Value* stored, Value* value) const;

  Builder& b_;
  unsigned lanes_;
  bool masks_bytes_;
  Value* position_ = nullptr;
  Value* end_ = nullptr;
};

}  // namespace weft::cpu
