/* Checks the caller's tensors and allocates outputs. Generated code checks their shapes against
   each other. */

#include "runtime/runtime.h"

#define MAX_EXTENT ((int64_t)1 << 40)

typedef struct type_traits {
  const char* name;
  int64_t bytes;
} type_traits;

static type_traits traits_of(int32_t type) {
  static const type_traits known[] = {
      [MINITVM_FLOAT32] = {"float32", 4},  [MINITVM_UINT8] = {"uint8", 1},
      [MINITVM_INT8] = {"int8", 1},        [MINITVM_UINT16] = {"uint16", 2},
      [MINITVM_INT16] = {"int16", 2},      [MINITVM_INT32] = {"int32", 4},
      [MINITVM_INT64] = {"int64", 8},      [MINITVM_BOOL] = {"bool", 1},
      [MINITVM_FLOAT16] = {"float16", 2},  [MINITVM_FLOAT64] = {"float64", 8},
      [MINITVM_UINT32] = {"uint32", 4},    [MINITVM_UINT64] = {"uint64", 8},
      [MINITVM_BFLOAT16] = {"bfloat16", 2}};
  const bool is_known = type >= 0 && type <= MINITVM_BFLOAT16 && known[type].name;
  return is_known ? known[type] : (type_traits){"of an unknown type", 0};
}

/* The result is negative if an extent is out of range or the size overflows. */
static int64_t bytes_of(int32_t type, int32_t rank, const int64_t* shape) {
  int64_t bytes = traits_of(type).bytes;
  for (int i = 0; i < rank; ++i) {
    if (shape[i] < 0 || shape[i] > MAX_EXTENT) return -1;
    if (__builtin_mul_overflow(bytes, shape[i], &bytes)) return -1;
  }
  return bytes;
}

int64_t mt_bytes_of(const minitvm_tensor* tensor) {
  return bytes_of(tensor->type, tensor->rank, tensor->shape);
}

typedef struct shape_text {
  char text[256];
} shape_text;

static shape_text describe(int32_t rank, const int64_t* shape, const char* const* sizes) {
  shape_text made = {""};
  size_t length = 0;
  for (int i = 0; i < rank && i < MINITVM_MAX_RANK && length < sizeof made.text; ++i) {
    char* end = made.text + length;
    const size_t room = sizeof made.text - length;
    const char* comma = i ? ", " : "";
    length += sizes && sizes[i] ? snprintf(end, room, "%s%s", comma, sizes[i])
                                : snprintf(end, room, "%s%lld", comma, (long long)shape[i]);
  }
  return made;
}

void mt_check_inputs(minitvm_context* context) {
  const minitvm_info* info = &context->program->info;
  if (info->input_count && !context->inputs) mt_fail(context, "the inputs are null");
  if (info->output_count && !context->outputs) mt_fail(context, "the outputs are null");
  for (int i = 0; i < info->input_count; ++i) {
    const minitvm_port* port = &info->inputs[i];
    const minitvm_tensor* input = &context->inputs[i];
    if (input->type != port->type) {
      mt_fail(context, "input '%s' is %s, and the model takes %s", port->name,
              traits_of(input->type).name, traits_of(port->type).name);
    }
    const int64_t bytes = input->rank == port->rank ? mt_bytes_of(input) : -1;
    if (bytes < 0) {
      const shape_text given = describe(input->rank, input->shape, NULL);
      const shape_text wanted = describe(port->rank, port->shape, port->sizes);
      mt_fail(context, "input '%s' has the shape [%s], and the model takes [%s]", port->name,
              given.text, wanted.text);
    }
    if (bytes > 0 && !input->data) mt_fail(context, "input '%s' has no data", port->name);
  }
}

static bool has_type_and_shape(const minitvm_tensor* tensor, const minitvm_port* port,
                               const int64_t* shape) {
  bool fits = tensor->type == port->type && tensor->rank == port->rank;
  for (int i = 0; fits && i < port->rank; ++i) fits = shape[i] < 0 || tensor->shape[i] == shape[i];
  return fits;
}

