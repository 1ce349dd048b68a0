// What the program that holds MiniTVM, such as Python, can lend to the libraries that it runs.
#pragma once

#include "runtime/library.h"

namespace minitvm {

/// If this is set, it is called before each run of a library that prints. A library writes through
/// C's standard output, so a language with a buffer of its own must empty that first.
extern void (*flush_before_printing)();

/// Makes the runs that this thread starts use the host's threads, or their own if this is null.
void lend_threads(mt_team team);
mt_team lent_threads();

}  // namespace minitvm
