#include "targets/cpu/llvm/memory.h"

#include <llvm/Analysis/VectorUtils.h>

#include "targets/cpu/abi.h"
#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {
namespace {

constexpr unsigned kUnrolledLanes = 8;

bool hasStride(const Location& location, uint64_t stride) {
  const auto* known = llvm::dyn_cast<llvm::ConstantInt>(location.stride);
  return known != nullptr && known->equalsInt(stride) && location.displacement == nullptr;
}

llvm::Align alignmentOf(const Location& location) { return llvm::Align(byteSize(location.type)); }

}  // namespace

/// Masked loads of narrower elements are missing before AVX-512; LLVM would branch on each lane.
bool MemoryEmitter::canMask(const Location& location) const {
  if (byteSize(location.type) >= 4) return hasStride(location, 1) || hasStride(location, 2);
  return masks_bytes_ && location.type != DType::Bool && hasStride(location, 1);
}

Value* MemoryEmitter::activeLanes() const {
  Value* count = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, remaining(), b_.index(lanes_));
  return b_.CreateICmpSLT(b_.CreateStepVector(vectorType(DType::I32)),
                          b_.CreateVectorSplat(lanes_, b_.CreateTrunc(count, b_.getInt32Ty())));
}

Value* MemoryEmitter::zeros() const {
  llvm::Module& module = *b_.GetInsertBlock()->getModule();
  Type* type = llvm::ArrayType::get(b_.getIntNTy(8 * kLaneBytes), uint64_t{2} * lanes_);
  return module.getOrInsertGlobal("zeros", type, [&] {
    return new llvm::GlobalVariable(module, type, true, llvm::GlobalValue::PrivateLinkage,
                                    llvm::Constant::getNullValue(type), "zeros");
  });
}

Location MemoryEmitter::guarded(Location location, Value* guard) const {
  location.pointer = b_.CreateSelect(guard, location.pointer, zeros());
  if (!llvm::isa<llvm::Constant>(location.stride)) {
    location.stride = b_.CreateSelect(guard, location.stride, b_.index(0));
  }
  return location;
}

Value* MemoryEmitter::liesWithin(const Location& location, Value* begin, Value* end) const {
  const auto address = [&](Value* pointer) { return b_.CreatePtrToInt(pointer, b_.getInt64Ty()); };
  return b_.CreateAnd(b_.CreateICmpSGE(address(location.pointer), begin),
                      b_.CreateICmpSLT(address(element(location, b_.index(lanes_ - 1))), end));
}

Value* MemoryEmitter::element(const Location& location, Value* lane) const {
  return b_.CreateGEP(b_.memoryType(location.type), location.pointer,
                      b_.CreateMul(lane, location.stride));
}

Value* MemoryEmitter::loadScalar(const Location& location) const {
  return b_.fromMemory(location.type,
                       b_.CreateLoad(b_.memoryType(location.type), location.pointer));
}

Value* MemoryEmitter::loadMasked(const Location& location, Value* mask) const {
  const bool skips = hasStride(location, 2);
  if (skips) {
    // As whole words, which is how the processor has its masks.
    Value* words = b_.CreateSExt(mask, Builder::shapedLike(b_.getInt32Ty(), mask));
    words = b_.CreateShuffleVector(words, llvm::Constant::getNullValue(words->getType()),
                                   llvm::createInterleaveMask(lanes_, 2));
    mask = b_.CreateIsNeg(words);
  }
  Type* type = Builder::shapedLike(b_.memoryType(location.type), mask);
  Value* loaded = b_.CreateMaskedLoad(type, location.pointer, alignmentOf(location), mask,
                                      llvm::Constant::getNullValue(type));
  return skips ? b_.CreateShuffleVector(loaded, llvm::createStrideMask(0, 2, lanes_)) : loaded;
}

/// The second vector starts one element early, so that it ends with the last one that is wanted.
Value* MemoryEmitter::loadEveryOther(const Location& location) const {
  const auto from = [&](unsigned first) {
    Value* pointer = b_.CreateConstGEP1_64(b_.memoryType(location.type), location.pointer, first);
    return b_.CreateAlignedLoad(vectorType(location.type), pointer, alignmentOf(location));
  };
  llvm::SmallVector<int, 16> picks = llvm::createStrideMask(0, 2, lanes_);
  for (unsigned lane = lanes_ / 2; lane < lanes_; ++lane) ++picks[lane];
  return b_.CreateShuffleVector(from(0), from(lanes_ - 1), picks);
}

Value* MemoryEmitter::load(const Location& location, bool full) const {
  Type* type = vectorType(location.type);
  Value* result = llvm::Constant::getNullValue(type);
  if (full && hasStride(location, 1)) {
    return b_.CreateAlignedLoad(type, location.pointer, alignmentOf(location));
  }
  if (full && hasStride(location, 2)) return loadEveryOther(location);
  if (canMask(location)) return loadMasked(location, activeLanes());
  const auto read = [&](Value* lane) {
    return b_.CreateLoad(type->getScalarType(), element(location, lane));
  };
  if (full) {
    for (unsigned lane = 0; lane < lanes_; ++lane) {
      result = b_.CreateInsertElement(result, read(b_.index(lane)), lane);
    }
    return result;
  }
  llvm::AllocaInst* staged = b_.variable(result);
  b_.loop(b_.index(0), remaining(), 1,
          [&](Value* lane) { b_.CreateStore(read(lane), b_.lanePointer(staged, lane)); });
  return b_.read(staged);
}

