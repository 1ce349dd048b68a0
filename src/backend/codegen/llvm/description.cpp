// Emits the constants by which a library describes itself, laid out as the structs of
// runtime/library.h.

#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "backend/codegen/device/device_code.h"
#include "backend/codegen/features.h"
#include "backend/codegen/llvm/modules.h"
#include "backend/ir/instructions.h"
#include "runtime/weights_file.h"
#include "support/base/error.h"
#include "support/base/hash.h"

namespace minitvm::codegen {
namespace {

using llvm::Constant;
using Constants = std::vector<Constant*>;

llvm::GlobalVariable* define(llvm::Module& module, Constant* value, const std::string& name = "") {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::PrivateLinkage, value, name);
}

llvm::GlobalVariable* define_for_runtime(llvm::Module& module, Constant* value,
                                         const std::string& name) {
  llvm::GlobalVariable* global = define(module, value, name);
  global->setLinkage(llvm::GlobalValue::ExternalLinkage);
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return global;
}

std::string name_of_piece(size_t number) { return "mt_weights." + std::to_string(number); }

/// Whether some instruction of the program asks for the feature.
bool needs(const host::Program& program, const mt_feature& feature) {
  bool found = false;
  const auto note_dot = [&](const kernel::Dot* dot) {
    found |= dot != nullptr && contains(dot->instruction->features, std::string_view(feature.name));
  };
  const auto note = [&](const kernel::ExprNode& node) {
    note_dot(node.as<kernel::Dot>());
    found |= node.as<kernel::Convert>() != nullptr && node.dtype == DataType::BFloat16 &&
             std::string_view(feature.name) == "avx512bf16";
  };
  for (const kernel::Nest& nest : program.nests) {
    for_each_stmt(nest.body, [&](const kernel::Stmt& stmt) {
      if (const auto* mma = stmt.as<kernel::Mma>()) note_dot(&mma->dot);
      for_each_node(exprs_of(stmt), note);
    });
  }
  return found;
}

class Describer {
 public:
  explicit Describer(llvm::Module& module) : module_(module) {}

  Constant* int32(int64_t value) const { return integer(32, value); }
  Constant* int64(int64_t value) const { return integer(64, value); }
  Constant* text(const std::string& words) const { return text_constant(module_, words); }
  Constant* null() const { return Constant::getNullValue(llvm::PointerType::getUnqual(context())); }
  Constant* record(const Constants& fields) const {
    return llvm::ConstantStruct::getAnon(context(), fields);
  }
  /// A pointer to the items, which have one type and so lie as in an array.
  Constant* list(const Constants& items) const { return define(module_, record(items)); }

  /// A struct all of whose fields are int64.
  template <class Struct>
  Constant* numbers(const Struct& fields) const {
    const auto each = std::bit_cast<std::array<int64_t, sizeof(Struct) / sizeof(int64_t)>>(fields);
    return record(map_each(each, [&](int64_t number) { return int64(number); }));
  }

  Constant* ports(const std::vector<TensorInfo>& infos) const {
    return list(map_each(infos, [&](const TensorInfo& info) {
      if (const size_t end = info.name.find('\0'); end != std::string::npos) {
        fail("the name that begins '{}' holds a null character", info.name.substr(0, end));
      }
      Constants shape;
      Constants sizes;
      for (const Extent& extent : info.shape) {
        const auto* name = std::get_if<std::string>(&extent);
        shape.push_back(int64(name != nullptr ? -1 : std::get<int64_t>(extent)));
        sizes.push_back(name != nullptr ? text(*name) : null());
      }
      return record({text(info.name), int32(static_cast<int64_t>(info.dtype)),
                     int32(std::ssize(shape)), list(shape), list(sizes)});
    }));
  }

 private:
  llvm::LLVMContext& context() const { return module_.getContext(); }
  Constant* integer(unsigned bits, int64_t value) const {
    return llvm::ConstantInt::get(llvm::Type::getIntNTy(context(), bits), value);
  }

  llvm::Module& module_;
};

Constant* describe(llvm::Module& module, const Variant& variant, size_t number, Constant* inputs,
                   Constant* outputs, int64_t workspace_bytes) {
  const Describer d(module);
  const host::Program& program = *variant.program;
  const Constants sites = map_each(program.sites, [&](const host::Site& site) {
    const Constants sources =
        map_each(site.sources, [&](const auto& name) { return d.text(name); });
    return d.record({d.text(site.name), d.list(joined(sources, {d.null()}))});
  });
  const Constants features = map_each(needed_features(variant), [&](const mt_feature& f) {
    return d.record(
        {d.text(f.name), d.int32(f.leaf), d.int32(f.reg), d.int32(f.bit), d.int32(f.state)});
  });
  Constant* info = d.record({d.int32(MT_INTERFACE_VERSION), d.int32(std::ssize(program.inputs)),
                             d.int32(std::ssize(program.outputs)), inputs, outputs,
                             d.int64(workspace_bytes), d.text(variant.name)});
  Constant* pack =
      variant.packing != nullptr ? declare_host(module, packing_scope_of(number)) : d.null();
  return d.record({info, declare_host(module, scope_of(number)), d.int64(std::ssize(sites)),
                   d.list(sites), d.int64(std::ssize(features)), d.list(features), pack,
                   d.int64(variant.packed_bytes), d.int64(program.is_random ? 1 : 0)});
}

/// A caller's workspace has to serve whichever variant is chosen.
int64_t workspace_for_all(std::span<const Variant> variants) {
  const auto [least, most] = std::ranges::minmax(map_each(variants, [](const Variant& variant) {
    return variant.machine->device ? 0 : variant.program->workspace_bytes;
  }));
  return least < 0 ? -1 : most;
}

}  // namespace

