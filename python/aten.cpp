// The bindings that PyTorch's operators need beyond the array functions, for minitvm/_torch.

#include <minitvm/graph_builder.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings.h"
#include "compile/library/host.h"
#include "graph/builder/builder_state.h"
#include "graph/builder/unwrapping.h"
#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "graph/nn/product.h"
#include "graph/nn/window.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;

/// Applies an operation of Dim to two extents, and gives its result a name that shapes can use.
Extent size_arithmetic(GraphBuilder& builder, const std::string& name, const Extent& a,
                       const Extent& b) {
  static const std::map<std::string, Dim (*)(const Dim&, const Dim&)> known{
      {"add", operator+ },
       {"multiply", operator* }, {"floordiv", floordiv}, {"mod", mod}, {"min", min}, {"max", max}};
  builder::SizeNames& sizes = state_of(builder).frame->sizes;
  const Dim result = known.at(name)(sizes.find(a), sizes.find(b));
  if (const auto number = result.as_constant()) return *number;
  return sizes.publish(ir::Type::tensor(DataType::Bool, {result})).shape[0];
}

Value slice_of_size(const Value& x, int64_t axis, const Extent& start, const Extent& size,
                    int64_t step) {
  const builder::SizeNames& sizes = frame_of(x).sizes;
  return made_from(x, nn::slice(array_of(x), axis, sizes.find(start), sizes.find(size), step));
}

void bind_windows(nb::module_& module) {
  nb::class_<nn::Sliding>(module, "Sliding")
      .def("__init__",
           [](nn::Sliding* self, Ints strides, Ints dilations, const Ints& low, const Ints& high) {
             new (self)
                 nn::Sliding{std::move(strides), std::move(dilations), to_dims(low), to_dims(high)};
           });
  nb::class_<nn::Pooling>(module, "Pooling").def(nb::init<Ints, nn::Sliding, bool>());

  module.def(
      "conv_transpose",
      [](const Value& x, const Value& filter, const std::optional<Value>& bias,
         const nn::Sliding& sliding, int64_t groups) {
        return made_from(x, nn::conv_transpose(array_of(x), beside(x, filter), beside(x, bias),
                                               sliding, groups));
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("max_pool", [](const Value& x, const nn::Pooling& pooling) {
    return made_from(x, nn::max_pool(array_of(x), pooling));
  });
  module.def("max_pool_positions", [](const Value& x, const nn::Pooling& pooling) {
    return made_from(x, nn::max_pool_positions(array_of(x), pooling));
  });
  module.def("average_pool", [](const Value& x, const nn::Pooling& pooling, bool count_padding) {
    return made_from(x, nn::average_pool(array_of(x), pooling, count_padding));
  });
}

}  // namespace

void bind_aten(nb::module_& module) {
  module.def("size_arithmetic", size_arithmetic);
  module.def("slice_of_size", slice_of_size);
  module.def("checked_positions", [](const Value& indices, const Extent& extent) {
    const Dim size = frame_of(indices).sizes.find(extent);
    return made_from(indices, nn::checked_positions(array_of(indices), size));
  });
  module.def("gelu_tanh", [](const Value& x) { return made_from(x, nn::gelu_tanh(array_of(x))); });
  module.def("unrounded_matmul", [](const Value& a, const Value& b) {
    return made_from(a, nn::matmul(array_of(a), beside(a, b), widened(a.dtype())));
  });
  module.def("batch_norm", [](const Value& x, double epsilon, const Values& by_channel) {
    const nn::Arrays each = beside(x, by_channel);
    return made_from(
        x, nn::batch_norm(array_of(x), epsilon, each.at(0), each.at(1), each.at(2), each.at(3)));
  });
  bind_windows(module);
  module.def("lend_threads", [](uintptr_t team) { lend_threads(std::bit_cast<mt_team>(team)); });
}

}  // namespace minitvm::python
