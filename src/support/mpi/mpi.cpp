#include "support/mpi/mpi.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "support/base/error.h"

namespace minitvm::mpi {
namespace {

std::atomic<bool> is_abandoned = false;
int (*finalize)() = nullptr;
int (*finalized)(int*) = nullptr;
int (*error_string)(int, char*, int*) = nullptr;

/// Finalizes MPI at exit, unless this rank has failed. MPI_Finalize waits for every rank, and after
/// a failure some of them are waiting for this one.
void finish(int status, void* /*unused*/) {
  int is_done = 0;
  if (status != 0 || is_abandoned || finalized(&is_done) != 0 || is_done != 0) return;
  if (finalize() != 0) std::fputs("minitvm: warning: MPI_Finalize failed\n", stderr);
}

void* open_library() {
  const char* given = std::getenv("MINITVM_MPI_LIBRARY");
  // The library is loaded globally because its plug-ins look for its symbols.
  void* library = dlopen(given != nullptr ? given : "libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    fail(
        "started as one of {} ranks, but there is no MPI support here ({}): install Open MPI, or "
        "set MINITVM_MPI_LIBRARY to its libmpi",
        launched_ranks(), dlerror());
  }
  return library;
}

Mpi load() {
  const auto find = [library = open_library()]<class T>(T*& address, const char* name) {
    address = reinterpret_cast<T*>(dlsym(library, name));
    if (address == nullptr) fail("only Open MPI is supported, and this library lacks {}", name);
  };
  const auto find_function = [&](auto& function, const char* name) {
    function.name = name;
    find(function.address, name);
  };
  Mpi mpi{.in_place = reinterpret_cast<void*>(1)};
  Mpi::Handle world = nullptr;
  Mpi::Handle errors_return = nullptr;
  find(errors_return, "ompi_mpi_errors_return");
  find(world, "ompi_mpi_comm_world");
  find(mpi.bytes, "ompi_mpi_byte");
  find(mpi.floats, "ompi_mpi_float");
  find(mpi.doubles, "ompi_mpi_double");
  find(mpi.sum, "ompi_mpi_op_sum");
  find_function(mpi.send, "MPI_Send");
  find_function(mpi.recv, "MPI_Recv");
  find_function(mpi.iprobe, "MPI_Iprobe");
  find_function(mpi.bcast, "MPI_Bcast");
  find_function(mpi.allreduce, "MPI_Allreduce");

  MpiFunction<int*> initialized;
  MpiFunction<int*, char***, int, int*> init_thread;
  MpiFunction<Mpi::Handle, Mpi::Handle*> duplicate;
  MpiFunction<Mpi::Handle, Mpi::Handle> set_error_handler;
  MpiFunction<Mpi::Handle, int*> rank;
  MpiFunction<Mpi::Handle, int*> size;
  find_function(initialized, "MPI_Initialized");
  find_function(init_thread, "MPI_Init_thread");
  find_function(duplicate, "MPI_Comm_dup");
  find_function(set_error_handler, "MPI_Comm_set_errhandler");
  find_function(rank, "MPI_Comm_rank");
  find_function(size, "MPI_Comm_size");
  find(finalize, "MPI_Finalize");
  find(finalized, "MPI_Finalized");
  find(error_string, "MPI_Error_string");

  int answer = 0;
  initialized(&answer);
  if (answer == 0) {
    constexpr int kOneCallerAtATime = 2;  // MPI_THREAD_SERIALIZED
    init_thread(nullptr, nullptr, kOneCallerAtATime, &answer);
    on_exit(finish, nullptr);
  }
  duplicate(world, &mpi.world);
  // The duplicated communicator would otherwise inherit whichever error handler the program has set
  // for MPI_COMM_WORLD.
  set_error_handler(mpi.world, errors_return);
  rank(mpi.world, &mpi.rank);
  size(mpi.world, &mpi.size);
  if (mpi.size != launched_ranks()) {
    fail("started as one of {} ranks, but MPI finds {}: use Open MPI's mpirun, or srun --mpi=pmix",
         launched_ranks(), mpi.size);
  }
  return mpi;
}

}  // namespace

void fail_in_mpi(const char* function, int status) {
  Mpi::abandon();
  std::array<char, 256> text{};  // MPI_MAX_ERROR_STRING
  int length = 0;
  const bool has_text = error_string(status, text.data(), &length) == 0;
  fail("{} failed: {} (code {})", function, has_text ? text.data() : "an unknown error", status);
}

const Mpi& Mpi::get() {
  static const Mpi mpi = load();
  return mpi;
}

void Mpi::abandon() { is_abandoned = true; }

int launched_ranks() {
  // Slurm sets SLURM_STEP_NUM_TASKS only under srun, and not for the batch script that calls srun.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name)) return std::max(std::atoi(count), 1);
  }
  return 1;
}

}  // namespace minitvm::mpi
