// The derivative of attention gets a copy of its own of all the work that leads to it, from the
// queries and keys onwards. So the forward pass keeps no scores, and is as free to run online as it
// is in inference. The copy is one composite, which for o = softmax(q k') v holds
//
//   p  = softmax(q k')          dv = p' do
//   dp = do v'                  dq = ds k
//   ds = p * (dp - sum(dp * p)) dk = ds' q
//
// Nothing here knows those formulas. The pass copies what scores.h finds, so masks, dropout and
// derivatives of any mode and order come along.

#include <algorithm>
#include <memory>
#include <set>

#include "graph/ir/markers.h"
#include "graph/nn/movement.h"
#include "support/base/machine.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/optimize/scores.h"
#include "transform/optimize/use_def.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using nn::Array;

/// This keeps a kernel quick to compile.
constexpr size_t kMostValues = 256;

/// Results that are made together, at the place of the first.
struct Group {
  Values results;
  /// The values that are copied, each with the shape of its matrices.
  std::map<Value, Dims> members;
};

class GroupFinder {
 public:
  GroupFinder(const Function& function, const UseDef& use_def, const Region& region)
      : function_(function), use_def_(use_def), scores_(scores_in(function, region)) {
    if (std::ranges::none_of(scores_, [](const auto& x) { return x.second.is_derivative; })) return;
    for (const Node& node : region.nodes) {
      // No work may move up past a node that gives it a size, or that checks one.
      if (!node.binds.empty() || node.is<Require>()) first_open_ = groups_.size();
      if (node.results.size() == 1 && is_result(node.results[0])) add(node.results[0]);
    }
  }

  std::vector<Group> derivatives() && {
    const auto is_derivative = [&](const auto& member) {
      return scores_.contains(member.first) && scores_.at(member.first).is_derivative;
    };
    std::erase_if(groups_, [&](const Group& group) {
      return group.members.size() > kMostValues ||
             std::ranges::none_of(group.members, is_derivative);
    });
    return std::move(groups_);
  }

 private:
  bool is_result(Value value) const {
    if (!scores_.contains(value) || function_.type(value).dtype != DataType::Float32) return false;
    const auto passes_on = [&](const Node* reader) {
      return reader->results.size() == 1 && scores_.contains(reader->results[0]);
    };
    return scores_.at(value).is_last ||
           std::ranges::count_if(use_def_.readers(value), passes_on) != use_def_.uses(value);
  }

  void add(Value result) {
    Group own{{result}};
    Values inputs;
    collect(result, scores_.at(result).matrix, own, inputs);
    for (size_t i = groups_.size(); i-- > first_open_;) {
      Group& group = groups_[i];
      const auto is_shared = [&](const auto& x) {
        return scores_.contains(x.first) && group.members.contains(x.first);
      };
      const auto is_there = [&](Value x) { return is_ready(x, group.results[0]); };
      if (std::ranges::any_of(own.members, is_shared) && std::ranges::all_of(inputs, is_there)) {
        group.results.push_back(result);
        group.members.merge(own.members);
        return;
      }
    }
    groups_.push_back(std::move(own));
  }

  void collect(Value value, const Dims& matrix, Group& group, Values& inputs) const {
    if (!group.members.emplace(value, matrix).second) return;
    const Node& node = *use_def_.producer(value);
    for (const Value x : node.operands) {
      if (scores_.contains(x) && !scores_.at(x).is_last) {
        collect(x, scores_.at(x).matrix, group, inputs);
      } else if (!node.is<Contract>() && is_mask(x) && group.members.size() < kMostValues / 2) {
        collect(x, matrix, group, inputs);
      } else {
        inputs.push_back(x);
      }
    }
  }

  /// A mask that is computed for each score, as dropout's is, would be as costly to keep.
  bool is_mask(Value value) const {
    const Node* node = use_def_.producer(value);
    return node != nullptr && node->is<Map, Cast>();
  }

  /// Whether the value exists before `place`, or follows from such values in a few cheap steps.
  bool is_ready(Value value, Value place, int steps = 6) const {
    const Node* node = use_def_.producer(value);
    if (node == nullptr || value < place) return true;
    return steps > 0 && node->is<Constant, Reshape, Transpose, Broadcast, Map, Cast>() &&
           std::ranges::all_of(node->operands,
                               [&](Value x) { return is_ready(x, place, steps - 1); });
  }

  const Function& function_;
  const UseDef& use_def_;
  Scores scores_;
  std::vector<Group> groups_;
  size_t first_open_ = 0;
};

Array swapped(const Array& x) { return nn::move_axis(x, -1, -2); }

/// Builds one group's composite, inside which all values have the same batch axes.
class GroupCopier {
 public:
  GroupCopier(Rewriter& rewriter, const UseDef& use_def, const Group& group)
      : rewriter_(rewriter), use_def_(use_def), group_(group) {
    // The longest form of the batch splits the axes of the others, which keeps indices linear.
    for (const auto& [value, matrix] : group.members) {
      const Node& node = *use_def.producer(value);
      if (!node.is<Contract>() || node.as<Contract>()->batch <= std::ssize(batch_)) continue;
      batch_ = part(shape(value), 0, node.as<Contract>()->batch);
    }
  }

