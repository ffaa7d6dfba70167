#include "runtime/inspect/explanation.h"

#include <algorithm>
#include <sstream>

namespace weft {
namespace {

constexpr size_t kMaxBoxes = 400;
constexpr size_t kMaxListedResults = 4;
// In pixels, for a monospaced font of 12.
constexpr int kLetterWidth = 8;
constexpr int kLineHeight = 16;
constexpr int kPadding = 8;
constexpr int kGap = 28;

struct Box {
  std::vector<std::string> lines;
  int row = 0;
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
};

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    switch (letter) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      default: result += letter;
    }
  }
  return result;
}

Box boxFor(const Explanation::Part& part) {
  Box box{{part.name}};
  std::copy_n(part.results.begin(), std::min(part.results.size(), kMaxListedResults),
              std::back_inserter(box.lines));
  if (part.results.size() > kMaxListedResults) box.lines.emplace_back("...");
  for (const std::string& line : box.lines) {
    box.width =
        std::max(box.width, (static_cast<int>(line.size()) * kLetterWidth) + (2 * kPadding));
  }
  box.height = (static_cast<int>(box.lines.size()) * kLineHeight) + (2 * kPadding);
  return box;
}

class Drawing {
 public:
  explicit Drawing(const std::vector<Explanation::Part>& parts)
      : parts_(parts), first_(parts.size() - std::min(parts.size(), kMaxBoxes)) {
    for (const Explanation::Part& part : parts) boxes_.push_back(boxFor(part));
    assignRows();
    place();
  }

  std::string svg() const {
    std::ostringstream out;
    out << R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="monospace" font-size="12" width=")"
        << width_ << R"(" height=")" << height_ << "\">\n"
        << R"(<rect width="100%" height="100%" fill="white"/>)" << '\n';
    if (parts_.empty()) text(out, kGap, kLineHeight, "Nothing is pending");
    if (first_ > 0)
      text(out, kGap, kLineHeight, std::to_string(first_) + " earlier parts are left out");
    forEachEdge([&](size_t from, size_t to) { edge(out, boxes_[from], boxes_[to]); });
    for (size_t i = first_; i < parts_.size(); ++i) box(out, parts_[i], boxes_[i]);
    out << "</svg>\n";
    return out.str();
  }

 private:
  void forEachEdge(auto visit) const {
    for (size_t to = first_; to < parts_.size(); ++to) {
      for (const size_t from : parts_[to].reads) {
        if (from >= first_) visit(from, to);
      }
    }
  }

  /// An input goes just above its highest reader, so that weights lie beside their layers.
  void assignRows() {
    forEachEdge([&](size_t from, size_t to) {
      boxes_[to].row = std::max(boxes_[to].row, boxes_[from].row + 1);
    });
    std::vector<bool> is_moved(parts_.size());
    forEachEdge([&](size_t from, size_t to) {
      if (parts_[from].kind != Explanation::Kind::Input) return;
      const int above = boxes_[to].row - 1;
      boxes_[from].row = is_moved[from] ? std::min(boxes_[from].row, above) : above;
      is_moved[from] = true;
    });
  }

  void place() {
    std::vector<std::vector<Box*>> rows(parts_.size() - first_);
    // Backwards, which puts steps to the left of inputs.
    for (size_t i = parts_.size(); i-- > first_;) rows[boxes_[i].row].push_back(&boxes_[i]);
    for (const std::vector<Box*>& row : rows) {
      const int top = height_;
      int left = kGap;
      for (Box* box : row) {
        box->x = left;
        box->y = top;
        left += box->width + kGap;
        height_ = std::max(height_, top + box->height + kGap);
      }
      width_ = std::max(width_, left);
    }
  }

  static void text(std::ostream& out, int x, int y, const std::string& line) {
    out << R"(<text x=")" << x << R"(" y=")" << y << "\">" << escaped(line) << "</text>\n";
  }

  /// An edge that skips rows bows to the left, so that boxes do not hide it.
  static void edge(std::ostream& out, const Box& from, const Box& to) {
    const bool skips = to.row > from.row + 1;
    const int x1 = from.x + (skips ? 0 : from.width / 2);
    const int x2 = to.x + (skips ? 0 : to.width / 2);
    const int y1 = from.y + (skips ? from.height / 2 : from.height);
    const int y2 = to.y + (skips ? to.height / 2 : 0);
    const int bow = skips ? kGap : 0;
    const int drop = skips ? 0 : kGap / 2;
    out << R"(<path fill="none" stroke="#667" d="M)" << x1 << ' ' << y1 << " C" << x1 - bow << ' '
        << y1 + drop << ' ' << x2 - bow << ' ' << y2 - drop << ' ' << x2 << ' ' << y2 << "\"/>\n";
  }

  static void box(std::ostream& out, const Explanation::Part& part, const Box& box) {
    constexpr std::array kFills{"#eeeeee", "#d7ebfa", "#d9f2dc", "#fde6c8", "#e8dcf5", "#d9f2dc"};
    out << "<g><title>" << escaped(part.code.empty() ? part.name : part.code) << "</title>\n"
        << R"(<rect rx="6" stroke="#667" fill=")" << kFills[static_cast<size_t>(part.kind)]
        << R"(" x=")" << box.x << R"(" y=")" << box.y << R"(" width=")" << box.width
        << R"(" height=")" << box.height << "\"/>\n";
    int y = box.y + (kPadding / 2);
    for (const std::string& line : box.lines) text(out, box.x + kPadding, y += kLineHeight, line);
    out << "</g>\n";
  }

  const std::vector<Explanation::Part>& parts_;
  size_t first_;
  std::vector<Box> boxes_;
  int width_ = 10 * kGap;
  int height_ = kGap;
};

}  // namespace

std::string toSvg(const Explanation& explanation) { return Drawing(explanation.parts).svg(); }

}  // namespace weft
