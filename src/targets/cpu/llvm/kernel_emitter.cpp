#include "targets/cpu/abi.h"
#include "targets/cpu/llvm/accumulator.h"
#include "targets/cpu/llvm/arithmetic.h"
#include "targets/cpu/llvm/emitters.h"
#include "targets/cpu/llvm/memory.h"
#include "targets/cpu/llvm/nesting.h"

namespace weft::cpu {
namespace {

class KernelEmitter {
 public:
  KernelEmitter(const Kernel& kernel, unsigned lanes, const Processor& target,
                llvm::Function& function)
      : kernel_(kernel),
        lanes_(lanes),
        lane_loop_(kernel.laneLoop()),
        b_(function),
        memory_(b_, lanes, target),
        fetches_by_page_(target.fetchesByPage()),
        arguments_(function.getArg(0)),
        slice_(function.getArg(1)),
        positions_(kernel.rank()) {
    for (const Nesting& nesting : nestingsOf(kernel)) states_.push_back({nesting});
  }

  void run() {
    for (State& state : states_) {
      if (!state.hasOwnAddress()) continue;
      state.address = argument(state.access->base);
      if (state.code->op != Op::Index)
        state.address = b_.CreateIntToPtr(state.address, b_.getPtrTy());
    }
    emitLevel(kPrologue, std::nullopt);
    emitRuns();
    b_.CreateRetVoid();
  }

 private:
  struct State : Nesting {
    Value* value = nullptr;
    Value* vector = nullptr;
    /// The access's address, as far as the loops that have been entered determine it.
    Value* address = nullptr;
    std::optional<Accumulator> accumulator;
    /// Its value in a later iteration, if it looks ahead.
    Value* ahead = nullptr;
  };
  using States = std::vector<State*>;

  /// The value that a scalar will have a few steps on. No prefetcher foresees rows that indices
  /// pick, and each costs a trip to memory.
  Value* lookAhead(const State& state) {
    const int loop = state.follows;
    const std::vector<State> present = states_;
    std::vector<bool> is_needed(&state - states_.data() + 1);
    is_needed.back() = true;
    for (size_t id = is_needed.size(); id-- > 0;) {
      is_needed[id] = is_needed[id] && states_[id].follows == loop;
      for (const ValueId operand : states_[id].code->operands) {
        if (is_needed[id] && operand != kNoValue) is_needed[operand] = true;
      }
    }
    // Where each item has indices of its own, as a bag does, there may be too few to look along.
    const int before = kernel_.outer_rank - 2;
    bool takes_next_item = false;
    for (size_t id = 0; id < is_needed.size(); ++id)
      takes_next_item |= is_needed[id] && kernel_.moves(*states_[id].code, before);
    takes_next_item &= kernel_.lanes_are_outer && loop >= kernel_.outer_rank;
    const int along = takes_next_item ? before : loop;
    Value* steps = stepsAhead(along, takes_next_item ? 1 : kStepsAhead);
    for (size_t id = 0; id < is_needed.size(); ++id) {
      if (!is_needed[id]) continue;
      State& later = states_[id];
      if (later.access != nullptr) later.address = addressAt(later, along, steps);
      later.value = compute(later);
    }
    Value* result = state.value;
    std::ranges::copy(present, states_.begin());
    return result;
  }

  /// From the present position in a loop to one that comes a little later.
  Value* stepsAhead(int loop, int64_t count) {
    Value* position = positions_[loop];
    Value* later =
        b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateSub(argument(loop), b_.index(1)),
                                 b_.CreateAdd(position, b_.index(count)));
    if (takes_order_ && loop == kernel_.outer_rank) later = ordered(count, later);
    return b_.CreateSub(later, position);
  }

