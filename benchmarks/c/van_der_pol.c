/* Two states and little else: the time is the latency of one chain of operations. */
#define N 2
#define H 1e-3

static inline void derivative(double t, const double *restrict x, double *restrict dx) {
    dx[0] = x[1];
    dx[1] = 2 * (1 - x[0] * x[0]) * x[1] - x[0];
}

#include "rk4.h"

void run(long steps, double *rows) {
    double x[N] = {2, 0};
    for (long tick = 0; tick <= steps; tick++) {
        *rows++ = x[0];
        rk4(tick * H, x);
    }
}
