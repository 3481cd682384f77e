#ifndef GATHERD_BASE_RANDOM_ID_H_
#define GATHERD_BASE_RANDOM_ID_H_

#include <cstdint>
#include <string>

namespace gatherd {

// 32 hexadecimal digits that nobody can guess.
std::string RandomId();

// Never 0.
uint64_t RandomNumber();

}  // namespace gatherd

#endif  // GATHERD_BASE_RANDOM_ID_H_
