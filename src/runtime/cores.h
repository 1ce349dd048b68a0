/* This is built into every library, and into the compiler too. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* The cores that the process may run on, or fewer if a control group limits its time. `root` goes
   before the paths of /proc and /sys. */
int mt_available_cores(const char* root);

#ifdef __cplusplus
}
#endif
