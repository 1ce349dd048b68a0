#include "runtime/cores.h"

#include "runtime/linux/libc.h"

enum { TEXT_BYTES = 4096 };

/* A file that cannot be read is empty. */
static void read_text(const char* folder, const char* name, char text[TEXT_BYTES]) {
  snprintf(text, TEXT_BYTES, "%s/%s", folder, name);
  const int file = open(text, LIBC_O_CLOEXEC);
  const long length = file < 0 ? 0 : read(file, text, TEXT_BYTES - 1);
  text[length < 0 ? 0 : length] = 0;
  if (file >= 0) close(file);
}

/* Lowers the count of cores to a control group's quota. Version 2 has one file, "QUOTA PERIOD", and
   version 1 has two. A quota of "max" or -1 means no limit. */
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

/* The limit of a group holds for all below it. In a container, only the mount's top may exist. */
static int within_groups(int cores, const char* root, const char* mount, const char* own) {
  char group[TEXT_BYTES];
  const int top = snprintf(group, sizeof group, "%s/sys/fs/cgroup/%s", root, mount);
  if (top >= TEXT_BYTES) return cores;
  snprintf(group + top, sizeof group - top, "%s", own);
  for (char* end = strchr(group, '\0'); end; end = strrchr(group + top, '/')) {
    *end = 0;
    cores = within_quota(cores, group);
  }
  return cores;
}

/* A line of /proc/self/cgroup is "NUMBER:CONTROLLERS:GROUP". Version 2 lists no controllers. In
   version 1, systems differ in which they mount together, and in which order the mount's name has
   them. */
static int within_hierarchy(int cores, const char* root, char* line) {
  char* controllers = strchr(line, ':');
  char* own = controllers ? strchr(++controllers, ':') : NULL;
  if (!own) return cores;
  *own++ = 0;
  if (!*controllers) return within_groups(cores, root, "", own);
  char list[TEXT_BYTES];
  snprintf(list, sizeof list, ",%s,", controllers);
  if (!strstr(list, ",cpu,")) return cores;
  const char* mounts[] = {controllers, "cpu", "cpu,cpuacct", "cpuacct,cpu"};
  for (size_t i = 0; i < sizeof mounts / sizeof *mounts; ++i) {
    cores = within_groups(cores, root, mounts[i], own);
  }
  return cores;
}

int mt_available_cores(const char* root) {
  uint64_t mask[16] = {0};
  int cores = 0;
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
  for (size_t i = 0; i < sizeof mask / sizeof *mask; ++i) cores += __builtin_popcountll(mask[i]);
  char lines[TEXT_BYTES];
  read_text(root, "proc/self/cgroup", lines);
  for (char *line = lines, *end = NULL; (end = strchr(line, '\n')); line = end + 1) {
    *end = 0;
    cores = within_hierarchy(cores, root, line);
  }
  return cores;
}
