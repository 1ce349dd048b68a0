#pragma once

// ONNX Runtime's search operators, such as BeamSearch, hold a language model as subgraphs, and
// generate text with it. This class calls those subgraphs as ONNX Runtime does. A "row" is one beam
// of one sample, and a sample's rows are adjacent.

#include <map>
#include <optional>

#include "onnx/import/node.h"

namespace minitvm::onnx {

/// Gives an input that counts something and must be positive, or 1 if the node leaves it out.
Dim positive_input(const Node& n, std::string_view input);

class SearchModel {
 public:
  struct Prediction {
    /// These are float32, as [rows, vocabulary]. An encoder on its own gives none.
    std::optional<nn::Array> logits;
    /// This is all that the decoder's next step needs of its earlier ones.
    nn::Arrays cache;
  };

  /// Adds what is run only once: the encoder, or else the decoder on the whole prompt.
  SearchModel(const Node& n, Dim beams);

  /// Gives the tokens that each row starts with, as int64.
  nn::Array prompt() const;
  const Dim& max_length() const { return max_length_; }
  const Dim& vocabulary() const { return vocabulary_; }
  const Prediction& first() const { return first_; }

  /// Runs the decoder on the last token of each row of `sequences`. A row continues the row of the
  /// cache that `parents` names.
  Prediction next(const nn::Array& sequences, const nn::Array& parents, nn::Arrays cache) const;

 private:
  using Named = std::map<std::string_view, nn::Array>;

  Prediction read_prompt();
  Prediction encode();
  nn::Arrays empty_cache() const;
  nn::Array for_beams(const nn::Array& x) const;
  Named buffer_inputs(const Dim& past, const nn::Array& indirection) const;
  Prediction call(const proto::Graph& graph, const nn::Array& tokens, const Named& named,
                  const nn::Arrays& cache) const;
  nn::Array last_logits(const nn::Array& logits) const;

  const Node& n_;
  const proto::Graph& decoder_;
  Dim beams_;
  Dim max_length_;
  Dim vocabulary_;
  /// This has a row for each sample.
  nn::Array prompt_;
  /// Whether the cache is a buffer of `max_length` positions, rather than one that grows.
  bool shares_buffer_;
  /// Whether the decoder finds each beam's past through a table, so that the cache need not be
  /// reordered. The table is then the last element of a prediction's cache.
  bool has_indirection_;
  /// These are the decoder's inputs that are the same in every step. The keys and values of
  /// cross-attention are known by their order, and the rest by name.
  Named fixed_;
  nn::Arrays cross_;
  Prediction first_;
};

}  // namespace minitvm::onnx
