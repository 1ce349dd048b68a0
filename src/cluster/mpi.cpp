#include "cluster/mpi.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

#include "base/error.h"

namespace minitvm::cluster {
namespace {

std::atomic<bool> is_abandoned = false;
int (*finalize)() = nullptr;
int (*finalized)(int*) = nullptr;

/// The handshake waits for every rank, and after a failure some are waiting for this one.
void finish(int status, void* /*unused*/) {
  int is_done = 0;
  finalized(&is_done);
  if (status == 0 && is_done == 0 && !is_abandoned) finalize();
}

void* open_library() {
  const char* given = std::getenv("MINITVM_MPI_LIBRARY");
  // Its own plug-ins look for its symbols.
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
  Mpi mpi{.in_place = reinterpret_cast<void*>(1)};
  Mpi::Handle world = nullptr;
  find(world, "ompi_mpi_comm_world");
  find(mpi.bytes, "ompi_mpi_byte");
  find(mpi.floats, "ompi_mpi_float");
  find(mpi.doubles, "ompi_mpi_double");
  find(mpi.sum, "ompi_mpi_op_sum");
  find(mpi.send, "MPI_Send");
  find(mpi.recv, "MPI_Recv");
  find(mpi.iprobe, "MPI_Iprobe");
  find(mpi.bcast, "MPI_Bcast");
  find(mpi.allreduce, "MPI_Allreduce");

  int (*initialized)(int*) = nullptr;
  int (*init_thread)(int*, char***, int, int*) = nullptr;
  int (*duplicate)(Mpi::Handle, Mpi::Handle*) = nullptr;
  int (*rank)(Mpi::Handle, int*) = nullptr;
  int (*size)(Mpi::Handle, int*) = nullptr;
  find(initialized, "MPI_Initialized");
  find(init_thread, "MPI_Init_thread");
  find(duplicate, "MPI_Comm_dup");
  find(rank, "MPI_Comm_rank");
  find(size, "MPI_Comm_size");
  find(finalize, "MPI_Finalize");
  find(finalized, "MPI_Finalized");

  // MPI ends the job at any error of its own, so no call's result needs a look.
  int answer = 0;
  initialized(&answer);
  if (answer == 0) {
    constexpr int kOneCallerAtATime = 2;  // MPI_THREAD_SERIALIZED
    init_thread(nullptr, nullptr, kOneCallerAtATime, &answer);
    on_exit(finish, nullptr);
  }
  duplicate(world, &mpi.world);
  rank(mpi.world, &mpi.rank);
  size(mpi.world, &mpi.size);
  if (mpi.size != launched_ranks()) {
    fail("started as one of {} ranks, but MPI finds {}: use Open MPI's mpirun, or srun --mpi=pmix",
         launched_ranks(), mpi.size);
  }
  return mpi;
}

}  // namespace

const Mpi& Mpi::get() {
  static const Mpi mpi = load();
  return mpi;
}

void Mpi::abandon() { is_abandoned = true; }

int launched_ranks() {
  // Slurm sets the last only under srun, and not for the batch script that calls it.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name)) return std::max(std::atoi(count), 1);
  }
  return 1;
}

}  // namespace minitvm::cluster