  /// The step that the slice's order has `ahead` of this turn, or `usual` if there is no order.
  Value* ordered(int64_t ahead, Value* usual) {
    Value* order = pointerField(offsetof(Slice, order));
    Value* has_order = b_.CreateIsNotNull(order);
    Value* entry = b_.CreateGEP(b_.getInt32Ty(), order, b_.CreateAdd(turn_, b_.index(ahead)));
    Value* step = b_.CreateLoad(b_.getInt32Ty(), b_.CreateSelect(has_order, entry, slice_));
    return b_.CreateSelect(has_order, b_.CreateZExt(step, b_.getInt64Ty()), usual);
  }

  Value* invariant(Type* type, Value* base, size_t offset) {
    llvm::LoadInst* load = b_.CreateLoad(type, b_.CreateConstGEP1_64(b_.getInt8Ty(), base, offset));
    load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(b_.getContext(), {}));
    return load;
  }
  Value* argument(int64_t number) {
    return invariant(b_.getInt64Ty(), arguments_, number * sizeof(int64_t));
  }
  Value* field(size_t offset) { return invariant(b_.getInt64Ty(), slice_, offset); }
  Value* pointerField(size_t offset) { return invariant(b_.getPtrTy(), slice_, offset); }

  Value* stride(const State& state, int loop) {
    const int32_t stride = loop < 0 ? Access::kZero : state.access->strides[loop];
    return stride >= 0 ? argument(stride) : b_.index(Access::strideOf(stride));
  }

  Value* addressAt(const State& state, int loop, Value* position) {
    const int32_t kind = state.access->strides[loop];
    if (kind == Access::kZero) return state.address;
    Value* step = kind == Access::kUnit ? position : b_.CreateMul(position, stride(state, loop));
    return state.code->op == Op::Index
               ? b_.CreateAdd(state.address, step)
               : b_.CreateGEP(b_.memoryType(state.code->type), state.address, step);
  }

  /// Moves the addresses of a block, or of all blocks, to `position` in a loop that stops at `end`.
  void advance(int loop, Value* position, Value* end, std::optional<int> block) {
    if (loop == lane_loop_) {
      memory_.startVector(position, end);
      return;
    }
    positions_[loop] = position;
    for (State& state : states_) {
      if (state.hasOwnAddress() && state.code->block == block.value_or(state.code->block)) {
        state.address = addressAt(state, loop, position);
      }
    }
  }

  /// The position along the lanes is added at each use, where it folds into the instruction.
  Value* addressOf(const State& state) {
    const State& owner = state.hasOwnAddress() ? state : states_[state.access->leader];
    Value* address =
        state.varies ? addressAt(owner, lane_loop_, memory_.position()) : owner.address;
    return state.hasOwnAddress() ? address : b_.CreatePtrAdd(address, argument(state.access->base));
  }

