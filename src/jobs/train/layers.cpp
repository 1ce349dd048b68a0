#include "jobs/train/layers.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "graph/nn/movement.h"
#include "graph/nn/normalization.h"
#include "jobs/train/random.h"
#include "support/base/error.h"

namespace minitvm::training {
namespace {

using nn::Array;
using nn::Arrays;

/// Its operands are x, scale, bias, mean and variance.
constexpr std::string_view kBatchNorm = "onnx.BatchNormalization";
constexpr size_t kMean = 3;

double setting(const ir::Node& node, const std::string& name, float otherwise) {
  const ir::Settings& settings = node.as<ir::Composite>()->settings;
  const auto found = settings.find(name);
  const auto* value = found == settings.end() ? nullptr : std::get_if<double>(&found->second);
  return value != nullptr ? *value : otherwise;
}

double epsilon_of(const ir::Node& norm) { return setting(norm, "epsilon", 1e-5F); }

/// Returns the normalised result, and the batch's mean and variance.
Arrays normalised_by_batch(const ir::Node& node, const Arrays& operands) {
  const Array& x = operands[0];
  const Ints axes = complement({x.axis(1)}, x.rank());
  const nn::Moments batch = nn::moments(x, axes);
  const auto per_channel = [&](const Array& vector) {
    return nn::along(cast(vector, batch.mean.dtype()), 1, x.rank());
  };
  const Array factor = per_channel(operands[1]) / sqrt(batch.variance + epsilon_of(node));
  return {cast(batch.centred * factor + per_channel(operands[2]), x.dtype()),
          nn::squeeze(batch.mean, axes), nn::squeeze(batch.variance, axes)};
}

Arrays dropout(const Array& x, const Array& given_ratio, const Array& key) {
  const Array ratio = cast(given_ratio, DataType::Float32);
  const Array is_kept = ~bernoulli(ratio, x.shape(), key);
  const Array factor = where(less(ratio, 1), 1 / (1 - ratio), 0);
  const Array wide = widen(x);
  return {cast(where(is_kept, wide * cast(factor, wide.dtype()), 0), x.dtype()), is_kept};
}

class ModeSetter {
 public:
  ModeSetter(const ir::Module& module, Mode mode, const Ints& statistics,
             const FinalActivation& activation)
      : module_(module), mode_(mode), statistics_(statistics), activation_(activation) {
    for (const BatchNorm& norm : batch_norms_of(module)) {
      const auto is_listed = [&](int64_t i) { return contains(statistics, i); };
      if (mode == Mode::Training && norm.can_train &&
          std::ranges::all_of(norm.statistics, is_listed)) {
        live_.emplace(norm.node, norm.statistics);
      }
    }
  }

  ir::Module run() && {
    const ir::Function& entry = module_.entry();
    const ir::Values params = b_.parameters(entry.signature.params);
    key_ = b_.parameter(ir::Type::tensor(DataType::UInt64, {}));
    latest_ = params;
    ir::Rewriter rewriter(entry, b_, std::bind_front(&ModeSetter::rewrite, this));
    const ir::Values results = rewriter.splice(entry.body, params);

    ir::Module made = module_;
    made.functions[0] = b_.finish(entry.name, joined(results, pick(latest_, statistics_)));
    made.inputs.push_back({"dropout:key"});
    for (const int64_t i : statistics_) made.outputs.push_back("next:" + made.inputs[i].name);
    return made;
  }

 private:
  ir::Values rewrite(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                     const ir::Values& values) {
    if (&node == activation_.node) {
      const ir::Type type = rewriter.translate(node.results)[0];
      const Array logits =
          activation_.logits.from({b_, rewriter.lookup({activation_.logits.value})[0]});
      return {nn::reshape(cast(logits, type.dtype), type.shape).value()};
    }
    if (is_tagged(node, ir::kDropout)) return values_of(drop(nn::arrays_of(b_, values)));
    if (live_.contains(&node)) return part(train_norm(node, values), 0, node.results.size());
    if (!is_tagged(node, kBatchNorm) || values.size() != kMean + 2) {
      return rewriter.copy(node, op, values);
    }
    const auto infer = [&](const ir::Values& params) {
      const Arrays x = nn::arrays_of(b_, params);
      return ir::Values{nn::batch_norm(x[0], epsilon_of(node), x[1], x[2], x[3], x[4]).value()};
    };
    const ir::Values result = b_.composite(std::get<ir::Composite>(op), values, infer);
    return part(joined(result, part(values, kMean)), 0, node.results.size());
  }

