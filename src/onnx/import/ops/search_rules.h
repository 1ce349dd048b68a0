#pragma once

// These are the penalties and bans that a search applies to the scores of the next token.

#include "onnx/import/node.h"

namespace minitvm::onnx {

/// Applies all the rules that the node asks for. `scores` is [rows, vocabulary], and `sequences`
/// holds each row's tokens so far, of which the first `prompt_length` were given.
nn::Array with_search_rules(const Node& n, nn::Array scores, const nn::Array& sequences,
                            const Dim& beams, const Dim& prompt_length);

/// Gives an input of one number as float32, or 1 if the node leaves it out.
nn::Array factor_input(const Node& n, std::string_view input);

}  // namespace minitvm::onnx
