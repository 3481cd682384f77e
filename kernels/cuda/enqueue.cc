#include "kernels/cuda/enqueue.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <type_traits>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/bags.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/program.h"

namespace gatherd::cuda {
namespace {

// What the number n of an expression counts. A formula is the sum of its
// expressions for the row and for the column, if no lookup depends on both.
enum class Numbering : uint8_t { kElements, kRows, kColumns };

// Turns formulas into expressions, and collects their terms and reads.
template <typename Index>
class Compiler {
 public:
  explicit Compiler(const Shape& shape) : shape_(shape) {}

  // `tables` starts with those of the formula's lookups.
  Expression<Index> Compile(const Formula& formula, Numbering numbering,
                            std::span<const std::byte* const> tables) {
    const int begin = static_cast<int>(reads_.size());
    for (const auto& [lookup, table] :
         std::views::zip(formula.lookups, tables)) {
      if (numbering != Numbering::kElements &&
          PicksColumns(lookup) != (numbering == Numbering::kColumns)) {
        continue;
      }
      reads_.push_back({table, lookup.table.narrow,
                        Compile(lookup.position, numbering),
                        static_cast<Index>(lookup.scale)});
    }
    Sum<Index> sum = Compile(formula.affine, numbering);
    if (numbering == Numbering::kColumns) sum.constant = 0;  // The row has it.
    return {sum, begin, static_cast<int>(reads_.size()),
            static_cast<int>(formula.affine.strides.back())};
  }

  std::span<const Term<Index>> terms() const { return terms_; }
  std::span<const Read<Index>> reads() const { return reads_; }

 private:
  Sum<Index> Compile(const Affine& affine, Numbering numbering) {
    const int last = Rank(shape_) - 1;
    const int outermost = numbering == Numbering::kColumns ? last : 0;
    const int innermost = numbering == Numbering::kRows ? last - 1 : last;
    const int begin = static_cast<int>(terms_.size());
    Index step = 1;
    Index inner_walk = 0;  // What a whole walk along the next axis adds.
    for (int axis = innermost; axis >= outermost; --axis) {
      const auto stride = static_cast<Index>(affine.strides[axis]);
      const auto extent = static_cast<Index>(shape_[axis]);
      if (stride != inner_walk)
        terms_.push_back({Divisor<Index>::Of(step), stride - inner_walk});
      step *= extent;
      inner_walk = stride * extent;
    }
    return {static_cast<Index>(affine.constant), begin,
            static_cast<int>(terms_.size())};
  }

