/* Linked before Open MPI, this turns each sum into a call that MPI itself refuses. */

/* NOLINTBEGIN(readability-identifier-naming) */
int PMPI_Allreduce(const void* from, void* to, int count, void* type, void* op, void* world);

int MPI_Allreduce(const void* from, void* to, int count, void* type, void* op, void* world) {
  return PMPI_Allreduce(from, to, -count, type, op, world);
}
/* NOLINTEND(readability-identifier-naming) */
