#include "report/dataflow.h"

#include <map>

namespace minitvm::report {
namespace {

using namespace host;

class Tracer {
 public:
  explicit Tracer(const Program& program) : program_(program) {
    flow.sites.resize(program.sites.size());
  }

  void trace(const Function& function) {
    values_.clear();
    offsets_.clear();
    workspace_.reset();
    trace(function.body);
  }

  Dataflow flow;

 private:
  /// Each buffer of an arena has a symbol of its own for its offset.
  using Key = std::pair<Slot, uint64_t>;
  static Key key_of(const Address& address) { return {address.slot, address.offset.hash()}; }

  struct Origin {
    size_t site;
    std::optional<size_t> live_range;
  };

  void trace(const Code& code) {
    for (const Instruction& instruction : code) {
      std::visit(Overloaded{[&](const Workspace& i) { workspace_ = i.slot; },
                            [&](const Assign& i) { assign(i); },
                            [&](const Launch& i) { launch(i); }, [](const auto&) {}},
                 instruction.kind);
      for (const Code& body : instruction.bodies) trace(body);
    }
  }

  void assign(const Assign& i) {
    for (size_t k = 0; k < i.to.symbols.size(); ++k) {
      if (i.from.dims[k].as_constant()) offsets_[i.to.symbols[k]] = i.from.dims[k];
    }
    for (size_t k = 0; k < i.to.slots.size(); ++k) {
      const auto known = values_.find(key_of(i.from.addresses[k]));
      if (known != values_.end()) values_.insert_or_assign(key_of({i.to.slots[k]}), known->second);
    }
  }

  void launch(const Launch& i) {
    const kernel::Nest& nest = program_.nests[i.nest];
    SiteFlow& site = flow.sites[i.site];
    for (size_t k = 0; k < nest.params.size(); ++k) {
      const kernel::Buffer& buffer = nest.params[k];
      // A kernel that gathers from a large table reads at most one element of it in each step.
      site.bytes +=
          std::min(estimate(product(buffer->shape)), estimate(nest.work)) * size_of(buffer->dtype);
      const auto known = values_.find(key_of(i.arguments.addresses[k]));
      if (known == values_.end()) continue;
      const auto& [source, live_range] = known->second;
      if (live_range) flow.workspace[*live_range].last = i.site;
      if (source != i.site && !contains(site.sources, source)) site.sources.push_back(source);
    }
    const size_t first = nest.inputs().size();
    site.result = nest.params[first];
    for (size_t k = first; k < nest.params.size(); ++k) {
      const Address& target = i.arguments.addresses[k];
      Origin origin{i.site};
      const auto offset = substitute(target.offset, offsets_).as_constant();
      if (target.slot == workspace_ && offset) {
        origin.live_range = flow.workspace.size();
        flow.workspace.push_back({i.site, i.site, *offset, estimate(bytes_of(nest.params[k]))});
      }
      values_.insert_or_assign(key_of(target), origin);
    }
  }

  const Program& program_;
  std::optional<Slot> workspace_;
  Substitution offsets_;
  std::map<Key, Origin> values_;
};

}  // namespace

Dataflow trace_dataflow(const Program& program) {
  Tracer tracer(program);
  for (const Function& function : program.functions) tracer.trace(function);
  return std::move(tracer.flow);
}

}  // namespace minitvm::report
