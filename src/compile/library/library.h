#pragma once

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "runtime/library.h"
#include "support/io/file.h"

namespace minitvm {

/// A compiled library's file, kept open, and loaded into this process if it is for this
/// architecture. Renaming, replacing or deleting the file does not affect it.
class Library {
 public:
  enum class Seal : uint8_t { Optional, Required };

  /// Throws Error, naming the path and the cause, unless the file is a sound library.
  static std::shared_ptr<const Library> open(const std::filesystem::path& path,
                                             Seal seal = Seal::Optional);
  /// Opens the library whose file consists of these pieces, one after another. It touches no disk.
  static std::shared_ptr<const Library> in_memory(const std::vector<std::string_view>& pieces);

  explicit Library(int descriptor) : descriptor_(descriptor) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  io::MappedFile contents() const;

  bool is_loaded() const { return api_ != nullptr; }
  /// Throws Error unless it is loaded.
  const mt_library& api() const;
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// The inputs that a run updates in place.
  std::span<const mt_state_input> state() const { return state_; }
  std::span<const mt_resized_input> resized_state() const { return resized_; }
  /// This is null unless the library is a language model.
  const mt_language_model* language_model() const { return language_model_; }
  /// This is null for a library of the first release.
  const mt_memory* memory() const { return memory_; }

 private:
  void load();

  int descriptor_;
  void* handle_ = nullptr;
  const mt_library* api_ = nullptr;
  std::span<const mt_state_input> state_;
  std::span<const mt_resized_input> resized_;
  const mt_language_model* language_model_ = nullptr;
  const mt_memory* memory_ = nullptr;
};

/// Describes a tensor in the C interface's terms, without copying its elements.
minitvm_tensor view_of(const Tensor& tensor);

/// A library's threads and memory, for one run at a time.
class Context {
 public:
  Context(std::shared_ptr<const Library> library, int threads);

  /// Takes one tensor for each input. If `profile` is given, each kernel launch adds its costs to
  /// its own entry there. State inputs are copied first, so the caller's tensors do not change.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, mt_site_profile* profile = nullptr);
  /// This is like `run`, but changes the caller's state inputs.
  std::vector<Tensor> run_on(const std::vector<Tensor>& inputs, mt_site_profile* profile = nullptr);
  /// Runs with no copy: it updates the caller's state inputs, and writes each output into the
  /// caller's memory.
  void run_in_place(const minitvm_tensor* inputs, minitvm_tensor* outputs,
                    mt_site_profile* profile = nullptr);
  /// While the state is held, runs in place may leave it on a GPU, so the caller's copy may be out
  /// of date. Releasing it copies it back.
  void hold_state(bool is_held);

  /// These are for calling the library's other functions.
  minitvm_context* get() const { return context_.get(); }
  void throw_any_error() const;

 private:
  struct SpareBuffer;

  std::shared_ptr<const Library> library_;
  /// There is one for each output, which is null until that output has been large.
  std::vector<std::shared_ptr<SpareBuffer>> spares_;
  std::unique_ptr<minitvm_context, void (*)(minitvm_context*)> context_;
  bool holds_state_ = false;
};

}  // namespace minitvm
