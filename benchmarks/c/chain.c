/* N first-order lags in series, each with its own rate, driven by a sine. Build with -DN=50. */
#include <math.h>

#define H 1e-3

static double rates[N];

static inline void derivative(double t, const double *restrict x, double *restrict dx) {
    dx[0] = rates[0] * (sin(2 * M_PI * t) - x[0]);
    for (int i = 1; i < N; i++) dx[i] = rates[i] * (x[i - 1] - x[i]);
}

#include "rk4.h"

void run(long steps, double *rows) {
    double x[N];
    for (int i = 0; i < N; i++) rates[i] = 100 + i % 7, x[i] = 1;
    for (long tick = 0; tick <= steps; tick++) {
        *rows++ = x[N - 1];
        rk4(tick * H, x);
    }
}
