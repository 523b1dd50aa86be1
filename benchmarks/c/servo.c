/* A DC motor under two limited PI loops, at 2 and 10 ms, that follows a square wave. */
#define N 2
#define H 1e-3

static double voltage;

static inline void derivative(double t, const double *restrict x, double *restrict dx) {
    dx[0] = -100 * x[0] - 5 * x[1] + 100 * voltage;
    dx[1] = 50 * x[0] - 0.1 * x[1];
}

#include "rk4.h"

static inline double pi(double error, double kp, double ki, double limit, double T, double *sum) {
    const double wanted = kp * error + *sum;
    if (!(wanted > limit && error > 0) && !(wanted < -limit && error < 0)) *sum += T * ki * error;
    return clip(wanted, -limit, limit);
}

void run(long steps, double *rows) {
    double x[N] = {0}, current = 0, outer = 0, inner = 0;
    for (long tick = 0; tick <= steps; tick++) {
        const double wanted = tick % 2000 < 1000 ? 100 : 0;
        if (tick % 10 == 0) current = pi(wanted - x[1], 0.5, 2, 5, 10 * H, &outer);
        if (tick % 2 == 0) voltage = pi(current - x[0], 2, 200, 24, 2 * H, &inner);
        *rows++ = x[1];
        rk4(tick * H, x);
    }
}
