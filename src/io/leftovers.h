#pragma once

// The temporary files that a process would leave behind if a signal ended it now.

namespace minitvm::io {

/// `path` must last until it is dropped.
void note_leftover(const char* path);
void drop_leftover(const char* path);

/// For a signal handler, which must run on the only thread that makes such files.
void remove_leftovers();

}  // namespace minitvm::io
