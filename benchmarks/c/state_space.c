/* A dense linear system of N states, driven by a sine. Build with -DN=10. */
#include <math.h>

#define H 1e-3

static double columns[N][N];

static inline void derivative(double t, const double *restrict x, double *restrict dx) {
    const double u = sin(2 * M_PI * t);
    for (int i = 0; i < N; i++) dx[i] = u;
    for (int j = 0; j < N; j++)
        for (int i = 0; i < N; i++) dx[i] += columns[j][i] * x[j];
}

#include "rk4.h"

void run(long steps, double *rows) {
    double x[N] = {0};
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) columns[j][i] = cos(1 + i + 2.0 * j * j) / N - 2 * (i == j);
    for (long tick = 0; tick <= steps; tick++) {
        *rows++ = x[0];
        rk4(tick * H, x);
    }
}
