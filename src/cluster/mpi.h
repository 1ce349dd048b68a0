#pragma once

#include <cstddef>

namespace minitvm::cluster {

/// The little of Open MPI that is used. It is loaded at run time, so that one build serves machines
/// with and without it. Its handles are addresses of objects that the library exports.
struct Mpi {
  using Handle = void*;
  static constexpr int kAnySource = -1;

  /// Loads and initialises it, once. Throws Error if the library is not there.
  static const Mpi& get();
  /// Ends without the closing handshake, which makes the launcher stop the other ranks.
  static void abandon();

  /// A copy of the world, so that the program's own messages never meet ours.
  Handle world = nullptr;
  Handle bytes = nullptr;
  Handle floats = nullptr;
  Handle doubles = nullptr;
  Handle sum = nullptr;
  void* in_place = nullptr;
  int rank = 0;
  int size = 1;

  int (*send)(const void* data, int count, Handle type, int to, int tag, Handle) = nullptr;
  int (*recv)(void* data, int count, Handle type, int from, int tag, Handle,
              void* status) = nullptr;
  int (*iprobe)(int from, int tag, Handle, int* is_there, void* status) = nullptr;
  int (*bcast)(void* data, int count, Handle type, int root, Handle) = nullptr;
  int (*allreduce)(const void* from, void* to, int count, Handle type, Handle op, Handle) = nullptr;
};

/// How many processes the launcher says it has started, or 1 if there is none.
int launched_ranks();

}  // namespace minitvm::cluster
