#pragma once

#include <sstream>
#include <string>

namespace weft::cuda {

std::string join(const auto&... pieces) {
  std::ostringstream out;
  // A program's own locale might group digits.
  out.imbue(std::locale::classic());
  (out << ... << pieces);
  return std::move(out).str();
}

/// Indented lines of source.
class Text {
 public:
  void line(const auto&... pieces) {
    text_.append(2 * depth_, ' ').append(join(pieces...)).push_back('\n');
  }
  void open(const auto&... pieces) {
    line(pieces..., " {");
    ++depth_;
  }
  void otherwise() {
    --depth_;
    open("} else");
  }
  void close() {
    --depth_;
    line('}');
  }

  std::string finish() { return std::move(text_); }

 private:
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace weft::cuda
