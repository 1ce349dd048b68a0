"""Times Fourier transforms beside NumPy's, on one thread.

`compiled` is the compiled code alone, on separate real and imaginary parts. A jitted call also
splits its complex argument and joins its result, which `with parts` includes.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import report
from race import PAGE

import minitvm as mt

CASES = [
    ("fft", (1024,)),
    ("fft", (1000,)),
    ("fft", (65536,)),
    ("fft2", (256, 256)),
    ("rfft", (1024,)),
    ("rfft", (65536,)),
    ("rfft2", (256, 256)),
]


def microseconds(calls: list[Callable[[], object]], repeats: int) -> list[float]:
    """Times the calls in turns, and gives the best processor time of each."""
    best = [float("inf")] * len(calls)
    for _ in range(15):
        for i, call in enumerate(calls):
            start = time.process_time()
            for _ in range(repeats):
                call()
            best[i] = min(best[i], (time.process_time() - start) / repeats * 1e6)
    return best


def measure(name: str, shape: tuple[int, ...]) -> list[float]:
    parts = np.random.default_rng(0).standard_normal((1 if name[0] == "r" else 2, *shape))
    x = parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]
    compiled = mt.compile(mt.jit(getattr(mt.fft, name)).graph(x), threads=1)

    def with_parts() -> np.ndarray:
        real, imag = compiled(*(x.real, x.imag)[: len(parts)])
        z = np.empty(real.shape, complex)
        z.real, z.imag = real, imag
        return z

    reference = partial(getattr(np.fft, name), x)
    np.testing.assert_allclose(with_parts(), reference(), atol=1e-10)
    return microseconds([partial(compiled, *parts), with_parts, reference], 200_000 // x.size)


def main() -> None:
    rows = [
        [f"`{name}` of {' by '.join(map(str, shape))}", *(f"{t:.0f}" for t in measure(name, shape))]
        for name, shape in CASES
    ]
    table = report.table(["Transform", "Compiled, µs", "With parts, µs", "NumPy, µs"], rows)
    print(text := f"{table}\n\n{report.processor()}; NumPy {np.__version__}.")
    report.write(PAGE, text, "fourier")


if __name__ == "__main__":
    main()
