/* A damped, driven double pendulum of unit masses and lengths: mostly trigonometry. */
#include <math.h>

#define N 4
#define H 1e-3

static inline void derivative(double t, const double *restrict x, double *restrict dx) {
    const double s = sin(x[0] - x[1]), c = cos(x[0] - x[1]);
    const double upper = 5 * sin(M_PI * t) - x[3] * x[3] * s - 2 * 9.81 * sin(x[0]) - x[2];
    const double lower = x[2] * x[2] * s - 9.81 * sin(x[1]) - x[3];
    const double determinant = 2 - c * c;
    dx[0] = x[2], dx[1] = x[3];
    dx[2] = (upper - c * lower) / determinant;
    dx[3] = (2 * lower - c * upper) / determinant;
}

#include "rk4.h"

void run(long steps, double *rows) {
    double x[N] = {1, 0.5, 0, 0};
    for (long tick = 0; tick <= steps; tick++) {
        *rows++ = x[0];
        rk4(tick * H, x);
    }
}
