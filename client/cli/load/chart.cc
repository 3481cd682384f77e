#include "client/cli/load/chart.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/text.h"

namespace gatherd::cli {
namespace {

// The picture's size, and the edges of the plot in it.
constexpr double kWidth = 900;
constexpr double kHeight = 380;
constexpr double kLeft = 80;
constexpr double kRight = 860;
constexpr double kTop = 56;
constexpr double kBottom = 328;

// These stay apart for colour-blind readers too.
constexpr std::array kColours{"#0072b2", "#009e73", "#e69f00", "#d55e00"};

// The round numbers are 1, 2 and 5 times a power of ten; 1 is number 0.
double RoundNumber(int number) {
  const double decade = std::floor(number / 3.0);
  return std::array{1, 2, 5}[number - 3 * static_cast<int>(decade)] *
         std::pow(10, decade);
}

// The number of the last round number that does not exceed `value`.
int RoundDown(double value) {
  int number = -18;
  while (RoundNumber(number + 1) <= value) ++number;
  return number;
}

struct Axis {
  std::vector<double> ticks;  // From one end to the other.
  bool logarithmic = false;

  // From 0 to 1.
  double ShareOf(double value) const {
    const auto scale = [&](double v) { return logarithmic ? std::log(v) : v; };
    return (scale(std::max(value, ticks.front())) - scale(ticks.front())) /
           (scale(ticks.back()) - scale(ticks.front()));
  }
};

Axis LinearAxis(double most) {
  const double step = RoundNumber(RoundDown(std::max(most, 1.0) / 3.5));
  Axis axis{{0}};
  while (axis.ticks.back() <= most)
    axis.ticks.push_back(axis.ticks.back() + step);
  return axis;
}

Axis LogarithmicAxis(double least, double most) {
  const int first = RoundDown(least);
  const int last = RoundDown(most) + 1;
  const int step = last - first > 10 ? 3 : 1;
  Axis axis{{}, /*logarithmic=*/true};
  for (int number = first; number < last + step; number += step)
    axis.ticks.push_back(RoundNumber(number));
  return axis;
}

std::string TickText(double tick) {
  return tick >= 1000 ? FormatNumber(tick) : absl::StrFormat("%g", tick);
}

class Drawing {
 public:
  explicit Drawing(const Chart& chart) : chart_(chart) {
    std::vector<double> ys;
    for (const Chart::Line& line : chart.lines)
      std::ranges::copy(line.ys, std::back_inserter(ys));
    const auto [least, most] = std::ranges::minmax(ys);
    x_ = LinearAxis(std::ranges::max(chart.points, {}, &Chart::Point::x).x);
    y_ = chart.logarithmic_y ? LogarithmicAxis(least, most) : LinearAxis(most);
  }

  std::string Svg() && {
    DrawAxes();
    for (size_t i = 0; i < chart_.lines.size(); ++i) DrawLine(i);
    LabelPoints();
    return absl::StrFormat(
        R"(<svg viewBox="0 0 %g %g" role="img" font-size="13" fill="currentColor">)"
        "<title>%s against %s</title>\n%s</svg>\n",
        kWidth, kHeight, chart_.y_title, chart_.x_title, svg_);
  }

 private:
  double X(double x) const { return std::lerp(kLeft, kRight, x_.ShareOf(x)); }
  double Y(double y) const { return std::lerp(kBottom, kTop, y_.ShareOf(y)); }

  void Text(double x, double y, const char* anchor, const std::string& text) {
    absl::StrAppendFormat(
        &svg_, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x,
        y, anchor, text);
  }

  void Dot(double x, double y, const char* colour) {
    absl::StrAppendFormat(
        &svg_, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"4\" fill=\"%s\"/>\n", x, y,
        colour);
  }

  void Path(const std::string& path, const char* colour, int width) {
    absl::StrAppendFormat(
        &svg_,
        "<path d=\"%s\" fill=\"none\" stroke=\"%s\" stroke-width=\"%d\"/>\n",
        path, colour, width);
  }

  void DrawAxes() {
    std::string grid;
    for (const double tick : x_.ticks) {
      absl::StrAppendFormat(&grid, "M%.1f %gV%g", X(tick), kTop, kBottom);
      Text(X(tick), kBottom + 20, "middle", TickText(tick));
    }
    for (const double tick : y_.ticks) {
      absl::StrAppendFormat(&grid, "M%g %.1fH%g", kLeft, Y(tick), kRight);
      Text(kLeft - 10, Y(tick) + 4, "end", TickText(tick));
    }
    Path(grid, "#8884", 1);
    Text((kLeft + kRight) / 2, kHeight - 8, "middle", chart_.x_title);
    Text(kLeft, 22, "start", chart_.y_title);
  }

  // With its entry in the legend.
  void DrawLine(size_t number) {
    const Chart::Line& line = chart_.lines[number];
    const char* colour = kColours[number % kColours.size()];
    std::string path;
    for (size_t i = 0; i < line.ys.size(); ++i) {
      const double x = X(chart_.points[i].x);
      const double y = Y(line.ys[i]);
      absl::StrAppendFormat(&path, "%s%.1f %.1f", i == 0 ? "M" : "L", x, y);
      Dot(x, y, colour);
    }
    Path(path, colour, 2);
    if (line.name.empty()) return;
    const double x = kRight + 16 - 68.0 * (chart_.lines.size() - number);
    Dot(x, 18, colour);
    Text(x + 10, 22, "start", line.name);
  }

  // Leaves out a label that would cover an earlier one.
  void LabelPoints() {
    std::vector<std::array<double, 2>> taken;
    for (size_t i = 0; i < chart_.points.size(); ++i) {
      const Chart::Point& point = chart_.points[i];
      const double x = X(point.x);
      const double y = Y(chart_.lines.back().ys[i]) - 10;
      if (std::ranges::any_of(taken, [&](const auto& other) {
            return std::abs(other[0] - x) < 8.0 * point.label.size() &&
                   std::abs(other[1] - y) < 14;
          })) {
        continue;
      }
      taken.push_back({x, y});
      Text(x, y, "middle", point.label);
    }
  }

  const Chart& chart_;
  Axis x_;
  Axis y_;
  std::string svg_;
};

}  // namespace

std::string DrawSvg(const Chart& chart) { return Drawing(chart).Svg(); }

}  // namespace gatherd::cli
