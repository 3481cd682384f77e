#include "kernels/cuda/vendor.h"
#include "server/worker/worker.h"

int main(int argc, char** argv) {
  return gatherd::worker::Main(argc, argv, gatherd::cuda::GetVendor());
}