  /// Cuts the slice's items into runs. The other outer loops count like an odometer, so the only
  /// divisions are the ones that find the first item.
  void emitRuns() {
    Value* first = field(offsetof(Slice, first_item));
    Value* end = field(offsetof(Slice, end_item));
    const int last = kernel_.outer_rank - 1;
    if (last == 0) {
      emitItems(b_.index(0), first, end);
      return;
    }
    Value* run_length = argument(last);
    if (kernel_.lanes_are_outer) {
      run_length = b_.CreateUDiv(b_.CreateAdd(run_length, b_.index(lanes_ - 1)), b_.index(lanes_));
    }
    Value* first_run = b_.CreateUDiv(first, run_length);
    Value* end_run =
        b_.CreateAdd(b_.CreateUDiv(b_.CreateSub(end, b_.index(1)), run_length), b_.index(1));
    std::vector<llvm::AllocaInst*> digits(last);
    Value* rest = first_run;
    for (int loop = last - 1; loop > 0; --loop) {
      digits[loop] = b_.variable(b_.CreateURem(rest, argument(loop)));
      rest = b_.CreateUDiv(rest, argument(loop));
    }
    digits[0] = b_.variable(rest);

    b_.loop(first_run, end_run, 1, [&](Value* run) {
      Value* carry = b_.getTrue();
      for (int loop = last - 1; loop >= 0; --loop) {
        Value* digit = b_.read(digits[loop]);
        advance(loop, digit, argument(loop), std::nullopt);
        Value* next = b_.CreateAdd(digit, b_.CreateZExt(carry, b_.getInt64Ty()));
        carry = b_.CreateICmpEQ(next, argument(loop));
        b_.CreateStore(b_.CreateSelect(carry, b_.index(0), next), digits[loop]);
      }
      emitLevel(kRun, std::nullopt);
      Value* base = b_.CreateMul(run, run_length);
      emitItems(
          base,
          b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b_.CreateSub(first, base), b_.index(0)),
          b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateSub(end, base), run_length));
    });
  }

  /// Emits the items `base + begin` up to `base + end`, which lie in one run.
  void emitItems(Value* base, Value* begin, Value* end) {
    const int loop = kernel_.outer_rank - 1;
    Value* step = b_.index(kernel_.lanes_are_outer ? lanes_ : 1);
    Value* extent = argument(loop);
    const auto body = [&](Value* position) {
      advance(loop, position, extent, std::nullopt);
      emitLevel(kItem, 0);
      if (kernel_.canSplitRows()) {
        emitSplitRow(b_.CreateAdd(base, b_.CreateUDiv(position, step)));
        return;
      }
      for (int pass = 0; pass < kernel_.passCount(); ++pass) {
        emitPass((2 * pass) + 1);
        finishPass((2 * pass) + 1);
      }
    };
    b_.loop(b_.CreateMul(begin, step), b_.CreateMul(end, step),
            kernel_.lanes_are_outer ? lanes_ : 1, body);
  }

  States reductionsOf(int block) {
    States reductions;
    for (State& state : states_) {
      if (state.code->op == Op::Reduce && state.code->block == block) reductions.push_back(&state);
    }
    return reductions;
  }

  void emitPass(int block) {
    emitLevel(kItem, block);
    for (State& state : states_) {
      if (isReduction(state.code->op) && state.code->block == block)
        state.accumulator.emplace(b_, kernel_, *state.code, lanes_);
    }
    row_position_ = b_.variable(b_.index(0));
    emitInnerLoop(kernel_.outer_rank, block);
    for (const State* state : reductionsOf(block)) state->accumulator->finishTerms();
  }

  void emitInnerLoop(int loop, int block) {
    const bool is_first = loop == kernel_.outer_rank;
    Value* begin = is_first ? field(offsetof(Slice, row_begin)) : b_.index(0);
    Value* end = is_first ? field(offsetof(Slice, row_end)) : argument(loop);
    b_.loop(begin, end, loop == lane_loop_ ? lanes_ : 1, [&](Value* position) {
      turn_ = position;
      turns_ = {begin, end};
      advance(loop, takes_order_ ? ordered(0, position) : position, end, block);
      emitLevel(levelOfLoop(kernel_, loop), block);
      if (loop + 1 < kernel_.rank()) {
        emitInnerLoop(loop + 1, block);
      } else if (kernel_.count(Op::Spill) > 0) {
        b_.CreateStore(b_.CreateAdd(b_.read(row_position_), b_.index(1)), row_position_);
      }
    });
  }

  void finishPass(int block) {
    for (State* state : reductionsOf(block)) {
      const Accumulator& accumulator = *state->accumulator;
      Value* total = kernel_.lanes_are_outer ? accumulator.totals() : accumulator.totalOfLanes();
      define(*state, emitCast(b_, total, accumulatorType(*state->code), state->code->type));
    }
    emitLevel(kItem, block + 1);
  }

  void emitSplitRow(Value* item) {
    emitPass(1);
    const States reductions = reductionsOf(1);
    if (reductions.empty()) return;
    Value* mode = field(offsetof(Slice, row_part));
    const auto is_not = [&](RowPart part) {
      return b_.CreateICmpNE(mode, b_.index(static_cast<int64_t>(part)));
    };
    const auto slot = [&](Value* part, size_t reduction) {
      Value* row = b_.CreateAdd(b_.CreateMul(item, field(offsetof(Slice, part_count))), part);
      Value* number = b_.CreateAdd(b_.CreateMul(row, b_.index(std::ssize(reductions))),
                                   b_.index(static_cast<int64_t>(reduction)));
      Value* offset = b_.CreateMul(number, b_.index(lanes_ * kLaneBytes));
      return Location{accumulatorType(*reductions[reduction]->code),
                      b_.CreatePtrAdd(pointerField(offsetof(Slice, partials)), offset),
                      b_.index(1)};
    };
    const auto combine_part = [&](Value* part) {
      for (size_t r = 0; r < reductions.size(); ++r) {
        const Location location = slot(part, r);
        reductions[r]->accumulator->add(b_.fromMemory(location.type, memory_.load(location, true)));
      }
    };
    const auto finish = [&] {
      b_.branch(is_not(RowPart::Combine), nullptr,
                [&] { b_.loop(b_.index(0), field(offsetof(Slice, part_count)), 1, combine_part); });
      finishPass(1);
    };
    b_.branch(b_.CreateAnd(is_not(RowPart::Partial), is_not(RowPart::Further)), finish, [&] {
      if (kernel_.lanes_are_outer) {
        b_.branch(is_not(RowPart::Further), nullptr,
                  [&] { combine_part(field(offsetof(Slice, part))); });
      }
      for (size_t r = 0; r < reductions.size(); ++r) {
        memory_.store(slot(field(offsetof(Slice, part)), r), reductions[r]->accumulator->totals(),
                      kOverwrite, true);
      }
    });
  }

  Value* emitScan(const State& state) {
    const Instruction& code = *state.code;
    Value* terms = emitCast(b_, operand(state, 0), code.type, accumulatorType(code));
    Value* running = kernel_.lanes_are_outer
                         ? state.accumulator->add(terms)
                         : state.accumulator->scanAcrossLanes(terms, memory_.activeLanes());
    return emitCast(b_, running, accumulatorType(code), code.type);
  }

  /// Emits what belongs at one level: scalars, plain vector loads, arithmetic, and effects.
  void emitLevel(int level, std::optional<int> block) {
    States loads;
    States arithmetic;
    States effects;
    for (State& state : states_) {
      if (state.level != level || state.code->block != block.value_or(state.code->block)) continue;
      if (isEffect(state.code->op)) {
        effects.push_back(&state);
      } else if (!state.varies) {
        define(state, compute(state));
        if (state.looks_ahead) state.ahead = lookAhead(state);
      } else {
        (isPlainLoad(state) ? loads : arithmetic).push_back(&state);
      }
    }
    emitLoads(loads);
    for (State* state : arithmetic) define(*state, compute(*state));
    if (effects.empty()) return;
    const auto emit = [&](bool full) {
      for (const State* state : effects) emitEffect(*state, full);
    };
    if (effects[0]->varies) {
      b_.branch(memory_.isFull(), [&] { emit(true); }, [&] { emit(false); });
    } else {
      emit(true);
    }
  }

  /// A scalar is broadcast where it is defined, so that no loop repeats that. Unused copies vanish.
  void define(State& state, Value* value) {
    state.value = value;
    state.vector = Builder::isVector(value) ? value : b_.CreateVectorSplat(lanes_, value);
  }

  Value* operand(const State& state, size_t position) const {
    const ValueId id = state.code->operands[position];
    if (id == kNoValue) return nullptr;
    return state.varies ? states_[id].vector : states_[id].value;
  }

  /// An operand that is the same in every lane, as a scalar; else null.
  Value* uniformOperand(const State& state, size_t position) const {
    const ValueId id = state.code->operands[position];
    return id == kNoValue || varying_[id] ? nullptr : states_[id].value;
  }

  bool isPlainLoad(const State& state) const {
    return state.code->op == Op::Load &&
           std::ranges::none_of(state.code->operands,
                                [&](ValueId id) { return id != kNoValue && varying_[id]; });
  }

  Location locate(const State& state) {
    const DType type = state.code->type;
    Location location{type, addressOf(state), stride(state, state.varies ? lane_loop_ : -1)};
    if (Value* displacement = uniformOperand(state, 0)) {
      if (Value* ahead = states_[state.code->operands[0]].ahead; ahead != nullptr && state.varies) {
        memory_.prefetchVector(
            {type, b_.CreateGEP(b_.memoryType(type), location.pointer, ahead), location.stride});
      }
      location.pointer = b_.CreateGEP(b_.memoryType(type), location.pointer, displacement);
    } else {
      location.displacement = operand(state, 0);
    }
    return location;
  }

  /// For a load whose guard, if it has one, is the same in every lane.
  Location locateGuarded(const State& state) {
    Value* guard = uniformOperand(state, 1);
    return guard == nullptr ? locate(state) : memory_.guarded(locate(state), guard);
  }

  Location locateInRow(const Instruction& code) {
    Value* row = b_.CreateMul(field(offsetof(Slice, row_bytes)), b_.index(code.immediate));
    Value* offset = b_.CreateMul(b_.read(row_position_), b_.index(lanes_ * byteSize(code.type)));
    return {code.type,
            b_.CreatePtrAdd(b_.CreatePtrAdd(pointerField(offsetof(Slice, rows)), row), offset),
            b_.index(1)};
  }

  /// Whether a reduction goes straight through it, and so has little else to wait for.
  bool isLongStream(const State& state) const {
    const auto moves = [&](const Instruction& code) { return kernel_.moves(code, 0); };
    return kernel_.rank() == 2 && !kernel_.lanes_are_outer && kernel_.passCount() == 1 &&
           kernel_.count(Op::Reduce) > 0 && state.access->strides[lane_loop_] == Access::kUnit &&
           (moves(*state.code) || std::ranges::none_of(kernel_.code, moves));
  }

  /// Asks for what later items will need of a first pass, where the hardware would not foresee it:
  /// its prefetcher stops at each page, and follows only a few rows at once.
  void prefetch(const State& state, const Location& location) {
    constexpr int64_t kBytesAlongRow = 2048;
    constexpr int64_t kBytesAcrossColumns = 192;
    if (state.code->block != 1 || !state.hasOwnAddress() || state.code->isDisplaced()) return;
    if (fetches_by_page_ && isLongStream(state)) {
      Value* has_gaps = kernel_.moves(*state.code, 0)
                            ? b_.CreateICmpNE(stride(state, 0), argument(1))
                            : b_.getFalse();
      return memory_.prefetchAcrossPages(location, has_gaps, kBytesAlongRow);
    }
    if (!kernel_.moves(*state.code, kernel_.outer_rank - 1)) return;
    if (takes_order_ && kernel_.moves(*state.code, kernel_.outer_rank)) {
      Value* distance = b_.CreateMul(stepsAhead(kernel_.outer_rank, kStepsAhead),
                                     stride(state, kernel_.outer_rank));
      memory_.prefetchVector(
          {location.type, b_.CreateGEP(b_.memoryType(location.type), location.pointer, distance),
           location.stride});
      return;
    }
    const bool walks_columns =
        kernel_.lanes_are_outer && state.access->strides[lane_loop_] == Access::kUnit;
    memory_.prefetch(location, walks_columns ? kBytesAcrossColumns : kBytesAlongRow);
  }

  Value* loadPlainly(const State& state, bool full) {
    const Location location = locateGuarded(state);
    if (full) prefetch(state, location);
    if (!kernel_.isTransposed(*state.code)) return memory_.load(location, full);
    const auto [begin, end] = turns_;
    return memory_.loadAcross(location, full, b_.CreateSub(turn_, begin), b_.CreateSub(end, begin));
  }

  void emitLoads(const States& loads) {
    if (loads.empty()) return;
    std::vector<llvm::AllocaInst*> loaded;
    for (const State* load : loads)
      loaded.push_back(b_.variable(memory_.vectorType(load->code->type)));
    const auto emit = [&](bool full) {
      for (size_t i = 0; i < loads.size(); ++i)
        b_.CreateStore(loadPlainly(*loads[i], full), loaded[i]);
    };
    b_.branch(memory_.isFull(), [&] { emit(true); }, [&] { emit(false); });
    for (size_t i = 0; i < loads.size(); ++i) {
      define(*loads[i], b_.fromMemory(loads[i]->code->type, b_.read(loaded[i])));
    }
  }

  /// A condition as one part that all lanes share and one that differs. Either may be absent.
  std::pair<ValueId, ValueId> splitCondition(ValueId id) const {
    if (id == kNoValue || !varying_[id]) return {id, kNoValue};
    const Instruction& code = kernel_.code[id];
    if (code.op == Op::And && !varying_[code.operands[0]])
      return {code.operands[0], code.operands[1]};
    return {kNoValue, id};
  }

  /// What all lanes share becomes a branch, which spares the vector units.
  Value* emitSelect(const State& state) {
    const auto [shared, each] = splitCondition(state.code->operands[0]);
    Value* value = operand(state, 1);
    if (each != kNoValue) value = b_.CreateSelect(states_[each].vector, value, operand(state, 2));
    return shared == kNoValue ? value
                              : b_.CreateSelect(states_[shared].value, value, operand(state, 2));
  }

  /// A masked load is slow, and needed only at the ends of a buffer.
  Value* emitGuardedLoad(const State& state) {
    const int32_t bounds = state.access->bounds;
    if (bounds < 0) return emitIrregularLoad(state);
    const DType type = state.code->type;
    const Location location = locate(state);
    llvm::AllocaInst* loaded = b_.variable(memory_.vectorType(type));
    b_.branch(
        memory_.liesWithin(location, argument(bounds), argument(bounds + 1)),
        [&] {
          const ValueId shared = splitCondition(state.code->operands[1]).first;
          const Location wanted =
              shared == kNoValue ? location : memory_.guarded(location, states_[shared].value);
          prefetch(state, wanted);
          b_.CreateStore(memory_.load(wanted, true), loaded);
        },
        [&] { b_.CreateStore(b_.toMemory(type, emitIrregularLoad(state)), loaded); });
    return b_.fromMemory(type, b_.read(loaded));
  }

  Value* emitIrregularLoad(const State& state) {
    const Location location = locate(state);
    const auto [shared, each] = splitCondition(state.code->operands[1]);
    if (shared == kNoValue || location.displacement != nullptr)
      return memory_.loadIrregular(location, operand(state, 1));
    return memory_.loadIrregular(memory_.guarded(location, states_[shared].value),
                                 states_[each].vector);
  }

  Value* emitIndex(const State& state) {
    Type* type = b_.registerType(state.code->type);
    Value* first = b_.CreateTrunc(addressOf(state), type);
    if (!state.varies) return first;
    Value* step = b_.CreateVectorSplat(lanes_, b_.CreateTrunc(stride(state, lane_loop_), type));
    return b_.CreateAdd(b_.CreateVectorSplat(lanes_, first),
                        b_.CreateMul(b_.CreateStepVector(step->getType()), step));
  }

  Value* compute(const State& state) {
    const Instruction& code = *state.code;
    switch (code.op) {
      case Op::Constant: return emitNumber(b_, code.type, b_.index(code.immediate));
      case Op::Scalar: return emitNumber(b_, code.type, argument(code.immediate));
      case Op::Index: return emitIndex(state);
      case Op::Load:
        return state.varies ? emitGuardedLoad(state) : memory_.loadScalar(locateGuarded(state));
      case Op::Select: return emitSelect(state);
      case Op::Scan: return emitScan(state);
      case Op::Reload: return b_.fromMemory(code.type, memory_.load(locateInRow(code), true));
      default: break;
    }
    const DType type = kernel_.code[code.operands[0]].type;
    if (code.op == Op::Cast) return emitCast(b_, operand(state, 0), type, code.type);
    llvm::SmallVector<Value*, 3> operands;
    for (size_t i = 0; i < code.operands.size() && code.operands[i] != kNoValue; ++i) {
      operands.push_back(operand(state, i));
    }
    if (code.op == Op::Mul && code.tag == kNarrowFactors && state.varies) {
      for (Value*& factor : operands)
        factor = b_.CreateAnd(factor, std::numeric_limits<uint32_t>::max());
    }
    return emitPointwise(b_, code.op, type, operands);
  }

  void emitEffect(const State& state, bool full) {
    const Instruction& code = *state.code;
    if (code.op == Op::Check) {
      emitCheck(state, full);
    } else if (code.op == Op::Spill) {
      memory_.store(locateInRow(code), operand(state, 0), kOverwrite, true);
    } else if (code.op == Op::Reduce) {
      // With outer lanes, the idle ones are simply never stored.
      state.accumulator->addTerm(operand(state, 0),
                                 full || kernel_.lanes_are_outer ? nullptr : memory_.activeLanes());
    } else if (state.varies) {
      const Location location = locate(state);
      if (full && kernel_.lanes_are_outer) prefetch(state, location);
      memory_.store(location, operand(state, 1), code.writeCombiner(), full);
    } else {
      memory_.storeScalar(locate(state), operand(state, 1), code.writeCombiner());
    }
  }

  void emitCheck(const State& state, bool full) {
    Value* failed = operand(state, 0);
    if (!full) failed = b_.CreateAnd(failed, memory_.activeLanes());
    b_.branch(b_.CreateNot(b_.any(failed)), nullptr, [&] {
      Value* culprit = operand(state, 1);
      if (state.varies) {
        Value* lowest = b_.CreateVectorSplat(lanes_, b_.index(identityOf(Op::Max, DType::I64)));
        culprit = b_.CreateIntMaxReduce(b_.CreateSelect(failed, culprit, lowest), true);
      }
      Value* fault = b_.CreatePtrAdd(pointerField(offsetof(Slice, faults)),
                                     b_.index(state.code->immediate * int64_t{sizeof(Fault)}));
      b_.CreateStore(b_.index(1), b_.CreatePtrAdd(fault, b_.index(offsetof(Fault, failed))));
      b_.CreateStore(culprit, b_.CreatePtrAdd(fault, b_.index(offsetof(Fault, culprit))));
    });
  }

  const Kernel& kernel_;
  std::vector<bool> varying_ = kernel_.varyingValues();
  bool takes_order_ = kernel_.rowIndex().has_value();
  unsigned lanes_;
  int lane_loop_;
  Builder b_;
  MemoryEmitter memory_;
  bool fetches_by_page_;
  Value* arguments_;
  Value* slice_;
  std::vector<State> states_;
  /// Of the loops that have been entered, but for the lanes'.
  std::vector<Value*> positions_;
  /// The count of the deepest inner loop.
  Value* turn_ = nullptr;
  /// Where that begins and ends.
  std::pair<Value*, Value*> turns_;
  /// How many vectors of the current row have been done.
  llvm::AllocaInst* row_position_ = nullptr;
};

}  // namespace

void emitKernel(const Kernel& kernel, unsigned lanes, const Processor& target,
                llvm::Function& function) {
  KernelEmitter(kernel, lanes, target, function).run();
}

}  // namespace weft::cpu
