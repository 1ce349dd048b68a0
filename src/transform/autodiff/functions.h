#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/builder.h"

namespace minitvm::autodiff {

/// A list of derivatives, in which an absent one stands for zero.
using Optionals = std::vector<std::optional<ir::Value>>;

/// A user's reverse rule: one gradient for each input.
using Rule = std::function<Optionals(ir::Builder&, const ir::Values& inputs,
                                     const ir::Values& outputs, const ir::Values& cotangents)>;
/// The key is a primitive's name or a composite's tag. For an ONNX operator, it may leave out the
/// "onnx." prefix.
using Rules = std::map<std::string, Rule>;
using SharedRules = std::shared_ptr<const Rules>;

/// The derivatives of a module's functions. A call to one needs only its signature, so bodies are
/// made last: recursion, and functions that are not defined yet, then need nothing more.
class Functions {
 public:
  /// Gives the signature of one of the module's own functions, or throws Error.
  using SignatureOf = std::function<ir::Signature(const std::string&)>;

  explicit Functions(SignatureOf signature_of) : signature_of_(std::move(signature_of)) {}

  ir::Signature signature(const std::string& name) const;

  /// What one call needs of a derivative.
  struct Use {
    /// For each parameter, whether it is active.
    std::vector<bool> varied;
    /// For each result in reverse mode, whether it may have a cotangent, and whether it is sure to
    /// have one.
    std::vector<bool> used = {};
    std::vector<bool> present = {};

    bool operator==(const Use&) const = default;
  };

  /// The forward function also returns a pack of saved values. The backward one takes that and a
  /// pack of the used results' cotangents, and gives a pack of the varied parameters' gradients.
  struct Pair {
    std::string forward;
    std::string backward;
  };
  Pair reversed(const std::string& name, const Use& use, const SharedRules& rules);
  /// The name of a function that also takes a tangent for each active parameter, and also returns a
  /// tangent for each result.
  std::string linearized(const std::string& name, const std::vector<bool>& active);

  /// Adds every derivative that the module calls. Throws Error if a function calls its own
  /// derivative, which would need derivatives of every order.
  void complete(ir::Module& module) const;

 private:
  struct Request {
    std::string original;
    Use use;
    SharedRules rules;
    /// The name of the linearized function, or the names of the forward and the backward one.
    std::vector<std::string> names;
  };

  const Request& request(const Request& wanted, const std::vector<std::string>& suffixes,
                         const std::vector<ir::Signature>& signatures);
  const Request* request_for(const std::string& name) const;
  void define(ir::Module& module, const std::string& name);
  void expect_no_recursion_through_derivatives(const ir::Module& module) const;

  SignatureOf signature_of_;
  std::vector<Request> requests_;
  std::map<std::string, ir::Signature> signatures_;
};

}  // namespace minitvm::autodiff
