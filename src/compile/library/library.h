#pragma once

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/codegen/codegen.h"
#include "runtime/library.h"
#include "support/io/file.h"

namespace minitvm {

/// A compiled library's file, kept open, and loaded into this process if it is for this system.
/// Renaming, replacing or deleting the file does not affect it.
class Library {
 public:
  /// Loads a library that was saved, with any file of weights beside it. Its contexts run the named
  /// variant, or else the best. Throws Error, naming the path and the cause, unless it is sound.
  static std::shared_ptr<const Library> open(const std::filesystem::path& path,
                                             const std::string& variant = "");
  /// These touch no disk. The second takes a shared object that needs no weights.
  static std::shared_ptr<const Library> in_memory(codegen::ObjectCode code);
  static std::shared_ptr<const Library> in_memory(std::string_view file);

  /// Only opens the file.
  explicit Library(const std::filesystem::path& path);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  /// Takes the code that the file was linked from for loading, and loads it if this system can.
  void adopt(codegen::ObjectCode code);

  /// Gives a path to the open file.
  std::filesystem::path path() const;
  io::MappedFile contents() const { return io::MappedFile(path()); }
  /// A library that was saved has none.
  const std::optional<codegen::ObjectCode>& object_code() const { return code_; }
  const System& system() const { return code_ ? *code_->system : *kThisSystem; }
  const codegen::Traits& traits() const { return traits_; }
  /// The name is empty unless the library was saved with its weights in another file.
  const std::string& weights_file_name() const { return weights_file_name_; }
  const io::MappedFile& weights_file() const { return weights_file_.value(); }

  bool is_loaded() const { return api_ != nullptr; }
  /// These throw Error unless it is loaded.
  const mt_library& api() const;
  using Handle = std::unique_ptr<minitvm_context, void (*)(minitvm_context*)>;
  Handle new_context(int threads) const;
  /// The variant that its contexts run.
  const mt_program& program() const;
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// The inputs that a run updates in place.
  std::span<const mt_state_input> state() const { return state_; }
  std::span<const mt_resized_input> resized_state() const { return resized_; }
  /// This is null unless the library is a language model.
  const mt_language_model* language_model() const { return language_model_; }
  /// These are null for the oldest libraries.
  const mt_memory* memory() const { return memory_; }
  const mt_threads* threads() const { return threads_; }

 private:
  void load();
  void finish_opening(const std::filesystem::path& own_path);

  int descriptor_;
  std::optional<codegen::ObjectCode> code_;
  codegen::Traits traits_;
  std::string variant_;
  std::string weights_file_name_;
  std::optional<io::MappedFile> weights_file_;
  /// This is null if the library has its weights inside.
  const char* weights_ = nullptr;
  void* handle_ = nullptr;
  const mt_library* api_ = nullptr;
  std::span<const mt_state_input> state_;
  std::span<const mt_resized_input> resized_;
  const mt_language_model* language_model_ = nullptr;
  const mt_memory* memory_ = nullptr;
  const mt_threads* threads_ = nullptr;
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

  /// Sets the seed from which the next run's random numbers are derived.
  void seed(uint64_t value);

  /// These are for calling the library's other functions.
  minitvm_context* get() const { return context_.get(); }
  void throw_any_error() const;

 private:
  struct SpareBuffer;

  void prepare_run(mt_site_profile* profile);

  std::shared_ptr<const Library> library_;
  /// There is one for each output, which is null until that output has been large.
  std::vector<std::shared_ptr<SpareBuffer>> spares_;
  Library::Handle context_;
  bool holds_state_ = false;
  bool prints_ = false;
};

}  // namespace minitvm