void mt_initialize_state(minitvm_context* context, minitvm_tensor* inputs) {
  if (minitvm_state.count && !inputs) mt_fail(context, "the inputs are null");
  for (int64_t i = 0; i < minitvm_state.count; ++i) {
    const mt_state_input* state = &minitvm_state.inputs[i];
    const minitvm_port* port = &context->program->info.inputs[state->input];
    minitvm_tensor* input = &inputs[state->input];
    if (!input->data) {
      const int64_t fixed = bytes_of(port->type, port->rank, port->shape);
      if (fixed < 0)
        mt_fail(context, "input '%s' has no fixed shape, so it needs a tensor", port->name);
      *input = (minitvm_tensor){mt_for_caller_or_fail(context, fixed), port->type, port->rank, {0}};
      memcpy(input->shape, port->shape, port->rank * sizeof *port->shape);
    } else if (!has_type_and_shape(input, port, port->shape) || mt_bytes_of(input) < 0) {
      const shape_text wanted = describe(port->rank, port->shape, port->sizes);
      mt_fail(context, "input '%s' is %s [%s], and the tensor given for it is not", port->name,
              traits_of(port->type).name, wanted.text);
    }
    const int64_t bytes = mt_bytes_of(input);
    if (state->initial < 0) {
      memset(input->data, 0, bytes);
    } else {
      memcpy(input->data, context->weights + state->initial, bytes);
    }
  }
}

/* A device changes its own copy of the state, which matters only if that is held. */
void mt_change_state(minitvm_context* context) {
  context->has_changed_state = !context->device || context->holds_state;
}

void mt_write_back(minitvm_context* context, char* to, const char* from, int64_t bytes) {
  if (to == from || bytes == 0) return;
  mt_change_state(context);
  if (mt_has_device(context)) {
    mt_device_copy(context, to, from, bytes);
  } else {
    memcpy(to, from, bytes);
  }
}

static bool overlap(const minitvm_tensor* a, const minitvm_tensor* b) {
  const int64_t a_bytes = mt_bytes_of(a);
  const int64_t b_bytes = mt_bytes_of(b);
  return a_bytes > 0 && b_bytes > 0 && (uintptr_t)a->data < (uintptr_t)b->data + b_bytes &&
         (uintptr_t)b->data < (uintptr_t)a->data + a_bytes;
}

static void check_callers_buffer(minitvm_context* context, int64_t index, const int64_t* shape) {
  const minitvm_info* info = &context->program->info;
  const minitvm_port* port = &info->outputs[index];
  const minitvm_tensor* output = &context->outputs[index];
  if (!has_type_and_shape(output, port, shape)) {
    const shape_text wanted = describe(port->rank, shape, NULL);
    mt_fail(context, "output '%s' is %s [%s], and the tensor given for it is not", port->name,
            traits_of(port->type).name, wanted.text);
  }
  for (int i = 0; i < info->input_count; ++i) {
    if (overlap(output, &context->inputs[i])) {
      mt_fail(context, "output '%s' overlaps input '%s'", port->name, info->inputs[i].name);
    }
  }
  for (int i = 0; i < info->output_count; ++i) {
    const minitvm_tensor* other = &context->outputs[i];
    /* An output of the wrong rank is refused when its own turn comes. */
    if (i != index && other->data && other->rank == info->outputs[i].rank &&
        overlap(output, other)) {
      mt_fail(context, "output '%s' overlaps output '%s'", port->name, info->outputs[i].name);
    }
  }
}

/* A small output does not take a large buffer, which it would keep from being freed.
   Aligning to large pages can make an output's own buffer three times its size. */
static void* memory_for_output(minitvm_context* context, int64_t index, int64_t bytes) {
  mt_buffer* offered = context->offered ? &context->offered[index] : NULL;
  if (!offered || !offered->data || bytes > offered->bytes || bytes < offered->bytes / 4) {
    return mt_for_caller_or_fail(context, bytes);
  }
  char* data = offered->data;
  offered->data = NULL;
  return data;
}

void* mt_result(minitvm_context* context, int64_t index, const int64_t* shape) {
  const minitvm_port* port = &context->program->info.outputs[index];
  minitvm_tensor* output = &context->outputs[index];
  const int64_t bytes = bytes_of(port->type, port->rank, shape);
  if (bytes < 0) mt_fail(context, "output '%s' is too large", port->name);
  if (output->data) {
    check_callers_buffer(context, index, shape);
  } else {
    *output =
        (minitvm_tensor){memory_for_output(context, index, bytes), port->type, port->rank, {0}};
    memcpy(output->shape, shape, port->rank * sizeof *shape);
    context->output_is_ours[index] = true;
  }
  return output->data;
}