llvm::SmallVector<Value*> MemoryEmitter::loadTransposed(const Location& location, bool full) const {
  const unsigned count = stepsAcross(location.type);
  Type* piece = llvm::FixedVectorType::get(b_.memoryType(location.type), count);
  // Each run of `count` lanes is a square of its own.
  llvm::SmallVector<Value*> vectors;
  for (unsigned row = 0; row < count; ++row) {
    llvm::SmallVector<Value*> pieces;
    for (unsigned lane = row; lane < lanes_; lane += count) {
      Value* source = b_.index(lane);
      // Idle lanes repeat the first.
      if (!full)
        source = b_.CreateSelect(b_.CreateICmpSLT(source, remaining()), source, b_.index(0));
      pieces.push_back(
          b_.CreateAlignedLoad(piece, element(location, source), alignmentOf(location)));
    }
    vectors.push_back(pieces.size() == 1 ? pieces[0] : llvm::concatenateVectors(b_, pieces));
  }
  for (unsigned round = 1; round < count; round *= 2) {
    llvm::SmallVector<Value*> zipped;
    for (unsigned row = 0; row < count; ++row) {
      llvm::SmallVector<int> picks;
      for (unsigned lane = 0; lane < lanes_; ++lane) {
        const unsigned within = (lane % count / 2) + (row % 2 * count / 2);
        picks.push_back(static_cast<int>((lane % 2 * lanes_) + (lane / count * count) + within));
      }
      zipped.push_back(b_.CreateShuffleVector(vectors[row / 2], vectors[(row + count) / 2], picks));
    }
    vectors = std::move(zipped);
  }
  return vectors;
}

Value* MemoryEmitter::loadAcross(const Location& location, bool full, Value* step,
                                 Value* steps) const {
  const unsigned count = stepsAcross(location.type);
  if (count > lanes_) return load(location, full);
  Type* type = vectorType(location.type);
  llvm::AllocaInst* staged = b_.variable(llvm::ArrayType::get(type, count));
  llvm::AllocaInst* result = b_.variable(type);
  const auto stage = [&] {
    for (int64_t row = 0; Value * vector : loadTransposed(location, full))
      b_.CreateStore(vector, b_.CreateGEP(type, staged, b_.index(row++)));
  };
  b_.branch(
      b_.CreateICmpSLT(step, b_.CreateAnd(steps, b_.index(-int64_t{count}))),
      [&] {
        Value* phase = b_.CreateAnd(step, count - 1);
        b_.branch(b_.CreateIsNull(phase), stage, nullptr);
        b_.CreateStore(b_.CreateLoad(type, b_.CreateGEP(type, staged, phase)), result);
      },
      [&] { b_.CreateStore(load(location, full), result); });
  return b_.read(result);
}

void MemoryEmitter::prefetch(const Location& location, int64_t bytes_ahead) const {
  if (!hasStride(location, 1) && !hasStride(location, 2)) return;
  b_.prefetch(b_.CreateConstGEP1_64(b_.getInt8Ty(), location.pointer, bytes_ahead), 3);
}

void MemoryEmitter::prefetchAcrossPages(const Location& location, Value* has_gaps,
                                        int64_t bytes_ahead) const {
  Value* start = b_.CreatePtrToInt(location.pointer, b_.getInt64Ty());
  for (int64_t at = 0; at < lanes_ * byteSize(location.type); at += kCacheLine) {
    Value* address = b_.CreateAdd(start, b_.index(at));
    Value* within = b_.CreateAnd(b_.CreateUDiv(address, b_.index(kFetchedPages)),
                                 (kPageBytes / kFetchedPages) - kCacheLine);
    // Neighbouring lines take turns at the pages.
    Value* turn = b_.CreateMul(b_.CreateAnd(address, (kFetchedPages - 1) * kCacheLine),
                               b_.index(fetchOffset(0) / kCacheLine));
    Value* slowed = b_.CreateAdd(b_.CreateAnd(address, b_.index(-kPageBytes)), within);
    Value* wanted = b_.CreateAdd(b_.CreateAdd(slowed, turn), b_.index(fetchOffset(0)));
    wanted = b_.CreateSelect(has_gaps, b_.CreateAdd(address, b_.index(bytes_ahead)), wanted);
    b_.prefetch(b_.CreateIntToPtr(wanted, b_.getPtrTy()), 3);
  }
}

void MemoryEmitter::prefetchVector(const Location& location) const {
  prefetch(location, 0);
  prefetch(location, (lanes_ * byteSize(location.type)) - 1);
}

