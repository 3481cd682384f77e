#include "tests/support/random_bags.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <type_traits>

namespace gatherd {
namespace {

// Calls `visit` with a value of the dtype's own type.
auto VisitReal(DType dtype, auto visit) {
  if (dtype == DType::kFloat16) return visit(_Float16{});
  if (dtype == DType::kBfloat16) return visit(__bf16{});
  return dtype == DType::kFloat32 ? visit(float{}) : visit(double{});
}

template <typename Real>
Real RealAt(std::span<const std::byte> bytes, int64_t n) {
  Real value;
  std::memcpy(&value, &bytes[n * sizeof(Real)], sizeof(Real));
  return value;
}

int64_t ValueAt(const Formula& formula, const Dims& position) {
  int64_t value = formula.affine.At(position);
  for (const Lookup& lookup : formula.lookups)
    value += lookup.scale * lookup.table[lookup.position.At(position)];
  return value;
}

template <typename Real>
Real ReduceColumn(const Plan& plan, const Pooling& pooling,
                  const Buffer& source, int64_t bag, int64_t column) {
  using Wide = std::conditional_t<sizeof(Real) == 8, double, float>;
  const int64_t begin = pooling.start(bag);
  const int64_t end = pooling.start(bag + 1);
  Wide result = 0;
  for (int64_t row = begin; row < end; ++row) {
    const Dims position = {row, column};
    const bool kept = std::ranges::all_of(plan.guards, [&](const auto& guard) {
      return ValueAt(guard, position) <= 0;
    });
    Wide value = 0;
    if (kept)
      value = RealAt<Real>(source.bytes(), ValueAt(plan.offset, position));
    if (pooling.mode == BagMode::kMax) {
      if (row == begin || value > result || std::isnan(value)) result = value;
      continue;
    }
    Wide weight = 1;
    if (pooling.weights) weight = RealAt<Real>(pooling.weights->bytes(), row);
    const volatile Wide unfused = weight * value;
    result += unfused;
  }
  if (pooling.mode == BagMode::kMean && end > begin)
    result /= static_cast<Wide>(end - begin);
  return static_cast<Real>(result);
}

class BagsMaker {
 public:
  explicit BagsMaker(uint64_t seed) : random_(seed) {}

  int64_t Below(int64_t bound) {
    return static_cast<int64_t>(random_() % bound);
  }

  template <typename Real>
  RandomChain Make(const BagsRecipe& recipe) {
    std::vector<int64_t> starts(recipe.lengths.size() + 1);
    std::partial_sum(recipe.lengths.begin(), recipe.lengths.end(),
                     starts.begin() + 1);
    Pooling pooling{recipe.mode, starts.back(), Keep(starts)};
    if (recipe.weighted)
      pooling.weights = Reals<Real>(pooling.rows, /*finite=*/true);
    const int64_t pitch =
        recipe.columns + (recipe.layout == RowLayout::kPlain ? 0 : Below(17));
    Plan plan = RowsPlan(recipe, pooling.rows, pitch);
    plan.type = {recipe.dtype, {std::ssize(recipe.lengths), recipe.columns}};
    plan.pooling = pooling;

    const Buffer source = Reals<Real>(kTableRows * pitch, recipe.finite);
    std::vector<Real> expected(plan.size());
    for (int64_t n = 0; n < plan.size(); ++n) {
      expected[n] = ReduceColumn<Real>(plan, pooling, source,
                                       n / recipe.columns, n % recipe.columns);
    }
    return {
        source, plan, {std::from_range, std::as_bytes(std::span(expected))}};
  }

 private:
  static constexpr int64_t kTableRows = 37;

  template <typename T>
  Buffer Keep(const std::vector<T>& values) const {
    Buffer buffer = pool_.Allocate(values.size() * sizeof(T)).value();
    std::memcpy(buffer.data(), values.data(), buffer.size());
    return buffer;
  }

  // Of many sizes, so that the order of a sum shows.
  template <typename Real>
  Buffer Reals(int64_t count, bool finite) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    constexpr std::array kRare = {
        0.0,        -0.0,
        -0.0,       3e-8,
        1e-39,      5e-324,
        6e4,        kInfinity,
        -kInfinity, std::numeric_limits<double>::quiet_NaN()};
    const int64_t kinds = std::ssize(kRare) - (finite ? 3 : 0);
    std::vector<Real> values(count);
    for (Real& value : values) {
      const double usual = std::ldexp(normal_(random_), Below(9) - 4);
      value = static_cast<Real>(Below(8) == 0 ? kRare[Below(kinds)] : usual);
    }
    return Keep(values);
  }

