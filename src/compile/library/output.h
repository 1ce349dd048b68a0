#pragma once

namespace minitvm {

/// If this is set, it is called before each run of a library that prints. A library writes through
/// C's standard output, so a language with a buffer of its own must empty that first.
extern void (*flush_before_printing)();

}  // namespace minitvm