  const Shape& shape_;
  std::vector<Term<Index>> terms_;
  std::vector<Read<Index>> reads_;
};

// Copies the terms and then the reads to `scratch`, and points `program` there.
absl::Status Spill(const Compiler<uint64_t>& compiler, std::byte* scratch,
                   cudaStream_t stream, SpilledProgram& program) {
  const auto terms = std::as_bytes(compiler.terms());
  std::vector<std::byte> bytes(std::from_range, terms);
  bytes.append_range(std::as_bytes(compiler.reads()));
  if (bytes.empty()) return absl::OkStatus();
  program.terms = reinterpret_cast<const Term<uint64_t>*>(scratch);
  program.reads =
      reinterpret_cast<const Read<uint64_t>*>(scratch + terms.size());
  GATHERD_RETURN_IF_ERROR(Check(
      "copying a plan", cudaMemcpyAsync(scratch, bytes.data(), bytes.size(),
                                        cudaMemcpyHostToDevice, stream)));
  return Synchronize(stream);  // The copy must not outlive `bytes`.
}

template <typename Program>
absl::StatusOr<Program> MakeProgram(const Launch& launch,
                                    const Operands& operands,
                                    cudaStream_t stream) {
  using Index = Program::Index;
  const Plan& plan = launch.plan;
  Program program{};
  program.width = WidthOf(plan.type.dtype);
  const Index unit = launch.tier == Tier::kRows ? program.width : 1;
  program.begin = launch.range.begin * unit;
  program.end = launch.range.end * unit;
  program.row_bytes = launch.row_bytes;
  program.row_divisor = Divisor<Index>::Of(program.row_bytes);
  program.aligned = launch.aligned;

  Compiler<Index> compiler(plan.shape());
  const Numbering numbering =
      launch.tier == Tier::kElements ? Numbering::kElements : Numbering::kRows;
  program.offset = compiler.Compile(plan.offset, numbering, operands.tables);
  if (launch.tier == Tier::kColumns) {
    const Index count = plan.shape().back();
    program.columns = {
        count, Divisor<Index>::Of(count),
        compiler.Compile(plan.offset, Numbering::kColumns, operands.tables),
        static_cast<Index>(launch.group_rows),
        static_cast<Index>((launch.source_bytes - 1) / kWordBytes)};
  }
  auto tables = operands.tables.subspan(plan.offset.lookups.size());
  for (const Formula& guard : plan.guards) {
    program.guards[program.guard_count++] =
        compiler.Compile(guard, numbering, tables);
    tables = tables.subspan(guard.lookups.size());
  }
  if constexpr (std::is_same_v<Program, SpilledProgram>) {
    GATHERD_RETURN_IF_ERROR(Spill(compiler, operands.scratch, stream, program));
  } else {
    std::ranges::copy(compiler.terms(), program.terms.begin());
    std::ranges::copy(compiler.reads(), program.reads.begin());
  }
  return program;
}

template <typename Program>
absl::Status EnqueueProgram(const Launch& launch, const Operands& operands,
                            cudaStream_t stream) {
  GATHERD_ASSIGN_OR_RETURN(const Program program,
                           MakeProgram<Program>(launch, operands, stream));
  return Check("launching a gather",
               LaunchGather(launch.tier, launch.blocks, program,
                            operands.source, operands.out, stream));
}

absl::Status EnqueueInForm(const Launch& launch, const Operands& operands,
                           cudaStream_t stream) {
  if (launch.form == Form::kNarrow)
    return EnqueueProgram<NarrowProgram>(launch, operands, stream);
  if (launch.form == Form::kWide)
    return EnqueueProgram<WideProgram>(launch, operands, stream);
  return EnqueueProgram<SpilledProgram>(launch, operands, stream);
}

Real RealOf(DType dtype) {
  if (dtype == DType::kFloat16) return Real::kFloat16;
  if (dtype == DType::kBfloat16) return Real::kBfloat16;
  return dtype == DType::kFloat32 ? Real::kFloat32 : Real::kFloat64;
}

Bags BagsOf(const Launch& launch, const Pooling& pooling,
            std::span<const std::byte* const> tables) {
  const int64_t unit = BagUnitLength(launch);
  const uint64_t columns = launch.plan.shape()[1] / unit;
  const auto own = tables.last(pooling.weights ? 2 : 1);
  return {.real = RealOf(launch.plan.type.dtype),
          .mean = pooling.mode == BagMode::kMean,
          .max = pooling.mode == BagMode::kMax,
          .starts = reinterpret_cast<const int64_t*>(own[0]),
          .weights = pooling.weights ? own[1] : nullptr,
          .begin = static_cast<uint64_t>(launch.range.begin / unit),
          .end = static_cast<uint64_t>(launch.range.end / unit),
          .columns = columns,
          .column_divisor = Divisor<uint64_t>::Of(columns)};
}

ListedRows ListedRowsOf(const Launch& launch,
                        std::span<const std::byte* const> tables) {
  const auto& [affine, lookups] = launch.plan.offset;
  const int64_t unit = BagUnitLength(launch);
  ListedRows rows{};
  rows.aligned = launch.aligned;
  rows.first = affine.constant / unit;
  if (lookups.empty()) return rows;
  const auto& [table, position, scale] = lookups[0];
  rows.narrow = table.narrow;
  rows.ids = tables[0] + position.constant * table.entry_width();
  rows.pitch = scale / unit;
  return rows;
}

absl::Status EnqueueBags(const Launch& launch, const Pooling& pooling,
                         const Operands& operands, cudaStream_t stream) {
  const auto enqueue = [&](const auto& rows) {
    return Check(
        "launching an embedding_bag",
        LaunchBags(launch.blocks, BagsOf(launch, pooling, operands.tables),
                   rows, operands.source, operands.out, stream));
  };
  if (launch.tier == Tier::kRows)
    return enqueue(ListedRowsOf(launch, operands.tables));
  GATHERD_ASSIGN_OR_RETURN(
      const SpilledProgram program,
      MakeProgram<SpilledProgram>(launch, operands, stream));
  return enqueue(program);
}

int64_t PositionBytes(const MaskScan& scan) {
  return (scan.end - scan.first) * int64_t{sizeof(int64_t)};
}

}  // namespace

int64_t ScratchBytes(const Launch& launch) {
  const int64_t positions = launch.scan ? PositionBytes(*launch.scan) : 0;
  if (launch.form != Form::kSpilled) return positions;
  const ProgramLength length = ProgramLengthOf(launch.plan);
  return positions + length.terms * int64_t{sizeof(Term<uint64_t>)} +
         length.reads * int64_t{sizeof(Read<uint64_t>)};
}

absl::Status EnqueueGather(const Launch& launch, const Operands& operands,
                           cudaStream_t stream) {
  if (const std::optional<Pooling>& pooling = launch.plan.pooling)
    return EnqueueBags(launch, *pooling, operands, stream);
  if (!launch.scan) return EnqueueInForm(launch, operands, stream);
  std::byte* const positions = operands.scratch;
  GATHERD_RETURN_IF_ERROR(Check(
      "launching a mask scan",
      LaunchMaskScan(launch.scan_blocks, *launch.scan,
                     reinterpret_cast<const uint64_t*>(operands.tables[0]),
                     reinterpret_cast<const int64_t*>(operands.tables[1]),
                     reinterpret_cast<int64_t*>(positions), stream)));
  return EnqueueInForm(launch,
                       {operands.source,
                        {&positions, 1},
                        positions + PositionBytes(*launch.scan),
                        operands.out},
                       stream);
}

}  // namespace gatherd::cuda
