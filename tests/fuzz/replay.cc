// Stands in for libFuzzer: runs a target on each file of a directory, and on
// a fixed set of variants that differ from it in one byte.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <random>
#include <vector>

#include "tests/fuzz/target.h"

int main(int argc, char** argv) {
  gatherd::fuzz::Require(argc == 2 && !std::filesystem::is_empty(argv[1]));
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::cerr << entry.path().string() << '\n';
    std::ifstream file(entry.path());
    const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(input.data(), input.size());
    std::minstd_rand random(input.size());
    for (int n = 0; n < 100 && !input.empty(); ++n) {
      std::vector<uint8_t> variant = input;
      const size_t at = random() % variant.size();
      variant[at] = static_cast<uint8_t>(random());
      LLVMFuzzerTestOneInput(variant.data(), variant.size());
    }
  }
}
