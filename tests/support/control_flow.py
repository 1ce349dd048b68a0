"""ONNX models with a branch, a loop and a scan, each a differentiable function of x and w."""

from onnx_models import parsed

_IF = """(double[n] x, double[n] w) => (double[m] y) {
    zero = Constant<value = double {0}>()
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    xw = Mul(x, w)
    y = If(positive) <
        then_branch = a () => (double[k] u) { t = Tanh(xw)  u = Concat<axis = 0>(t, xw) },
        else_branch = b () => (double[n] v) { s = Sin(xw)  v = Mul(s, x) }>
}"""

# It runs until the state is large, and keeps every state.
_LOOP = """(double[n] x, double[n] w) => (double[n] y, double[steps, n] states) {
    most = Constant<value = int64 {50}>()
    go = Constant<value = bool {1}>()
    y, states = Loop(most, go, x) <body = step (int64 i, bool on, double[n] h)
            => (bool more, double[n] next, double[n] kept) {
        hw = Mul(h, w)
        push = Sin(hw)
        grown = Add(h, push)
        rate = Constant<value = double {1.3}>()
        next = Mul(grown, rate)
        kept = Cos(next)
        size = ReduceSumSquare<keepdims = 0>(next)
        limit = Constant<value = double {60}>()
        more = Less(size, limit)
    }>
}"""

_SCAN = """(double[n] x, double[n] w) => (double y, double[n] states) {
    first = ReduceSum<keepdims = 0>(w)
    y, states = Scan(first, x, w) <num_scan_inputs = 2, scan_input_directions = [0, 1],
            body = step (double h, double a, double b) => (double next, double kept) {
        ha = Mul(h, a)
        mixed = Add(ha, b)
        next = Tanh(mixed)
        kept = Mul(next, first)
    }>
}"""

MODELS = {"If": parsed(_IF), "Loop": parsed(_LOOP), "Scan": parsed(_SCAN)}
