#pragma once

// Each pass is a function from a module to one that computes the same.

#include <minitvm/tensor.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm {
struct Machine;
}

namespace minitvm::optimize {

/// What is fixed at compile time.
struct Bindings {
  std::map<std::string, Shape> shapes;
  std::map<std::string, int64_t> dims;
  /// The weights that stay inputs.
  std::set<std::string> kept;
};

/// Turns weights into constants and fixes sizes. Throws Error for a name that the module lacks or
/// a shape that it does not take.
ir::Module specialize(const ir::Module& module, const Bindings& bindings);

/// Inlines the composites that ask for overflow checks, with a check_float16 before each rounding.
ir::Module insert_overflow_checks(const ir::Module& module);

/// Inlines composites other than barriers, kDecoded and those of quantization, and calls that are
/// neither recursive nor large and repeated.
ir::Module inline_calls(const ir::Module& module);
/// As inline_calls, but it also leaves the composites for which `keeps` is true.
ir::Module inline_calls_keeping(const ir::Module& module,
                                const std::function<bool(const ir::Node&)>& keeps);

/// Rounds the softmax to bytes in an attention operator whose operands are all dequantized bytes.
ir::Module round_attention_weights(const ir::Module& module);
bool is_attention(const ir::Node& node);

/// Finds attention whose softmax the quantizer has rounded to bytes, and replaces it by the
/// composite that lowering computes online.
ir::Module round_softmax_to_bytes(const ir::Module& module);

/// Makes products, convolutions and pooling work on the integers behind dequantized values, and
/// inlines the composites of quantization.
ir::Module use_integers(const ir::Module& module, const Machine& machine);

/// Multiplies out the scales, biases and zero points that follow an integer product.
ir::Module fold_integer_epilogues(const ir::Module& module);
bool is_integer_product(const ir::Node& node);

/// Replaces each barrier by its operands. It must follow the last pass that merges equal nodes.
ir::Module remove_barriers(const ir::Module& module);

/// Passes the elements of tuples one by one. Once simplified, the result has no tuples.
ir::Module flatten_tuples(const ir::Module& module);

/// Applies local rewrites that change no bit of a result, and merges common subexpressions.
ir::Module simplify(const ir::Module& module);

/// Spells out powers with a constant exponent, such as squares and square roots.
ir::Module expand_powers(const ir::Module& module);

/// Moves casts from narrow floats to where they cost least, and removes those that are undone,
/// as well as the overflow checks that cannot fail.
ir::Module place_widening(const ir::Module& module, const Machine& machine);

/// Stores once a table that is both gathered from and multiplied by, even if the model has it
/// twice.
ir::Module share_tied_weights(const ir::Module& module, const Machine& machine);
bool is_lookup(const ir::Node& node);

/// Moves each rounding to bfloat16 or to bytes up past the views before it.
ir::Module round_early(const ir::Module& module);
bool may_round_early(const ir::Node& node);
bool rounds_to_bfloat16(const ir::Node& node);

/// Removes the nodes and functions that no result or requirement needs.
ir::Module remove_dead_code(const ir::Module& module);

/// Keeps activations channels-last from one convolution to the next.
ir::Module choose_layout(const ir::Module& module);

/// Compiles a module and runs it once.
using CompileAndRun =
    std::function<std::vector<Tensor>(const ir::Module&, const std::vector<Tensor>&)>;

/// Computes what depends on constants alone, unless that would blow up its size.
ir::Module fold_constants(const ir::Module& module, const CompileAndRun& run);

/// Computes each convolution whose input is dilated, such as a strided transposed one, in phases,
/// none of which multiplies the inserted zeros.
ir::Module split_into_phases(const ir::Module& module);
bool has_phases(const ir::Node& node);

/// Scales the product of two views by a constant, where a view was scaled, which needs a copy.
ir::Module scale_after_products(const ir::Module& module);
bool is_batch_of_products(const ir::Node& node);

/// Makes each derivative of attention one composite that computes its own scores, so that none are
/// kept for it. No pass that merges equal nodes may follow. It leaves a module for a GPU as it is.
ir::Module fuse_attention_gradients(const ir::Module& module, const Machine& machine);

/// Finds attention, and the moments of long rows, however they are spelt, and replaces them by the
/// composites of markers.h that lowering computes online. No other pass may follow it.
ir::Module use_online_reductions(const ir::Module& module);

/// Moves constant scales and shifts per channel, such as a batch norm's, into the weights and bias
/// of the product or convolution before them.
ir::Module fold_scales(const ir::Module& module);

}  // namespace minitvm::optimize
