#include <cstdlib>
#include <exception>
#include <iostream>
#include <new>

#include "cli/commands.h"
#include "cli/interrupt.h"
#include "support/base/error.h"

namespace {

enum ExitCode : uint8_t {
  Success = 0,
  FailedCheck = 1,
  BadInput = 2,
  InternalFault = 3,
  Interrupted = 130
};

ExitCode report_bad_input(std::string_view message) {
  std::cerr << "minitvm: error: " << message << '\n';
  return BadInput;
}

ExitCode report_internal_fault(std::string_view message) {
  std::cerr << "minitvm: " << message << "\nThis is a fault in MiniTVM; please report it.\n";
  return InternalFault;
}

ExitCode complain(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
    return report_internal_fault("internal error");
  } catch (const minitvm::Error& error) {
    return report_bad_input(error.what());
  } catch (const std::bad_alloc&) {
    return report_bad_input("out of memory");
  } catch (const minitvm::InternalError& error) {
    return report_internal_fault(error.what());
  } catch (const std::exception& error) {
    return report_internal_fault(std::string("internal error: ") + error.what());
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace minitvm;
  // Memory can also run out where nothing may be thrown, as when a JSON value is destroyed.
  std::set_terminate([] { std::_Exit(complain(std::current_exception())); });
  cli::clean_up_on_signals();
  try {
    const std::optional<cli::Arguments> arguments = cli::parse_arguments(argc, argv);
    if (!arguments) return Success;
    const cli::Outcome outcome = cli::execute(*arguments);
    const bool is_whole_line = outcome.results.empty() || outcome.results.ends_with('\n');
    std::cout << outcome.results << (is_whole_line ? "" : "\n") << std::flush;
    if (!std::cout) fail("cannot write to standard output");
    if (outcome.interrupted) return Interrupted;
    return outcome.passed ? Success : FailedCheck;
  } catch (...) {
    return complain(std::current_exception());
  }
}
