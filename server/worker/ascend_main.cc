#include "kernels/ascend/vendor.h"
#include "server/worker/worker.h"

int main(int argc, char** argv) {
  const int status =
      gatherd::worker::Main(argc, argv, gatherd::ascend::GetVendor());
  gatherd::ascend::Finalize();
  return status;
}
