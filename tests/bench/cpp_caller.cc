// Lets a benchmark in Python time whole calls of the C++ client, at the cost of
// one crossing each. callers.py describes the features.

#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "client/cpp/client.h"
#include "nanobind/nanobind.h"
#include "nanobind/ndarray.h"
#include "nanobind/stl/string.h"

namespace gatherd {
namespace {

namespace nb = nanobind;

using Result = nb::ndarray<nb::numpy, float>;

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

Client Connect(const std::string& address, const std::string& ca_file) {
  ClientOptions options;
  if (!ca_file.empty()) options.tls = {.ca_file = ca_file};
  return Check(Client::Connect(address, options));
}

class Caller {
 public:
  Caller(const std::string& address, const std::string& ca_file)
      : client_(Connect(address, ca_file)) {
    for (const RemoteTensor& handle : Check(client_.Tensors()))
      handles_.emplace(handle.name, handle);
  }

  void Put(const std::string& name,
           const nb::ndarray<const float, nb::ndim<2>, nb::c_contig>& x) const {
    const Tensor view = Tensor::View(std::span(x.data(), x.size()),
                                     Shape(x.shape_ptr(), x.shape_ptr() + 2));
    Check(client_.Put(view, {.name = name}));
  }
  Result Get(const std::string& name) const { return Run(handles_.at(name)); }
  Result Program(const std::string& name) const {
    return Run(handles_.at(name).Index({Slice{.step = -1}}).Tril());
  }
  void Error(const std::string& name) const {
    if (client_.Index(handles_.at(name), {int64_t{1} << 30}).ok())
      throw std::runtime_error("an index out of range was accepted");
  }
  void Drop(const std::string& name) const { Check(client_.Drop(name)); }
  void Tensors() const { Check(client_.Tensors()); }
  void Close() const { client_.Close(); }

 private:
  Result Run(const Expr& expr) const {
    auto* result = new Tensor(Check(client_.Run(expr)));
    const nb::capsule owner(
        result, [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
    return {result->buffer.data(), {result->values<float>().size()}, owner};
  }

  Client client_;
  std::map<std::string, Expr> handles_;
};

}  // namespace
}  // namespace gatherd

NB_MODULE(gatherd_cpp_caller, module) {
  using gatherd::Caller;
  nanobind::class_<Caller>(std::move(module), "CppCaller")
      .def(nanobind::init<const std::string&, const std::string&>())
      .def("put", &Caller::Put)
      .def("get", &Caller::Get)
      .def("program", &Caller::Program)
      .def("error", &Caller::Error)
      .def("drop", &Caller::Drop)
      .def("tensors", &Caller::Tensors)
      .def("close", &Caller::Close);
}
