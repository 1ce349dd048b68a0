// Runs a program and prints its peak resident memory in bytes.
// A child's high-water mark starts at its parent's size, so the parent has to be this small.

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc < 2) {
    fputs("usage: peak_memory PROGRAM [ARGUMENT...]\n", stderr);
    return 2;
  }
  const pid_t child = fork();
  if (child == 0) {
    execv(argv[1], argv + 1);
    perror(argv[1]);
    _exit(127);
  }
  int status = 0;
  struct rusage usage;
  if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status != 0) {
    fprintf(stderr, "peak_memory: %s failed\n", argv[1]);
    return 1;
  }
  printf("%ld\n", usage.ru_maxrss * 1024);
  return 0;
}