  // Adds `scale` times a number below `bound` that varies along `axis`.
  void AddLookup(Formula& formula, const Shape& shape, int axis, int64_t bound,
                 int64_t scale) {
    if (shape[axis] == 1) {
      formula.affine.constant += scale * Below(bound);
      return;
    }
    Lookup lookup{{Buffer(), Below(2) == 0}, {Below(3), {0, 0}}, scale};
    lookup.position.strides[axis] = 1;
    std::vector<int64_t> entries(lookup.position.constant + shape[axis]);
    for (int64_t& entry : entries) entry = Below(bound);
    lookup.table.buffer =
        lookup.table.narrow
            ? Keep(std::vector<int32_t>(entries.begin(), entries.end()))
            : Keep(entries);
    formula.lookups.push_back(lookup);
  }

  Plan RowsPlan(const BagsRecipe& recipe, int64_t rows, int64_t pitch) {
    const Shape shape = {rows, recipe.columns};
    const int64_t step = recipe.columns > 1 ? 1 : 0;
    Plan plan{{}, {{0, {0, step}}}};
    Affine& affine = plan.offset.affine;
    if (recipe.layout != RowLayout::kPicked) {
      affine.constant = Below(pitch - recipe.columns + 1);
    } else if (Below(2) == 0) {
      affine = {pitch - 1, {0, -step}};
    } else {
      affine.strides[1] = 0;
      AddLookup(plan.offset, shape, 1, pitch, 1);
    }
    AddLookup(plan.offset, shape, 0, kTableRows, pitch);
    if (recipe.layout != RowLayout::kGuarded) return plan;
    plan.guards = {{{-Below(recipe.columns), {rows > 1 ? -1 : 0, step}}},
                   {{0, {0, -step}}}};
    AddLookup(plan.guards[1], shape, 0, recipe.columns / 2 + 2, 1);
    return plan;
  }

  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  MemoryPool pool_{int64_t{1} << 30};
};

}  // namespace

BagsRecipe RandomRecipe(uint64_t seed) {
  constexpr std::array kDTypes = {DType::kFloat16, DType::kBfloat16,
                                  DType::kFloat32, DType::kFloat64};
  constexpr std::array kModes = {BagMode::kSum, BagMode::kSum, BagMode::kMean,
                                 BagMode::kMax};
  BagsMaker random(~seed);
  BagsRecipe recipe{.dtype = kDTypes[seed % 4],
                    .mode = kModes[seed / 4 % 4],
                    .weighted = seed / 4 % 4 == 0,
                    .layout = static_cast<RowLayout>(seed / 16 % 4),
                    .columns = (1 + random.Below(1 << random.Below(6)))
                               << random.Below(4)};
  recipe.lengths.resize(1 + random.Below(1 << random.Below(6)));
  for (int64_t& length : recipe.lengths)
    length = random.Below(2 << random.Below(6));
  recipe.finite = random.Below(2) == 0;
  ++recipe.lengths[random.Below(std::ssize(recipe.lengths))];
  return recipe;
}

RandomChain MakeBags(const BagsRecipe& recipe, uint64_t seed) {
  return VisitReal(recipe.dtype, [&]<typename Real>(Real /*value*/) {
    return BagsMaker(seed).Make<Real>(recipe);
  });
}

bool SameNumbers(DType dtype, std::span<const std::byte> a,
                 std::span<const std::byte> b) {
  if (a.size() != b.size()) return false;
  return VisitReal(dtype, [&]<typename Real>(Real /*value*/) {
    for (size_t n = 0; n < a.size() / sizeof(Real); ++n) {
      const auto x = static_cast<double>(RealAt<Real>(a, n));
      const auto y = static_cast<double>(RealAt<Real>(b, n));
      if (std::isnan(x) ? !std::isnan(y)
                        : x != y || std::signbit(x) != std::signbit(y)) {
        return false;
      }
    }
    return true;
  });
}

}  // namespace gatherd
