#pragma once

// The host program: everything a library does outside its loop nests. Its integer variables are
// symbols, which unlike elsewhere may be assigned again.

#include <minitvm/graph.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/ir/loops.h"
#include "runtime/library.h"

namespace minitvm::host {

/// A variable that points to some bytes, and to the counted block that holds them, if one does.
enum class Slot : uint32_t {};

struct Address {
  Slot slot{};
  Dim offset;
};

/// The values that an assignment, a call or a pack passes on. Received has the variables that take
/// them.
struct Sent {
  std::vector<Address> addresses;
  Dims dims;
};
struct Received {
  std::vector<Slot> slots;
  Symbols symbols;
};

/// A caller's input, with a symbol for each of its extents.
struct Argument {
  Slot slot;
  int64_t index;
  Symbols extents;
};
/// The memory of a caller's output.
struct Result {
  Slot slot;
  int64_t index;
  Dims shape;
};
/// The stored weights, or those that a portable library packs from them at its first run.
struct Weights {
  Slot slot;
  bool is_packed = false;
};
/// Writes the uint64 from which this run's random numbers are derived.
struct ReadSeed {
  Address to;
};
/// Memory that the context keeps from run to run.
struct Workspace {
  Slot slot;
  Dim bytes;
  /// The buffers in it, for a device that cannot allocate it in one piece.
  Symbols offsets;
  Dims lengths;
};
/// Allocates a reference-counted block, with one reference.
struct Allocate {
  Slot slot;
  Dim bytes;
  bool zeroed = false;
};
struct Retain {
  Slot slot;
};
struct Release {
  Slot slot;
};
/// Makes the slot hold the only reference to its block, by copying the bytes if they are shared.
struct MakeUnique {
  Slot slot;
  Dim bytes;
};
/// Gives the slot, which points to an input of the state, a block with one reference. The first
/// MakeUnique that finds no other reference then works in the caller's memory.
struct Lend {
  Slot slot;
  bool only_appends;
};
/// Notes that the state is about to be overwritten, so that a failure from now on says so.
struct ChangeState {};
/// Copies the next value of some state over its input, unless it was computed there.
struct WriteBack {
  Address to;
  Address from;
  Dim bytes;
};
/// A parallel assignment, which reads all its sources before it writes any variable.
struct Assign {
  Received to;
  Sent from;
};
struct Copy {
  Address to;
  Address from;
  Dim bytes;
};
/// Reads an int64 or a bool from a tensor into a symbol, clamped to the symbol's range.
struct ReadScalar {
  Symbol symbol;
  Address from;
  DataType dtype;
};
struct Launch {
  size_t nest;
  Sent arguments;
  /// These three are for profiles. A kernel's last nest counts the call and the operations.
  size_t site;
  Dim flops;
  bool is_last = true;
};
/// Launches a function of runtime/routines.h, as if it were a nest.
struct LaunchRoutine {
  std::string function;
  Sent arguments;
  Dim tasks;
  /// Roughly how many scalar operations all the tasks take.
  Dim work;
  Dim scratch_bytes;
  size_t site = 0;
};
/// Ends the run unless the condition holds. Each "{}" in the message stands for the next of
/// `shown`.
struct Check {
  Condition condition;
  std::string source;
  std::string message;
  Dims shown;
};
/// Makes a pack, which takes over the fields' references. `layout` names their types and ranks.
struct MakePack {
  Slot slot;
  std::string layout;
  Sent fields;
};
/// Reads a pack's fields without retaining them. It fails unless the pack was made with this
/// layout.
struct ReadPack {
  Slot slot;
  std::string source;
  std::string layout;
  Received fields;
};
/// Adds two packs field by field. The sum comes with a new reference, and the terms keep theirs.
struct AddPacks {
  Slot slot;
  std::string source;
  Slot a;
  Slot b;
};
struct MakeNull {
  Slot slot;
};
/// Writes a bool that says whether the pack is null.
struct TestNull {
  Address to;
  Slot pack;
};
struct Call {
  size_t function;
  Sent arguments;
  Received results;
};
/// Runs the first body if the condition holds, else the second.
struct Branch {
  Condition condition;
};
/// Runs the first body if the pack is null, else the second.
struct BranchOnNull {
  Slot pack;
};
/// Runs the first body, leaves unless the condition holds, runs the second, and repeats.
struct Loop {
  Condition condition;
};

struct Instruction;
using Code = std::vector<Instruction>;

struct Instruction {
  std::variant<Argument, Result, Weights, ReadSeed, Workspace, Allocate, Retain, Release,
               MakeUnique, Lend, ChangeState, WriteBack, Assign, Copy, ReadScalar, Launch,
               LaunchRoutine, Check, MakePack, ReadPack, AddPacks, MakeNull, TestNull, Call, Branch,
               BranchOnNull, Loop>
      kind;
  std::vector<Code> bodies;
};

struct Function {
  std::string name;
  Received params;
  Code body;
  Sent results;
};

/// A kernel's place in the model.
struct Site {
  std::string name;
  std::vector<std::string> sources;
};

/// An input that a run changes where it lies.
struct StateInput {
  size_t input = 0;
  /// Where its first value lies among the weights, unless that is zeros.
  std::optional<int64_t> initial;
};

struct Program {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The first function is the entry.
  std::vector<Function> functions;
  std::vector<kernel::Nest> nests;
  std::vector<Site> sites;
  /// The workspace's size, or -1 if it depends on the inputs' shapes.
  int64_t workspace_bytes = 0;
  std::vector<StateInput> state;
  std::vector<mt_resized_input> resized;
  std::optional<mt_decoder> decoder;
  bool is_random = false;
  /// Where each tensor starts among the weights, in rising order. A device may cut them there.
  Ints weight_offsets;
};

}  // namespace minitvm::host
