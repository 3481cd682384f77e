#include "client/cli/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <string>
#include <vector>

#include "client/cli/element.h"
#include "kernels/tensor/key.h"

namespace gatherd::cli {
namespace {

// NumPy's defaults.
constexpr int64_t kMostShownWhole = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 75;
constexpr int kPrecision = 8;

// Text that reads back as a float. Without a `format`, it is the shortest that
// keeps the value.
std::string FloatText(std::floating_point auto value, auto... format) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> digits{};
  const std::string text(
      digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(),
                                   value, format...)
                         .ptr);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string ShortText(float value) { return FloatText(value); }
std::string ShortText(double value) {
  return FloatText(value, std::chars_format::general, kPrecision);
}

std::string Text(const Element& element) {
  return std::visit(
      Overloaded{
          [](bool value) { return std::string(value ? "True" : "False"); },
          [](std::integral auto value) { return std::to_string(value); },
          [](std::floating_point auto value) { return ShortText(value); },
          []<typename T>(std::complex<T> value) {
            const std::string imaginary = ShortText(value.imag());
            return ShortText(value.real()) + (imaginary[0] == '-' ? "" : "+") +
                   imaginary + "j";
          }},
      element);
}

std::string Json(const Element& element) {
  return std::visit(
      Overloaded{
          [](bool value) { return std::string(value ? "true" : "false"); },
          [](std::integral auto value) { return std::to_string(value); },
          [](std::floating_point auto value) {
            const std::string text = FloatText(value);
            return std::isfinite(value) ? text : '"' + text + '"';
          },
          []<typename T>(std::complex<T> value) {
            return '[' + Json(value.real()) + ',' + Json(value.imag()) + ']';
          }},
      element);
}

class Layout {
 public:
  explicit Layout(const Tensor& tensor)
      : tensor_(tensor),
        rank_(Rank(tensor.shape())),
        elide_(ElementCount(tensor.shape()) > kMostShownWhole) {
    Measure(0, 0);
  }

  // Prints the subarray that is number `outer` among those at `axis`.
  void Print(int axis, int64_t outer, std::ostream& out) const {
    if (axis == rank_) {
      const std::string text = Text(ElementAt(tensor_, outer));
      out << std::string(width_ - text.size(), ' ') << text;
      return;
    }
    const std::string indent(axis + 1, ' ');
    size_t column = indent.size();
    out << '[';
    for (const int64_t position : Shown(axis)) {
      const size_t width = position == kGap ? 3 : width_;
      if (position == 0) {
        column += width;
      } else if (axis + 1 == rank_ && column + 1 + width < kLineWidth - axis) {
        out << ' ';
        column += 1 + width;
      } else {
        out << std::string(std::max(1, rank_ - axis - 1), '\n') << indent;
        column = indent.size() + width;
      }
      if (position == kGap) {
        out << "...";
      } else {
        Print(axis + 1, outer * tensor_.shape()[axis] + position, out);
      }
    }
    out << ']';
  }

 private:
  static constexpr int64_t kGap = -1;

  std::vector<int64_t> Shown(int axis) const {
    const int64_t extent = tensor_.shape()[axis];
    std::vector<int64_t> positions;
    for (int64_t position = 0; position < extent; ++position) {
      if (elide_ && position == kEdgeItems && extent > 2 * kEdgeItems) {
        positions.push_back(kGap);
        position = extent - kEdgeItems;
      }
      positions.push_back(position);
    }
    return positions;
  }

  void Measure(int axis, int64_t outer) {
    if (axis == rank_) {
      width_ = std::max(width_, Text(ElementAt(tensor_, outer)).size());
      return;
    }
    for (const int64_t position : Shown(axis)) {
      if (position != kGap)
        Measure(axis + 1, outer * tensor_.shape()[axis] + position);
    }
  }

  const Tensor& tensor_;
  const int rank_;
  const bool elide_;
  size_t width_ = 0;  // Of the widest element shown.
};

void PrintJson(const Tensor& tensor, int axis, int64_t outer,
               std::ostream& out) {
  if (axis == Rank(tensor.shape())) {
    out << Json(ElementAt(tensor, outer));
    return;
  }
  const int64_t extent = tensor.shape()[axis];
  for (int64_t position = 0; position < extent; ++position) {
    out << (position == 0 ? '[' : ',');
    PrintJson(tensor, axis + 1, outer * extent + position, out);
  }
  out << ']';
}

}  // namespace

void PrintValues(const Tensor& tensor, std::ostream& out) {
  if (ElementCount(tensor.shape()) == 0) {
    out << "[]";
  } else {
    Layout(tensor).Print(0, 0, out);
  }
}

void PrintJsonValues(const Tensor& tensor, std::ostream& out) {
  if (ElementCount(tensor.shape()) == 0) {
    out << "[]";
  } else {
    PrintJson(tensor, 0, 0, out);
  }
}

}  // namespace gatherd::cli
