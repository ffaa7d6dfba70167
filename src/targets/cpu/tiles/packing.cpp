#include "targets/cpu/tiles/packing.h"

#include <array>
#include <bit>
#include <cstring>

#include "targets/cpu/tiles/tile.h"

namespace weft::cpu {
namespace {

/// Words that are done for all lines before the next: few enough for the first cache.
constexpr int64_t kCopiedWords = 8;
constexpr int64_t kGatheredWords = 128;
/// The usual one with sixteen registers.
constexpr int64_t kNarrowPanel = 16;
constexpr size_t kStagedBytes = size_t{32} << 10;
/// The source is often in main memory, and is read in pieces too short for the hardware to foresee.
constexpr int64_t kCopiedWordsAhead = 16;
constexpr int64_t kFarLinesAhead = 8;
/// Lines that are this near each other, as a filter's input channels are, share their cache lines.
constexpr int64_t kNearSpacing = 64;
constexpr int64_t kNearLinesAhead = 16;

template <typename Word, typename T>
constexpr int64_t kElementsIn = sizeof(Word) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

using ByteVector [[gnu::vector_size(16)]] = uint8_t;
using HalfVector [[gnu::vector_size(16)]] = uint16_t;
using LongVector [[gnu::vector_size(16)]] = uint64_t;

ByteVector zipBytes(ByteVector a, ByteVector b) {
  return __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

ByteVector zipHalves(ByteVector a, ByteVector b) {
  return std::bit_cast<ByteVector>(__builtin_shufflevector(
      std::bit_cast<HalfVector>(a), std::bit_cast<HalfVector>(b), 0, 8, 1, 9, 2, 10, 3, 11));
}

bool areNeighbours(IntSpan offsets) {
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] != offsets[i - 1] + 1) return false;
  }
  return true;
}

/// Moves words four at a time, which every processor's narrowest vectors can do. That is as fast as
/// the second cache, so it needs no generated code.
template <typename T, typename Word>
class Packer {
 public:
  Packer(const Panels& panels, const std::byte* source, IntSpan lines, IntSpan depths,
         IntSpan order)
      : panels_(panels),
        source_(reinterpret_cast<const T*>(source)),
        lines_(lines),
        depths_(depths),
        order_(order) {}

  void run() const {
    const int64_t width = panels_.width;
    const int64_t count = std::ssize(lines_);
    const auto isCopy = [&](int64_t line) {
      return width >= 4 && line + width <= count && areNeighbours(lines_.subspan(line, width));
    };
    for (int64_t first = 0; first < count && words_ > 0;) {
      const bool copies = isCopy(first);
      int64_t end = first + width;
      while (end < count && isCopy(end) == copies) end += width;
      copies ? copyPanels(first, end) : gatherPanels(first, std::min(end, count));
      first = end;
    }
    if (std::ssize(depths_) % kGroup != 0) packLastWords();
  }

 private:
  static constexpr int64_t kGroup = kElementsIn<Word, T>;
  using Quad [[gnu::vector_size(4 * sizeof(Word))]] = Word;
  using Lines = std::array<const T*, 4>;
  /// Where a word's elements lie in a line.
  using Sources = std::array<int64_t, kGroup>;

  /// One word, or four whose elements are neighbours in the source.
  template <size_t Count>
  struct Move {
    Sources from;
    std::array<int64_t, Count> to;
  };

  template <size_t Count>
  struct Moves {
    std::array<Move<Count>, kGatheredWords / Count> list;
    size_t count = 0;

    void add(const Move<Count>& move) { list[count++] = move; }
    std::span<const Move<Count>> all() const { return std::span(list).first(count); }
  };

  struct Chunk {
    /// Four words that lie one after the other.
    Moves<4> rows;
    /// Four whose first elements do, and so do their second ones.
    Moves<4> zips;
    Moves<1> ones;
  };

