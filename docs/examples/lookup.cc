// Looks rows up in a named float32 table on a running server, then runs a tril.
//
//   lookup ADDRESS NAME ROW...

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "gatherd/client.h"
#include "gatherd/status.h"

namespace {

// Prints the first columns of a float32 matrix.
void Print(const gatherd::Tensor& matrix) {
  const int64_t columns = matrix.shape()[1];
  std::cout << gatherd::FormatShape(matrix.shape()) << '\n';
  for (int64_t row = 0; row < matrix.shape()[0]; ++row) {
    for (const float value : matrix.values<float>().subspan(
             row * columns, std::min<int64_t>(columns, 4))) {
      std::cout << ' ' << value;
    }
    std::cout << '\n';
  }
}

absl::Status Run(const std::string& address, const std::string& name,
                 const std::vector<int64_t>& ids) {
  GATHERD_ASSIGN_OR_RETURN(const gatherd::Client client,
                           gatherd::Client::Connect(address));
  GATHERD_ASSIGN_OR_RETURN(const gatherd::RemoteTensor table,
                           client.Open(name));
  if (table.type.dtype != gatherd::DType::kFloat32 ||
      table.type.shape.size() != 2) {
    return absl::InvalidArgumentError("this example needs a float32 matrix");
  }
  GATHERD_ASSIGN_OR_RETURN(
      const gatherd::Tensor rows,
      client.IndexSelect(table, 0, gatherd::Tensor::View(ids)));
  Print(rows);

  const std::vector<float> ones(9, 1);
  GATHERD_ASSIGN_OR_RETURN(const gatherd::Tensor causal,
                           client.Tril(gatherd::Tensor::View(ones, {3, 3})));
  Print(causal);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<int64_t> ids;
  bool valid = argc > 3;
  for (int n = 3; n < argc; ++n)
    valid &= absl::SimpleAtoi(argv[n], &ids.emplace_back());
  if (!valid) {
    std::cerr << "usage: lookup ADDRESS NAME ROW...\n";
    return 2;
  }
  const absl::Status status = Run(argv[1], argv[2], ids);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
