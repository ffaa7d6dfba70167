#include "targets/cpu/tiles/packing.h"

#include <array>
#include <cstring>

namespace weft::cpu {
namespace {

/// Steps that are done for all lines before the next: few enough for the first cache.
constexpr int64_t kCopiedSteps = 8;
constexpr int64_t kGatheredSteps = 128;
/// The source is often in main memory, and is read in pieces too short for the hardware to foresee.
constexpr int64_t kCopiedStepsAhead = 16;

bool areNeighbours(IntSpan offsets) {
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] != offsets[i - 1] + 1) return false;
  }
  return true;
}

/// Moves elements four at a time, which every processor's narrowest vectors can do. That is as fast
/// as the second cache, so it needs no generated code.
template <typename T>
class Packer {
 public:
  Packer(const Panels& panels, const std::byte* source, IntSpan lines, IntSpan steps,
         IntSpan places)
      : panels_(panels),
        source_(reinterpret_cast<const T*>(source)),
        lines_(lines),
        steps_(steps),
        places_(places) {}

  void run() const {
    const int64_t width = panels_.width;
    const int64_t count = std::ssize(lines_);
    const auto isCopy = [&](int64_t line) {
      return width >= 4 && line + width <= count && areNeighbours(lines_.subspan(line, width));
    };
    for (int64_t first = 0; first < count;) {
      const bool copies = isCopy(first);
      int64_t end = first + width;
      while (end < count && isCopy(end) == copies) end += width;
      copies ? copyPanels(first, end) : gatherPanels(first, std::min(end, count));
      first = end;
    }
  }

 private:
  using Quad [[gnu::vector_size(4 * sizeof(T)), gnu::aligned(sizeof(T)), gnu::may_alias]] = T;
  using Lines = std::array<const T*, 4>;

  /// One step, or four that are neighbours in the source.
  template <size_t Count>
  struct Move {
    int64_t from;
    std::array<int64_t, Count> to;
  };

  struct Chunk {
    std::array<Move<4>, kGatheredSteps / 4> fours;
    std::array<Move<1>, kGatheredSteps> ones;
    size_t four_count = 0;
    size_t one_count = 0;
  };

  static const Quad& load(const T* from) { return *reinterpret_cast<const Quad*>(from); }
  static void store(T* to, const Quad& quad) { *reinterpret_cast<Quad*>(to) = quad; }

  T* panelOf(int64_t line) const { return reinterpret_cast<T*>(panels_.from(line).data); }
  int64_t placeOf(int64_t step) const {
    return (places_.empty() ? step : places_[step]) * panels_.width;
  }

  void copyPanels(int64_t first, int64_t end) const {
    const int64_t width = panels_.width;
    const int64_t count = std::ssize(steps_);
    std::array<Move<1>, kCopiedSteps> moves{};
    for (int64_t start = 0; start < count; start += kCopiedSteps) {
      const int64_t size = std::min(kCopiedSteps, count - start);
      for (int64_t i = 0; i < size; ++i) moves[i] = {steps_[start + i], {placeOf(start + i)}};
      const int64_t ahead = steps_[std::min(start + kCopiedStepsAhead, count - 1)] - steps_[start];
      T* panel = panelOf(first);
      for (int64_t line = first; line < end; line += width, panel += panels_.depth * width) {
        const T* source = source_ + lines_[line];
        for (const Move<1>& move : std::span(moves).first(size)) {
          __builtin_prefetch(source + move.from + ahead);
          copyLine(panel + move.to[0], source + move.from, width);
        }
      }
    }
  }

  [[gnu::always_inline]] static void copyLine(T* to, const T* from, int64_t width) {
    if (width == 16) {
      std::memcpy(to, from, 16 * sizeof(T));
    } else if (width == 6) {
      std::memcpy(to, from, 6 * sizeof(T));
    } else {
      std::memcpy(to, from, width * sizeof(T));
    }
  }

  void gatherPanels(int64_t first, int64_t end) const {
    for (int64_t start = 0; start < std::ssize(steps_); start += kGatheredSteps) {
      const Interval steps{start, std::min(kGatheredSteps, std::ssize(steps_) - start)};
      const Chunk chunk = chunkOf(steps);
      for (int64_t line = first; line < end; line += panels_.width) {
        gatherPanel(panelOf(line), lines_.subspan(line, std::min(panels_.width, end - line)), steps,
                    chunk);
      }
    }
  }

