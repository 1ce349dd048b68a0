/* Preloaded, this stops a program for good once it has replaced its checkpoint nine times, and
   makes the file "held" to say so. A test can then kill it in mid-run however slow the test is. */

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int rename(const char* from, const char* to) {
  static int replaced = 0;
  const int status = renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (strstr(to, ".checkpoint") == NULL || ++replaced < 9) return status;
  close(creat("held", S_IRUSR));
  for (;;) pause();
}
