#pragma once

#include <map>
#include <vector>

#include "backend/scalar/nest.h"

namespace minitvm::scalarize {

/// Decides which nodes of a function are compiled as scalars.
class GroupFinder {
 public:
  GroupFinder(const ir::Function& function, const Machine& machine)
      : function_(function), machine_(machine), definitions_(scalar::definitions_in(function)) {}

  /// The loop as a group, if it does well as one.
  std::optional<scalar::Group> of_loop(const ir::Node& node) const;
  /// The groups among a region's straight-line nodes. None needs a later one's results.
  std::vector<scalar::Group> of_straight_code(const ir::Region& region) const;

 private:
  using Nodes = std::vector<const ir::Node*>;

  bool pays(const scalar::Group& group) const;
  std::optional<scalar::Group> of_run(const Nodes& nodes, const std::optional<Dim>& lanes,
                                      const std::multimap<ir::Value, const ir::Node*>& users) const;

  const ir::Function& function_;
  const Machine& machine_;
  scalar::Definitions definitions_;
};

}  // namespace minitvm::scalarize