  Chunk chunkOf(Interval steps) const {
    Chunk chunk;
    for (int64_t s = steps.first; s < steps.end(); ++s) {
      if (s + 4 <= steps.end() && areNeighbours(steps_.subspan(s, 4))) {
        chunk.fours[chunk.four_count++] = {
            steps_[s], {placeOf(s), placeOf(s + 1), placeOf(s + 2), placeOf(s + 3)}};
        s += 3;
      } else {
        chunk.ones[chunk.one_count++] = {steps_[s], {placeOf(s)}};
      }
    }
    return chunk;
  }

  void gatherPanel(T* panel, IntSpan lines, Interval steps, const Chunk& chunk) const {
    const int64_t count = std::ssize(lines);
    for (int64_t step = steps.first;
         count < std::max<int64_t>(panels_.width, 4) && step < steps.end(); ++step) {
      T* to = panel + placeOf(step);
      std::fill_n(to, panels_.width, T{0});
      for (int64_t line = 0; count < 4 && line < count; ++line)
        to[line] = source_[lines[line] + steps_[step]];
    }
    for (int64_t line = 0; count >= 4 && line < count; line += 4) {
      // The last four may overlap the ones before.
      const int64_t at = std::min(line, count - 4);
      const Lines from{source_ + lines[at], source_ + lines[at + 1], source_ + lines[at + 2],
                       source_ + lines[at + 3]};
      transposeFours(panel + at, from, std::span(chunk.fours).first(chunk.four_count));
      gatherOnes(panel + at, from, std::span(chunk.ones).first(chunk.one_count));
    }
  }

  [[gnu::noinline]] static void gatherOnes(T* to, Lines from, std::span<const Move<1>> moves) {
    if (from[1] == from[0] + 1 && from[2] == from[0] + 2 && from[3] == from[0] + 3) {
      for (const Move<1>& move : moves) store(to + move.to[0], load(from[0] + move.from));
      return;
    }
    for (const auto [at, place] : moves) {
      store(to + place[0], Quad{from[0][at], from[1][at], from[2][at], from[3][at]});
    }
  }

  /// Meanwhile asks for the same steps of the lines that come eight later, if they are evenly
  /// spaced.
  [[gnu::noinline]] static void transposeFours(T* to, Lines from, std::span<const Move<4>> moves) {
    const int64_t spacing = from[1] - from[0];
    int64_t turn = 0;
    for (const Move<4>& move : moves) {
      __builtin_prefetch(from[0] + move.from + ((8 + (turn++ & 3)) * spacing));
      const Quad a = load(from[0] + move.from);
      const Quad b = load(from[1] + move.from);
      const Quad c = load(from[2] + move.from);
      const Quad d = load(from[3] + move.from);
      const Quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      const Quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
      const Quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
      const Quad cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
      store(to + move.to[0], __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
      store(to + move.to[1], __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
      store(to + move.to[2], __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
      store(to + move.to[3], __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
    }
  }

  Panels panels_;
  const T* source_;
  IntSpan lines_;
  IntSpan steps_;
  IntSpan places_;
};

}  // namespace

void listOffsets(const Layout& layout, Interval elements, Ints& offsets) {
  offsets.resize(elements.count);
  if (layout.rank() == 0) {
    offsets[0] = layout.offset;
    return;
  }
  const size_t last = layout.rank() - 1;
  const int64_t stride = layout.strides[last];
  for (int64_t done = 0; done < elements.count;) {
    int64_t offset = layout.offset;
    int64_t rest = elements.first + done;
    const int64_t count =
        std::min(layout.sizes[last] - (rest % layout.sizes[last]), elements.count - done);
    for (size_t d = layout.rank(); d-- > 0; rest /= layout.sizes[d]) {
      offset += rest % layout.sizes[d] * layout.strides[d];
    }
    for (int64_t i = 0; i < count; ++i) offsets[done + i] = offset + (i * stride);
    done += count;
  }
}

void pack(const Panels& panels, const std::byte* source, IntSpan lines, IntSpan steps,
          IntSpan places) {
  switch (panels.element_bytes) {
    case 2: Packer<uint16_t>(panels, source, lines, steps, places).run(); break;
    case 4: Packer<uint32_t>(panels, source, lines, steps, places).run(); break;
    default: Packer<uint64_t>(panels, source, lines, steps, places).run();
  }
}

}  // namespace weft::cpu