Value* MemoryEmitter::gather(const Location& location, Value* mask) const {
  Value* offsets = b_.CreateMul(b_.CreateStepVector(vectorType(DType::I64)),
                                b_.CreateVectorSplat(lanes_, location.stride));
  if (location.displacement != nullptr) offsets = b_.CreateAdd(offsets, location.displacement);
  Value* pointers = b_.CreateGEP(b_.memoryType(location.type), location.pointer, offsets);
  // Idle lanes read zeros, because a masked gather is a branch for each lane on most processors.
  pointers = b_.CreateSelect(mask, pointers, b_.CreateVectorSplat(lanes_, zeros()));
  return b_.CreateMaskedGather(vectorType(location.type), pointers, alignmentOf(location));
}

Value* MemoryEmitter::loadIrregular(const Location& location, Value* guard) const {
  Value* mask = guard == nullptr ? activeLanes() : b_.CreateAnd(activeLanes(), guard);
  if (hasStride(location, 0)) {
    return b_.CreateVectorSplat(lanes_, loadScalar(guarded(location, b_.any(mask))));
  }
  if (canMask(location)) return loadMasked(location, mask);
  if (!hasStride(location, 1)) return b_.fromMemory(location.type, gather(location, mask));
  // All but the vectors that straddle a guard's edge are wholly in or wholly out.
  llvm::AllocaInst* result = b_.variable(vectorType(location.type));
  Value* all = b_.CreateAndReduce(mask);
  b_.branch(
      b_.CreateICmpEQ(all, b_.any(mask)),
      [&] { b_.CreateStore(load(guarded(location, all), true), result); },
      [&] { b_.CreateStore(gather(location, mask), result); });
  return b_.fromMemory(location.type, b_.read(result));
}

Value* MemoryEmitter::combine(Op combiner, DType type, Value* stored, Value* value) const {
  const DType wide = mathType(type);
  Value* total = emitPointwise(b_, combiner, wide,
                               {emitCast(b_, stored, type, wide), emitCast(b_, value, type, wide)});
  return emitCast(b_, total, wide, type);
}

void MemoryEmitter::storeScalar(const Location& location, Value* value, Op combiner) const {
  if (combiner != kOverwrite) value = combine(combiner, location.type, loadScalar(location), value);
  b_.CreateStore(b_.toMemory(location.type, value), location.pointer);
}

/// In pieces of half a vector, a quarter and so on. A masked store is slow on AMD's processors,
/// holds up any later load that it overlaps, and does not exist for narrow elements.
void MemoryEmitter::storeFirstLanes(const Location& location, Value* value) const {
  llvm::AllocaInst* staged = b_.variable(value);
  Value* count = remaining();
  for (unsigned piece = lanes_ / 2; piece > 0; piece /= 2) {
    b_.branch(
        b_.CreateIsNotNull(b_.CreateAnd(count, piece)),
        [&] {
          Value* first = b_.CreateAnd(count, lanes_ - (2 * piece));
          Type* type = llvm::FixedVectorType::get(b_.memoryType(location.type), piece);
          Value* part =
              b_.CreateAlignedLoad(type, b_.lanePointer(staged, first), alignmentOf(location));
          b_.CreateAlignedStore(part, element(location, first), alignmentOf(location));
        },
        nullptr);
  }
}

void MemoryEmitter::store(const Location& location, Value* value, Op combiner, bool full) const {
  const DType type = location.type;
  if (hasStride(location, 1)) {
    if (combiner != kOverwrite)
      value = combine(combiner, type, b_.fromMemory(type, load(location, full)), value);
    value = b_.toMemory(type, value);
    if (full) {
      b_.CreateAlignedStore(value, location.pointer, alignmentOf(location));
    } else {
      storeFirstLanes(location, value);
    }
    return;
  }
  value = b_.toMemory(type, value);
  if (full && combiner == kOverwrite && location.displacement == nullptr) {
    for (unsigned lane = 0; lane < lanes_; ++lane) {
      b_.CreateStore(b_.CreateExtractElement(value, lane), element(location, b_.index(lane)));
    }
    return;
  }
  // Lanes may collide, so they go one by one, in order.
  llvm::AllocaInst* values = b_.variable(value);
  llvm::AllocaInst* offsets =
      location.displacement == nullptr ? nullptr : b_.variable(location.displacement);
  const auto storeLane = [&](Value* lane) {
    Value* pointer = element(location, lane);
    if (offsets != nullptr) {
      pointer = b_.CreateGEP(b_.memoryType(type), pointer, b_.readLane(offsets, lane));
    }
    storeScalar({type, pointer, nullptr}, b_.fromMemory(type, b_.readLane(values, lane)), combiner);
  };
  // A narrow float's lane is too long to repeat.
  const int64_t at_once = full && !isNarrowFloat(type) ? std::min(lanes_, kUnrolledLanes) : 1;
  b_.loop(b_.index(0), full ? b_.index(lanes_) : remaining(), at_once, [&](Value* first) {
    for (int64_t i = 0; i < at_once; ++i) storeLane(b_.CreateAdd(first, b_.index(i)));
  });
}

}  // namespace weft::cpu
