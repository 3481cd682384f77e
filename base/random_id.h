#ifndef GATHERD_BASE_RANDOM_ID_H_
#define GATHERD_BASE_RANDOM_ID_H_

#include <string>

namespace gatherd {

// 32 hexadecimal digits that nobody can guess.
std::string RandomId();

}  // namespace gatherd

#endif  // GATHERD_BASE_RANDOM_ID_H_
