/* How a library describes itself to its own runtime and to MiniTVM's loader. These layouts are
   part of the stored format. */
#pragma once

#include "runtime/interface.h"
#include "runtime/sampler.h"

enum {
  /* This covers the layouts in this file. Version 2 added fields to the ends of two structs. */
  MT_FORMAT_VERSION = 2,
  /* This covers those in a library's C header. */
  MT_INTERFACE_VERSION = 1,
  MT_MOST_VARIANTS = 8
};

/* A kernel's place in the model. The list of sources ends with a null. */
typedef struct mt_site {
  const char* name;
  const char* const* sources;
} mt_site;

typedef struct mt_site_profile {
  int64_t calls;
  int64_t nanoseconds;
  int64_t flops;
} mt_site_profile;

/* An x86 extension: its CPUID bit, and the register state that the system must save for it. An
   AArch64 one has only its bit, and as its leaf the word of getauxval that holds it. */
typedef struct mt_feature {
  const char* name;
  uint32_t leaf;
  uint32_t reg; /* eax, ebx, ecx, edx, and then those of the next subleaf */
  uint32_t bit;
  uint32_t state;
} mt_feature;

/* The description and entry point of one variant of a library, which the code generator defines. A
   portable library has a variant for each kind of processor, and any other has one. */
typedef struct mt_program {
  minitvm_info info;
  void (*entry)(minitvm_context* context, const minitvm_tensor* inputs);
  int64_t site_count;
  const mt_site* sites;
  int64_t feature_count;
  const mt_feature* features;

  /* Since version 2. If there is a function here, it makes the packed weights from the stored. */
  void (*pack)(minitvm_context* context, const minitvm_tensor* inputs);
  int64_t packed_bytes;
  int64_t is_random;
} mt_program;

/* Says where the stored weights are, which is settled when the library is linked. */
typedef struct mt_weights {
  /* This is null unless they are in the library. */
  const char* data;
  /* This is null unless they are in a file of this name. */
  const char* file;
  int64_t bytes;
  uint64_t checksum;
  /* Whether `data` is sure to be mapped from a file, and so can be read again if it is evicted. */
  int64_t is_mapped;
} mt_weights;

typedef struct mt_driver mt_driver;

/* The code for a GPU, which the code generator defines too. For a CPU it is all zeros. */
typedef struct mt_device_code {
  const mt_driver* driver;
  /* OpenCL C or PTX. */
  const char* text;
  int64_t kernel_count;
  const char* const* kernel_names;
  /* Where each tensor of the weights starts, and after those, where the last one ends. */
  int64_t weight_count;
  const int64_t* weight_offsets;
} mt_device_code;

/* An input that a run changes where it lies. Its first value is at an offset among the weights, or
   is zeros if that is -1. */
typedef struct mt_state_input {
  int64_t input;
  int64_t initial;
} mt_state_input;

/* Exported as `minitvm_state`. A library without that symbol changes no input. */
typedef struct mt_state {
  int64_t count;
  const mt_state_input* inputs;
} mt_state;

/* A failure's message ends with this if the run had begun to change the state. */
#define MT_STATE_IS_DAMAGED "the state is partly updated, so it must be reset"

/* An input of the state whose size changes from run to run. */
typedef struct mt_resized_input {
  int64_t input;
  /* The axis along which it grows from nothing, or -1 if there is none. */
  int64_t axis;
  /* The output that must be passed back as this input, or -1 if the input grows in place. */
  int64_t output;
  /* If it grows in place, the input has room to spare, and this other input holds how much of it is
     filled. Otherwise this is -1. */
  int64_t length;
  /* A run adds so many positions, or if `growth_input` is not -1, that input's extent along
     `growth_axis`. */
  int64_t growth;
  int64_t growth_input;
  int64_t growth_axis;
} mt_resized_input;

/* Exported as `minitvm_resized_state`, by a library that has such state. */
typedef struct mt_resized_state {
  int64_t count;
  const mt_resized_input* inputs;
} mt_resized_state;

/* A language model's program takes int64 tokens, the number of tokens before them, the number of
   rows of logits to give for the last of them, and its caches. Its one output is those logits. */
enum { MT_DECODER_TOKENS, MT_DECODER_PAST, MT_DECODER_ROWS, MT_DECODER_CACHES };

typedef struct mt_decoder {
  int64_t vocabulary;
  int64_t max_length;
  /* The most tokens that a run takes, and the most rows that it gives. */
  int64_t chunk;
  int64_t most_rows;
} mt_decoder;

/* Is told how much of a long prompt has been read, and returns 0 to go on. */
typedef int (*mt_progress)(void* argument, double done);

/* Exported as `minitvm_language_model`, by a language model. Its header describes the functions. */
typedef struct mt_language_model {
  const mt_decoder* decoder;
  int (*feed)(minitvm_context* context, const int64_t* tokens, int64_t count, float* logits,
              int64_t positions, mt_progress progress, void* argument);
  int64_t (*generate)(minitvm_context* context, minitvm_sampler* sampler, const int64_t* stops,
                      int64_t stop_count, int64_t* tokens, int64_t most);
  int64_t (*length)(const minitvm_context* context);
  int (*rewind)(minitvm_context* context, int64_t length);
} mt_language_model;

typedef struct mt_buffer {
  char* data;
  int64_t bytes;
} mt_buffer;

/* Exported as `minitvm_memory`, by all but the oldest libraries. */
typedef struct mt_memory {
  /* Gives later runs a buffer from malloc for each output, or none if this is null. A run that
     takes one in place of new memory sets its entry to null. */
  void (*offer)(minitvm_context* context, mt_buffer* buffers);
  /* The bytes that runs have allocated besides the workspace and their outputs. */
  int64_t (*heap_bytes)(const minitvm_context* context);
} mt_memory;

/* Calls `job` on up to so many threads, the caller among them, and returns when all have. This is
   the signature of GOMP_parallel, which every OpenMP runtime exports. */
typedef void (*mt_team)(void (*job)(void*), void* argument, unsigned threads, unsigned flags);

/* Exported as `minitvm_threads`, by all but the oldest libraries. */
typedef struct mt_threads {
  /* Makes later runs use the host's threads, or the context's own again if this is null. */
  void (*lend)(minitvm_context* context, mt_team team);
} mt_threads;

/* Exported as `minitvm_library`, whatever the library is called. */
typedef struct mt_library {
  int64_t format_version;
  /* The variants, from the fastest to the one that needs the least. They have the same ports. */
  const mt_program* program;
  minitvm_context* (*create)(int threads, void* workspace, size_t workspace_bytes);
  void (*destroy)(minitvm_context* context);
  int (*run)(minitvm_context* context, const minitvm_tensor* inputs, minitvm_tensor* outputs);
  const char* (*error)(const minitvm_context* context);
  /* Later runs add to one entry for each site, until this is called with null. */
  void (*profile)(minitvm_context* context, mt_site_profile* sites);
  int (*hold)(minitvm_context* context, int holds_state);

  /* Since version 2. */
  const int64_t* variant_count;
  const mt_weights* weights;
  const mt_program* (*program_of)(const minitvm_context* context);
  int (*pin)(minitvm_context* context, const char* variant);
  void (*seed)(minitvm_context* context, uint64_t seed);
  int (*use_weights)(minitvm_context* context, const void* file, size_t bytes);
  /* Gives a context the weights themselves, with no check. */
  void (*trust_weights)(minitvm_context* context, const char* weights);
} mt_library;