  Values results() {
    for (const auto& [value, matrix] : group_.members) {
      const Node& node = *use_def_.producer(value);
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (is_copied(node, i)) continue;
        positions_.emplace(UseDef::Operand{&node, i}, inputs_.size());
        inputs_.push_back(arranged(outside(node.operands[i]), node, i));
      }
    }
    const Array all = nn::composite({std::string(kByMatrices)}, inputs_,
                                    [&](const nn::Arrays& params) { return body(params); });
    Dim start;
    return map_each(group_.results, [&](Value result) {
      Dims sides = matrix(result);
      const bool is_turned = turns(*use_def_.producer(result));
      if (is_turned) std::swap(sides[0], sides[1]);
      const Dim size = product(sides);
      const Array own = reshape(slice(all, -1, start, size), joined(batch_, sides));
      start += size;
      return reshape(is_turned ? swapped(own) : own, shape(result)).value();
    });
  }

 private:
  Dims shape(Value old) const { return rewriter_.translate({old})[0].shape; }
  Dims matrix(Value old) const { return substitute(group_.members.at(old), rewriter_.symbols()); }

  bool is_copied(const Node& node, size_t i) const {
    return group_.members.contains(node.operands[i]);
  }

  /// Gives an operand the group's batch axes, and the matrices that its reader takes it for.
  Array arranged(const Array& x, const Node& reader, size_t i) const {
    if (reader.is<Map, Cast>()) return reshape(x, joined(batch_, matrix(reader.results[0])));
    if (!reader.is<Contract>()) return x;
    return reshape(x,
                   joined(batch_, part(shape(reader.operands[i]), reader.as<Contract>()->batch)));
  }

  /// A product with scores on its right is made and stored as b' a'. Its columns are then a head's
  /// features, along which its readers go.
  bool turns(const Node& node) const { return node.is<Contract>() && is_copied(node, 1); }

  /// A value that comes after the group's place is computed ahead of its turn.
  Array outside(Value old) const {
    Builder& b = rewriter_.builder();
    const Node* node = use_def_.producer(old);
    if (node == nullptr || old < group_.results[0]) return {b, rewriter_.lookup({old})[0]};
    const Values operands = map_each(node->operands, [&](Value x) { return outside(x).value(); });
    return {b, b.apply(substitute(node->op, rewriter_.symbols()), operands)};
  }

  Array body(const nn::Arrays& params) const {
    std::map<Value, Array> copies;
    for (const auto& [value, sides] : group_.members) {
      const Node& node = *use_def_.producer(value);
      nn::Arrays x;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        x.push_back(is_copied(node, i) ? arranged(copies.at(node.operands[i]), node, i)
                                       : params[positions_.at({&node, i})]);
      }
      copies.emplace(value, copy(node, x));
    }
    const nn::Arrays flat = map_each(group_.results, [&](Value result) {
      const Array& own = copies.at(result);
      return reshape(turns(*use_def_.producer(result)) ? swapped(own) : own,
                     joined(batch_, {product(matrix(result))}));
    });
    return nn::emit(Concat{std::ssize(batch_)}, flat);
  }

  Array copy(const Node& node, const nn::Arrays& x) const {
    const int64_t rank = std::ssize(batch_);
    const Dims whole = joined(batch_, matrix(node.results[0]));
    if (const auto* op = node.as<Contract>()) {
      const Contract plain{rank, 1, op->accumulator};
      return turns(node) ? swapped(nn::emit(plain, {swapped(x[1]), swapped(x[0])}))
                         : nn::emit(plain, x);
    }
    if (const auto* op = node.as<Reduce>()) {
      return reshape(nn::emit(Reduce{op->combiner, {rank + 1}, op->accumulator}, x), whole);
    }
    if (node.is<Broadcast>()) return nn::emit(Broadcast{whole}, x);
    if (node.is<Transpose>()) return swapped(x[0]);
    return node.is<Reshape>() ? x[0] : nn::emit(node.op, x);
  }

  Rewriter& rewriter_;
  const UseDef& use_def_;
  const Group& group_;
  Dims batch_;
  nn::Arrays inputs_;
  std::map<UseDef::Operand, size_t> positions_;
};

class GradientFuser {
 public:
  GradientFuser(const Module& module, const Function& function) : use_def_(module, function) {
    const auto search = [&](const Region& region) {
      for (Group& group : GroupFinder(function, use_def_, region).derivatives()) {
        groups_.emplace(group.results[0], std::move(group));
      }
    };
    search(function.body);
    for_each_node(function.body, [&](const Node& node) {
      if (!node.is<Composite>()) std::ranges::for_each(node.regions, search);
    });
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    if (node.results.size() != 1) return rewriter.copy(node, op, operands);
    if (const auto group = groups_.find(node.results[0]); group != groups_.end()) {
      const Values results = GroupCopier(rewriter, use_def_, group->second).results();
      for (size_t i = 0; i < results.size(); ++i) made_[group->second.results[i]] = results[i];
    }
    const auto found = made_.find(node.results[0]);
    return found != made_.end() ? Values{found->second} : rewriter.copy(node, op, operands);
  }

 private:
  UseDef use_def_;
  /// The key is a group's first result.
  std::map<Value, Group> groups_;
  std::map<Value, Value> made_;
};

}  // namespace

Module fuse_attention_gradients(const Module& module, const Machine& machine) {
  if (machine.device) return module;
  return rewrite_each(module, [&](const Function& function) {
    return std::bind_front(&GradientFuser::rewrite,
                           std::make_shared<GradientFuser>(module, function));
  });
}

}  // namespace minitvm::optimize
