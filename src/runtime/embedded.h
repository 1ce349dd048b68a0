/* Files that libminitvm carries, to build libraries and their headers from. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mt_file {
  const char* data;
  size_t size;
} mt_file;

extern const mt_file mt_interface_header, mt_sampler_header;
extern const mt_file mt_runtime_x86_64, mt_language_model_x86_64, mt_libc_x86_64, mt_libm_x86_64;
extern const mt_file mt_runtime_aarch64, mt_language_model_aarch64, mt_libc_aarch64,
    mt_libm_aarch64;

#ifdef __cplusplus
}
#endif
