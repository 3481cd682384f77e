#include "client/cli/load/indices.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cli/element.h"
#include "client/cli/operands.h"
#include "files/tensor_file.h"

namespace gatherd::cli {
namespace {

// Draws k - 1 with a chance proportional to k^-exponent, in constant time and
// memory. This is rejection-inversion (Hörmann and Derflinger, 1996): the area
// under x^-exponent within 1/2 of k is a little more than k needs.
class Zipf {
 public:
  Zipf(int64_t count, double exponent)
      : count_(count),
        exponent_(exponent),
        least_(Area(1.5) - 1),
        most_(Area(static_cast<double>(count) + 0.5)) {}

  int64_t operator()(Random& random) const {
    while (true) {
      const double area = std::uniform_real_distribution(least_, most_)(random);
      const double k = std::clamp(std::round(Invert(area)), 1.0,
                                  static_cast<double>(count_));
      if (area >= Area(k + 0.5) - std::pow(k, -exponent_))
        return static_cast<int64_t>(k) - 1;
    }
  }

 private:
  // The area from 1 to `x`.
  double Area(double x) const {
    const double power = 1 - exponent_;
    return power == 0 ? std::log(x) : std::expm1(power * std::log(x)) / power;
  }

  double Invert(double area) const {
    const double power = 1 - exponent_;
    return std::exp(power == 0 ? area : std::log1p(power * area) / power);
  }

  int64_t count_;
  double exponent_;
  double least_;
  double most_;
};

template <typename Distribution>
IndexSource DrawFrom(Distribution distribution) {
  return [distribution](std::span<int64_t> ids, Random& random) {
    Distribution draw = distribution;
    for (int64_t& id : ids) id = draw(random);
  };
}

absl::StatusOr<std::vector<int64_t>> ReadRecording(const std::string& path,
                                                   int64_t rows) {
  GATHERD_ASSIGN_OR_RETURN(const Tensor file, ReadFile(path));
  std::vector<int64_t> ids(ElementCount(file.shape()));
  if (ids.empty() || !IsInteger(file.dtype()))
    return absl::InvalidArgumentError(Quote(path) + " holds no integers");
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const Element element = ElementAt(file, i);
    const auto* large = std::get_if<uint64_t>(&element);
    const int64_t id =
        large == nullptr
            ? std::get<int64_t>(element)
            : static_cast<int64_t>(std::min<uint64_t>(*large, rows));
    if (id < -rows || id >= rows) {
      return absl::OutOfRangeError(
          absl::StrCat("element ", i, " of ", Quote(path),
                       " lies outside the table's ", rows, " rows"));
    }
    ids[i] = id < 0 ? id + rows : id;
  }
  return ids;
}

// Each request takes the next ones, starting over at the end.
IndexSource Replay(std::vector<int64_t> recording) {
  return [recording = std::move(recording),
          cursor = std::make_shared<std::atomic<size_t>>()](
             std::span<int64_t> ids, Random& /*random*/) {
    size_t next = cursor->fetch_add(ids.size());
    for (int64_t& id : ids) id = recording[next++ % recording.size()];
  };
}

}  // namespace

absl::StatusOr<IndexSource> NewIndexSource(const LoadOptions& options,
                                           int64_t rows) {
  if (options.indices == "uniform")
    return DrawFrom(std::uniform_int_distribution<int64_t>(0, rows - 1));
  if (options.indices == "zipf")
    return DrawFrom(Zipf(rows, options.zipf_exponent));
  if (!HasTensorSuffix(options.indices)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--indices is ", Quote(options.indices),
        ", but must be uniform, zipf or a .npy or .safetensors file"));
  }
  GATHERD_ASSIGN_OR_RETURN(std::vector<int64_t> recording,
                           ReadRecording(options.indices, rows));
  return Replay(std::move(recording));
}

}  // namespace gatherd::cli
