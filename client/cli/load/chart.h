#ifndef GATHERD_CLIENT_CLI_LOAD_CHART_H_
#define GATHERD_CLIENT_CLI_LOAD_CHART_H_

#include <string>
#include <vector>

namespace gatherd::cli {

// Lines that share their x values.
struct Chart {
  struct Line {
    std::string name;
    std::vector<double> ys = {};  // One for each point.
  };
  struct Point {
    double x = 0;
    std::string label;  // Shown above the highest line.
  };

  std::string x_title;
  std::string y_title;
  bool logarithmic_y = false;
  std::vector<Point> points = {};
  std::vector<Line> lines = {};
};

// Needs at least one point and one line. The text must need no escaping.
std::string DrawSvg(const Chart& chart);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_CHART_H_