std::vector<mt_feature> needed_features(const Variant& variant) {
  const Machine& machine = *variant.machine;
  std::vector<mt_feature> features;
  for (const mt_feature& f : checkable_features(machine.architecture())) {
    if (machine.has(f.name) &&
        (!contains(kFeaturesOnDemand, f.name) || needs(*variant.program, f))) {
      features.push_back(f);
    }
  }
  if (machine.has(kOnlyOnAmd.name)) features.push_back(kOnlyOnAmd);
  return features;
}

Constant* text_constant(llvm::Module& module, const std::string& text) {
  const std::string name = "text." + digest(text);
  if (llvm::GlobalVariable* known = module.getNamedGlobal(name)) return known;
  return define(module, llvm::ConstantDataArray::getString(module.getContext(), text), name);
}

void define_description(llvm::Module& module, std::span<const Variant> variants) {
  ensure(variants.size() <= MT_MOST_VARIANTS, "the runtime has no room for so many variants");
  const Describer d(module);
  const host::Program& program = *variants[0].program;
  Constant* inputs = d.ports(program.inputs);
  Constant* outputs = d.ports(program.outputs);
  const Constants programs = map_each(sequence(0, variants.size()), [&](int64_t i) {
    return describe(module, variants[i], i, inputs, outputs, workspace_for_all(variants));
  });
  define_for_runtime(module, d.record(programs), "mt_the_variants");
  define_for_runtime(module, d.int64(std::ssize(programs)), "mt_the_variant_count");

  const Constants state = map_each(program.state, [&](const host::StateInput& each) {
    return d.record(
        {d.int64(static_cast<int64_t>(each.input)), d.int64(each.initial.value_or(-1))});
  });
  const auto export_list = [&](const Constants& items, const std::string& name) {
    define(module, d.record({d.int64(std::ssize(items)), d.list(items)}), name)
        ->setLinkage(llvm::GlobalValue::ExternalLinkage);
  };
  export_list(state, "minitvm_state");
  const auto numbers = [&](const auto& fields) { return d.numbers(fields); };
  if (!program.resized.empty())
    export_list(map_each(program.resized, numbers), "minitvm_resized_state");
  if (program.decoder) define_for_runtime(module, numbers(*program.decoder), "mt_the_decoder");
}

void define_place_of_weights(llvm::Module& module, const ObjectCode& code, const Linkage& linkage) {
  const Describer d(module);
  const std::string_view weights = code.weight_bytes();
  const bool is_inside = linkage.weights == Linkage::Weights::Inside && !weights.empty();
  const bool is_in_file = linkage.weights == Linkage::Weights::InFile;
  Constant* data = is_inside ? module.getOrInsertGlobal(name_of_piece(0),
                                                        llvm::Type::getInt8Ty(module.getContext()))
                             : d.null();
  const uint64_t checksum = is_in_file ? mt_checksum(weights.data(), weights.size()) : 0;
  // A program that is linked statically may have been compressed, and unpacked into plain memory.
  define_for_runtime(
      module,
      d.record({data, is_in_file ? d.text(linkage.weights_file) : d.null(),
                d.int64(std::ssize(weights)), d.int64(static_cast<int64_t>(checksum)),
                d.int64(is_inside && !linkage.is_static ? 1 : 0)}),
      "mt_the_weights");
}

void define_piece_of_weights(llvm::Module& module, std::string_view piece, size_t number) {
  llvm::GlobalVariable* global = define_for_runtime(
      module, llvm::ConstantDataArray::getString(module.getContext(), piece, /*AddNull=*/false),
      name_of_piece(number));
  global->setSection(".weights");
  global->setAlignment(llvm::Align(MT_WEIGHTS_HEAD_BYTES));
}

void define_device_code(llvm::Module& module, const Machine& machine, const host::Program& program,
                        int64_t weight_bytes) {
  const Describer d(module);
  Constants fields{d.null(), d.null(), d.int64(0), d.null(), d.int64(0), d.null()};
  if (const auto& device = machine.device) {
    const Constants names = map_each(sequence(0, program.nests.size()), [&](int64_t i) {
      return d.text(kernel_name(program.nests[i], i));
    });
    const Ints starts = program.weight_offsets.empty() ? Ints{0} : program.weight_offsets;
    const Constants offsets =
        map_each(joined(starts, {weight_bytes}), [&](int64_t offset) { return d.int64(offset); });
    const char* driver = device->api == Device::Api::Cuda ? "mt_cuda_driver" : "mt_opencl_driver";
    fields = {module.getOrInsertGlobal(driver, llvm::Type::getInt8Ty(module.getContext())),
              d.text(device_code(program.nests, *device)),
              d.int64(std::ssize(names)),
              d.list(names),
              d.int64(std::ssize(offsets) - 1),
              d.list(offsets)};
  }
  define_for_runtime(module, d.record(fields), "mt_the_device_code");
}

}  // namespace minitvm::codegen
