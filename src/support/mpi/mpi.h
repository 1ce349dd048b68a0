#pragma once

#include <cstddef>

namespace minitvm::mpi {

/// Throws Error with MPI's own words for a status, and makes this rank's exit end the job.
[[noreturn]] void fail_in_mpi(const char* function, int status);

/// A function of MPI that throws Error where it would return an error code.
template <class... Args>
struct MpiFunction {
  const char* name = nullptr;
  int (*address)(Args...) = nullptr;

  void operator()(Args... args) const {
    if (const int status = address(args...); status != 0) fail_in_mpi(name, status);
  }
};

/// The few parts of Open MPI that are used. The library is loaded at run time, so that one build
/// serves machines with and without it. Its handles are addresses of objects that it exports.
struct Mpi {
  using Handle = void*;
  static constexpr int kAnySource = -1;

  /// Loads and initialises it, once. Throws Error if the library is not there.
  static const Mpi& get();
  /// Makes the process skip MPI_Finalize when it exits, which makes the launcher stop the other
  /// ranks.
  static void abandon();

  /// A duplicate of MPI_COMM_WORLD, so that the program's own messages never meet ours.
  Handle world = nullptr;
  Handle bytes = nullptr;
  Handle floats = nullptr;
  Handle doubles = nullptr;
  Handle sum = nullptr;
  void* in_place = nullptr;
  int rank = 0;
  int size = 1;

  // The arguments are MPI's own.
  MpiFunction<const void*, int, Handle, int, int, Handle> send;
  MpiFunction<void*, int, Handle, int, int, Handle, void*> recv;
  MpiFunction<int, int, Handle, int*, void*> iprobe;
  MpiFunction<void*, int, Handle, int, Handle> bcast;
  MpiFunction<const void*, void*, int, Handle, Handle, Handle> allreduce;
};

/// How many processes the launcher says it has started, or 1 if there is none.
int launched_ranks();

}  // namespace minitvm::mpi
