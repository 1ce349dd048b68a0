// Constants laid out as the structs of runtime/library.h.

#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

#include "base/hash.h"
#include "codegen/features.h"
#include "codegen/modules.h"

namespace minitvm::codegen {
namespace {

using llvm::Constant;
using Constants = std::vector<Constant*>;

llvm::GlobalVariable* define(llvm::Module& module, Constant* value, const std::string& name = "") {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::PrivateLinkage, value, name);
}

bool has_dots(const kernel::Nest& nest) {
  bool found = false;
  for_each_stmt(nest.body, [&](const kernel::Stmt& stmt) {
    if (const kernel::Expr expr = expr_of(stmt)) {
      for_each_node(
          expr, [&](const kernel::ExprNode& node) { found |= node.as<kernel::Dot>() != nullptr; });
    }
  });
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

  Constant* ports(const std::vector<TensorInfo>& infos) const {
    return list(map_each(infos, [&](const TensorInfo& info) {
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

}  // namespace

Constant* text_constant(llvm::Module& module, const std::string& text) {
  const std::string name = "text." + digest(text);
  if (llvm::GlobalVariable* known = module.getNamedGlobal(name)) return known;
  return define(module, llvm::ConstantDataArray::getString(module.getContext(), text), name);
}

void define_description(llvm::Module& module, const Machine& machine, const host::Program& program,
                        llvm::Function* entry) {
  const Describer d(module);
  const Constants sites = map_each(program.sites, [&](const host::Site& site) {
    const Constants sources =
        map_each(site.sources, [&](const auto& name) { return d.text(name); });
    return d.record({d.text(site.name), d.list(joined(sources, {d.null()}))});
  });
  Constants features;
  std::vector<mt_feature> used(kX86Features.begin(), kX86Features.end());
  if (std::ranges::any_of(program.nests, has_dots)) used.push_back(kDotProduct);
  for (const mt_feature& f : used) {
    if (!contains(machine.features, f.name)) continue;
    features.push_back(d.record(
        {d.text(f.name), d.int32(f.leaf), d.int32(f.reg), d.int32(f.bit), d.int32(f.state)}));
  }
  Constant* info =
      d.record({d.int32(MT_FORMAT_VERSION), d.int32(std::ssize(program.inputs)),
                d.int32(std::ssize(program.outputs)), d.ports(program.inputs),
                d.ports(program.outputs), d.int64(program.workspace_bytes), d.text(machine.cpu)});
  llvm::GlobalVariable* whole =
      define(module,
             d.record({info, entry, d.int64(std::ssize(sites)), d.list(sites),
                       d.int64(std::ssize(features)), d.list(features)}),
             "mt_the_program");
  whole->setLinkage(llvm::GlobalValue::ExternalLinkage);
  whole->setVisibility(llvm::GlobalValue::HiddenVisibility);

  const Constants state = map_each(program.state, [&](const host::StateInput& each) {
    return d.record(
        {d.int64(static_cast<int64_t>(each.input)), d.int64(each.initial.value_or(-1))});
  });
  define(module, d.record({d.int64(std::ssize(state)), d.list(state)}), "minitvm_state")
      ->setLinkage(llvm::GlobalValue::ExternalLinkage);
}

}  // namespace minitvm::codegen