  template <typename Value>
  static Value load(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof(value));
    return value;
  }
  static void store(Word* to, const Quad& quad) { std::memcpy(to, &quad, sizeof(quad)); }

  static Word wordAt(const T* line, const Sources& from) {
    std::array<T, kGroup> elements;
    for (int64_t i = 0; i < kGroup; ++i) elements[i] = line[from[i]];
    return std::bit_cast<Word>(elements);
  }

  /// Copies four words: those at `line` and at the three elements after it if it `Zips`, and else
  /// four that lie one after the other.
  template <bool Zips>
  [[gnu::always_inline]] static void copyFour(void* to, const T* line, const Sources& from) {
    if constexpr (kGroup == 1 || !Zips) {
      std::memcpy(to, line + from[0], sizeof(Quad));
    } else {
      const auto four = [&](int64_t i) {
        using Bits = std::conditional_t<sizeof(T) == 1, uint32_t, uint64_t>;
        return std::bit_cast<ByteVector>(LongVector{load<Bits>(line + from[i]), 0});
      };
      ByteVector zipped = (sizeof(T) == 1 ? zipBytes : zipHalves)(four(0), four(1));
      if constexpr (kGroup == 4) zipped = zipHalves(zipped, zipBytes(four(2), four(3)));
      std::memcpy(to, &zipped, sizeof(Quad));
    }
  }

  Word* panelOf(int64_t line) const { return reinterpret_cast<Word*>(panels_.from(line).data); }
  Move<1> moveOf(int64_t turn) const {
    const int64_t word = order_.empty() ? turn : order_[turn];
    return {load<Sources>(&depths_[word * kGroup]), {word * panels_.width}};
  }

  void copyPanels(int64_t first, int64_t end) const {
    if (panels_.width == kTileRows) return copyPanels<kTileRows>(first, end);
    panels_.width == kNarrowPanel ? copyPanels<kNarrowPanel>(first, end)
                                  : copyPanels<0>(first, end);
  }

  /// A line is a few instructions, so it pays to know the width, and to have no loop around them.
  /// All that they need is local, or each store would have it read again.
  template <int64_t KnownWidth>
  [[gnu::noinline]] void copyPanels(int64_t first, int64_t end) const {
    const int64_t width = KnownWidth > 0 ? KnownWidth : panels_.width;
    const int64_t panel_words = panels_.depth / kGroup * width;
    for (int64_t start = 0; start < words_; start += kCopiedWords) {
      std::array<Move<1>, kCopiedWords> moves;
      for (int64_t i = 0; i < kCopiedWords; ++i) moves[i] = moveOf(std::min(start + i, words_ - 1));
      const int64_t ahead =
          moveOf(std::min(start + kCopiedWordsAhead, words_ - 1)).from[0] - moves[0].from[0];
      Word* panel = panelOf(first);
      for (int64_t line = first; line < end; line += width, panel += panel_words) {
        const T* source = source_ + lines_[line];
#pragma GCC unroll 8
        for (const Move<1>& move : moves) {
          for (const int64_t from : move.from) __builtin_prefetch(source + from + ahead);
          copyLine(panel + move.to[0], source, move.from, width);
        }
      }
    }
  }

  [[gnu::always_inline]] static void copyLine(Word* to, const T* line, Sources from,
                                              int64_t width) {
    if (kGroup > 1) {
      for (int64_t at = 0; at + 4 < width; at += 4) copyFour<true>(to + at, line + at, from);
      copyFour<true>(to + width - 4, line + width - 4, from);
    } else {
      std::memcpy(to, line + from[0], width * sizeof(T));
    }
  }

  /// A filter's taps go to rows far apart, which often share their sets in the cache. So words that
  /// are taken out of turn are gathered side by side first, and each row is then written whole.
  void gatherPanels(int64_t first, int64_t end) const {
    const int64_t width = panels_.width;
    std::array<Word, kStagedBytes / sizeof(Word)> staged;
    const bool stages = !order_.empty();
    const int64_t most =
        stages ? std::min(kGatheredWords, std::ssize(staged) / width) : kGatheredWords;
    for (int64_t start = 0; start < words_; start += most) {
      const Interval turns{start, std::min(most, words_ - start)};
      const Chunk chunk = chunkOf(turns);
      for (int64_t line = first; line < end; line += width) {
        Word* panel = panelOf(line);
        gatherPanel(stages ? staged.data() : panel + (start * width),
                    lines_.subspan(line, std::min(width, end - line)), turns, chunk);
        if (stages) copyRows(panel, staged.data(), turns);
      }
    }
  }

  void copyRows(Word* panel, const Word* staged, Interval turns) const {
    constexpr int64_t kRowsAhead = 6;
    constexpr int64_t kWordsInLine = 64 / sizeof(Word);
    const int64_t width = panels_.width;
    for (int64_t turn = turns.first; turn < turns.end(); ++turn, staged += width) {
      const Word* later = panel + (order_[std::min(turn + kRowsAhead, words_ - 1)] * width);
      for (int64_t at = 0; at < width; at += kWordsInLine) __builtin_prefetch(later + at, 1);
      std::memcpy(panel + (order_[turn] * width), staged, width * sizeof(Word));
    }
  }

  /// Whether each of four words lies `distance` after the one before.
  bool areSpaced(int64_t turn, int64_t distance) const {
    const Sources first = moveOf(turn).from;
    for (int64_t word = 1; word < 4; ++word) {
      const Sources later = moveOf(turn + word).from;
      for (int64_t i = 0; i < kGroup; ++i) {
        if (later[i] != first[i] + (word * distance)) return false;
      }
    }
    return true;
  }

  Chunk chunkOf(Interval turns) const {
    Chunk chunk;
    for (int64_t turn = turns.first; turn < turns.end(); ++turn) {
      const int64_t width = panels_.width;
      const int64_t to = (turn - turns.first) * width;
      const Move<1> move{moveOf(turn).from, {to}};
      const bool is_row = areNeighbours(move.from);
      if (turn + 4 > turns.end() || !areSpaced(turn, is_row ? kGroup : 1)) {
        chunk.ones.add(move);
        continue;
      }
      (is_row ? chunk.rows : chunk.zips)
          .add({move.from, {to, to + width, to + (2 * width), to + (3 * width)}});
      turn += 3;
    }
    return chunk;
  }

  /// `panel` has room for the words of `turns`, in that order.
  void gatherPanel(Word* panel, IntSpan lines, Interval turns, const Chunk& chunk) const {
    const int64_t count = std::ssize(lines);
    for (int64_t turn = turns.first;
         count < std::max<int64_t>(panels_.width, 4) && turn < turns.end(); ++turn) {
      Word* to = panel + ((turn - turns.first) * panels_.width);
      std::fill_n(to, panels_.width, Word{0});
      for (int64_t line = 0; count < 4 && line < count; ++line)
        to[line] = wordAt(source_ + lines[line], moveOf(turn).from);
    }
    for (int64_t line = 0; count >= 4 && line < count; line += 4) {
      // The last four may overlap the ones before.
      const int64_t at = std::min(line, count - 4);
      const Lines from{source_ + lines[at], source_ + lines[at + 1], source_ + lines[at + 2],
                       source_ + lines[at + 3]};
      transposeFours<false>(panel + at, from, chunk.rows.all());
      if constexpr (kGroup > 1) transposeFours<true>(panel + at, from, chunk.zips.all());
      gatherOnes(panel + at, from, chunk.ones.all());
    }
  }

  [[gnu::noinline]] static void gatherOnes(Word* to, Lines lines, std::span<const Move<1>> moves) {
    if (lines[1] == lines[0] + 1 && lines[2] == lines[0] + 2 && lines[3] == lines[0] + 3) {
      for (const auto& [from, place] : moves) copyFour<true>(to + place[0], lines[0], from);
      return;
    }
    const int64_t ahead = kNearLinesAhead * (lines[1] - lines[0]);
    for (const auto [from, place] : moves) {
      __builtin_prefetch(lines[0] + from[0] + ahead);
      store(to + place[0], Quad{wordAt(lines[0], from), wordAt(lines[1], from),
                                wordAt(lines[2], from), wordAt(lines[3], from)});
    }
  }

  /// Meanwhile asks for the same words of the lines that come later, if they are evenly spaced.
  template <bool Zips>
  [[gnu::noinline]] static void transposeFours(Word* to, Lines lines,
                                               std::span<const Move<4>> moves) {
    const int64_t spacing = lines[1] - lines[0];
    const int64_t ahead = spacing < kNearSpacing ? kNearLinesAhead : kFarLinesAhead;
    int64_t turn = 0;
    for (const Move<4>& move : moves) {
      __builtin_prefetch(lines[0] + move.from[0] + ((ahead + (turn++ & 3)) * spacing));
      Quad a;
      Quad b;
      Quad c;
      Quad d;
      copyFour<Zips>(&a, lines[0], move.from);
      copyFour<Zips>(&b, lines[1], move.from);
      copyFour<Zips>(&c, lines[2], move.from);
      copyFour<Zips>(&d, lines[3], move.from);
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

  /// Those that the depth does not fill.
  void packLastWords() const {
    const int64_t width = panels_.width;
    const int64_t whole = std::ssize(depths_) / kGroup;
    const IntSpan rest = depths_.subspan(whole * kGroup);
    for (int64_t line = 0; line < roundUp(std::ssize(lines_), width); ++line) {
      std::array<T, kGroup> elements{};
      for (size_t i = 0; line < std::ssize(lines_) && i < std::min(rest.size(), elements.size());
           ++i)
        elements[i] = source_[lines_[line] + rest[i]];
      panelOf(line / width * width)[(whole * width) + (line % width)] =
          std::bit_cast<Word>(elements);
    }
  }

  Panels panels_;
  const T* source_;
  IntSpan lines_;
  IntSpan depths_;
  IntSpan order_;
  /// The whole ones that it takes.
  int64_t words_ = order_.empty() ? std::ssize(depths_) / kGroup : std::ssize(order_);
};

/// Calls `action` with an element and a word of the panels' types.
void withTypesOf(const Panels& panels, auto action) {
  if (panels.element_bits == 8) {
    if (panels.group == 4) return action(uint8_t{}, uint32_t{});
    return panels.group == 2 ? action(uint8_t{}, uint16_t{}) : action(uint8_t{}, uint8_t{});
  }
  if (panels.element_bits == 16)
    return panels.group == 2 ? action(uint16_t{}, uint32_t{}) : action(uint16_t{}, uint16_t{});
  return panels.element_bits == 32 ? action(uint32_t{}, uint32_t{})
                                   : action(uint64_t{}, uint64_t{});
}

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

void pack(const Panels& panels, const std::byte* source, IntSpan lines, IntSpan depths,
          IntSpan order) {
  withTypesOf(panels, [&]<typename T, typename Word>(T, Word) {
    Packer<T, Word>(panels, source, lines, depths, order).run();
  });
}

void unpack(const Panels& panels, std::byte* plain, IntSpan lines, IntSpan depths) {
  withTypesOf(panels, [&]<typename T, typename Word>(T, Word) {
    constexpr int64_t kGroup = kElementsIn<Word, T>;
    const int64_t width = panels.width;
    for (int64_t line = 0; line < std::ssize(lines); ++line) {
      const T* from = reinterpret_cast<const T*>(panels.from(line / width * width).data) +
                      (line % width * kGroup);
      T* to = reinterpret_cast<T*>(plain) + lines[line];
      for (int64_t d = 0; d < std::ssize(depths); ++d)
        to[depths[d]] = from[(d / kGroup * width * kGroup) + (d % kGroup)];
    }
  });
}

}  // namespace weft::cpu
