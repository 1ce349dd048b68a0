/* The types that all compiled libraries share. */
#ifndef MINITVM_INTERFACE_1
#define MINITVM_INTERFACE_1

#include <stddef.h>
#include <stdint.h>

enum { MINITVM_MAX_RANK = 16 };

/* Element types, numbered as in ONNX. */
enum {
  MINITVM_FLOAT32 = 1,
  MINITVM_UINT8 = 2,
  MINITVM_INT8 = 3,
  MINITVM_UINT16 = 4,
  MINITVM_INT16 = 5,
  MINITVM_INT32 = 6,
  MINITVM_INT64 = 7,
  MINITVM_BOOL = 9,
  MINITVM_FLOAT16 = 10,
  MINITVM_FLOAT64 = 11,
  MINITVM_UINT32 = 12,
  MINITVM_UINT64 = 13,
  MINITVM_BFLOAT16 = 16
};

/* A dense, row-major array. */
typedef struct minitvm_tensor {
  void* data;
  int32_t type;
  int32_t rank;
  int64_t shape[MINITVM_MAX_RANK];
} minitvm_tensor;

/* An input or output. Where shape[i] is -1 the extent is known only at run time, and sizes[i]
   names it. */
typedef struct minitvm_port {
  const char* name;
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  const char* const* sizes;
} minitvm_port;

typedef struct minitvm_info {
  int32_t format_version;
  int32_t input_count;
  int32_t output_count;
  const minitvm_port* inputs;
  const minitvm_port* outputs;
  /* The workspace that a run needs, or -1 if that depends on the inputs' shapes. */
  int64_t workspace_bytes;
  /* The processor that the code was tuned for. */
  const char* cpu;
} minitvm_info;

typedef struct minitvm_context minitvm_context;

#endif
