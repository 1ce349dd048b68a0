#include "runtime/cores.h"

#include "runtime/libc.h"

enum { TEXT_BYTES = 4096, READ_ONLY_CLOSE_ON_EXEC = 02000000 };

/* A file that cannot be read is empty. */
static void read_text(const char* folder, const char* name, char text[TEXT_BYTES]) {
  snprintf(text, TEXT_BYTES, "%s/%s", folder, name);
  const int file = open(text, READ_ONLY_CLOSE_ON_EXEC);
  const long length = file < 0 ? 0 : read(file, text, TEXT_BYTES - 1);
  text[length < 0 ? 0 : length] = 0;
  if (file >= 0) close(file);
}

/* By the files of version 2, "QUOTA PERIOD", or of version 1. No limit is "max" or -1. */
static int within_quota(int cores, const char* group) {
  char text[TEXT_BYTES];
  char* rest = text;
  read_text(group, "cpu.max", text);
  if (!text[0]) read_text(group, "cpu.cfs_quota_us", text);
  const long quota = strtol(text, &rest, 10);
  long period = strtol(rest, &rest, 10);
  if (quota <= 0) return cores;
  if (period <= 0) {
    read_text(group, "cpu.cfs_period_us", text);
    period = strtol(text, &rest, 10);
  }
  const long allowed = period > 0 ? (quota - 1) / period + 1 : cores;
  return allowed < cores ? (int)allowed : cores;
}

/* The limit of a group holds for all below it. `marker` goes before the process's own group in
   /proc/self/cgroup. In a container, only the mount's top may exist. */
static int within_groups(int cores, const char* root, const char* mount, const char* marker) {
  char list[TEXT_BYTES];
  char group[TEXT_BYTES];
  read_text(root, "proc/self/cgroup", list);
  char* own = strstr(list, marker);
  if (!own) return cores;
  own = strchr(own, '/');
  char* end = strchr(own, '\n');
  if (end) *end = 0;
  do {
    snprintf(group, sizeof group, "%s%s%s", root, mount, own);
    cores = within_quota(cores, group);
    end = strrchr(own, '/');
    if (end) *end = 0;
  } while (end);
  return cores;
}

int mt_available_cores(const char* root) {
  uint64_t mask[16] = {0};
  int cores = 0;
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
  for (size_t i = 0; i < sizeof mask / sizeof *mask; ++i) cores += __builtin_popcountll(mask[i]);
  cores = within_groups(cores, root, "/sys/fs/cgroup", "0::/");
  cores = within_groups(cores, root, "/sys/fs/cgroup/cpu", ":cpu,cpuacct:/");
  return within_groups(cores, root, "/sys/fs/cgroup/cpu", ":cpu:/");
}