  Arrays drop(const Arrays& operands) {
    const Array& x = operands[0];
    if (mode_ == Mode::Inference) {
      return {x, nn::full(b_, x.shape(), Scalar::from_int(DataType::Bool, 1))};
    }
    return dropout(x, operands[1], derived_key({b_, key_}, dropouts_++));
  }

  /// The running variance is the unbiased one, as in PyTorch.
  ir::Values train_norm(const ir::Node& node, const ir::Values& operands) {
    const auto body = [&](const ir::Values& params) {
      return values_of(normalised_by_batch(node, nn::arrays_of(b_, params)));
    };
    // The composite has a tag of its own, so that mixed precision keeps the statistics in float32.
    const Arrays results =
        nn::arrays_of(b_, b_.composite({"batch_norm_training"}, part(operands, 0, kMean), body));
    const Dims& shape = results[0].shape();
    const Array count =
        nn::scalar(b_, product(pick(shape, complement({1}, shape.size()))), results[2].dtype());
    const double momentum = setting(node, "momentum", 0.9F);
    const auto update = [&](int64_t input, const Array& now, const Array& is_known) {
      const Array old(b_, latest_[input]);
      const Array next = cast(old, now.dtype()) * momentum + now * (1 - momentum);
      return latest_[input] = where(is_known, cast(next, old.dtype()), old).value();
    };
    const Ints& inputs = live_.at(&node);
    return {results[0].value(), update(inputs[0], results[1], greater(count, 0)),
            update(inputs[1], results[2] * (count / maximum(count - 1, 1)), greater(count, 1))};
  }

  const ir::Module& module_;
  Mode mode_;
  const Ints& statistics_;
  const FinalActivation& activation_;
  std::map<const ir::Node*, Ints> live_;
  ir::Builder b_;
  ir::Value key_{};
  /// The latest value of each input. A layer that is applied twice updates its statistics twice.
  ir::Values latest_;
  int64_t dropouts_ = 0;
};

}  // namespace

std::vector<BatchNorm> batch_norms_of(const ir::Module& module) {
  const ir::Region& body = module.entry().body;
  // `weights` maps a value to the weight that it is, perhaps after a cast. `roles` holds the
  // operand positions at which each weight is used.
  std::map<ir::Value, int64_t> weights;
  std::map<int64_t, std::set<size_t>> roles;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    if (module.inputs[i].weight) weights.emplace(body.params[i], i);
  }
  std::vector<BatchNorm> norms;
  ir::for_each_node(body, [&](const ir::Node& node) {
    const bool is_norm = is_tagged(node, kBatchNorm);
    if (is_norm) norms.push_back({&node});
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const auto weight = weights.find(node.operands[i]);
      if (weight == weights.end()) continue;
      if (node.is<ir::Cast>() || is_tagged(node, "onnx.Cast")) {
        weights.emplace(node.results[0], weight->second);
        continue;
      }
      roles[weight->second].insert(is_norm ? i : 0);
      if (is_norm && i >= kMean) norms.back().statistics.push_back(weight->second);
    }
  });
  for (BatchNorm& norm : norms) {
    const auto is_this = [&](const ir::Node& node) { return &node == norm.node; };
    norm.can_train = norm.statistics.size() == 2 && std::ranges::any_of(body.nodes, is_this);
    norm.is_tied =
        std::ranges::any_of(norm.statistics, [&](int64_t i) { return roles[i].size() > 1; });
  }
  return norms;
}

ir::Module in_mode(const ir::Module& module, Mode mode, const Ints& statistics,
                   const FinalActivation& activation) {
  return ModeSetter(module, mode, statistics, activation).run();
}

}  // namespace minitvm::training
