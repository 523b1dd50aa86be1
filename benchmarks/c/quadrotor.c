/* The quadrotor_pd example. The state is position, velocity, quaternion, rates, rotor speeds. */
#include <math.h>

#define N 17
#define H 1e-3
#define G 9.81
#define MASS 1.4
#define KF 1.2e-5
#define KM 1.5e-7
#define LEVER (KF * 0.225 * M_SQRT1_2)
#define TOP (800.0 * 800.0)

static double command[4];

static inline void derivative(double t, const double *restrict x, double *restrict dx) {
    const double w = x[6], i = x[7], j = x[8], k = x[9], p = x[10], q = x[11], r = x[12];
    const double a = x[13] * x[13], b = x[14] * x[14], c = x[15] * x[15], d = x[16] * x[16];
    const double push = (a + b + c + d) * (KF / MASS);
    dx[0] = x[3], dx[1] = x[4], dx[2] = x[5];
    dx[3] = 2 * (i * k + w * j) * push;
    dx[4] = 2 * (j * k - w * i) * push;
    dx[5] = (w * w + k * k - i * i - j * j) * push - G;
    dx[6] = -0.5 * (i * p + j * q + k * r);
    dx[7] = 0.5 * (w * p + j * r - k * q);
    dx[8] = 0.5 * (w * q + k * p - i * r);
    dx[9] = 0.5 * (w * r + i * q - j * p);
    dx[10] = (a + b - c - d) * (LEVER / 0.02) - 0.5 * q * r;
    dx[11] = (b + c - a - d) * (LEVER / 0.02) + 0.5 * r * p;
    dx[12] = (a - b + c - d) * (KM / 0.03);
    for (int n = 0; n < 4; n++) dx[13 + n] = (command[n] - x[13 + n]) * (1 / 0.02);
}

#include "rk4.h"

static inline double lesser(double a, double b) { return a < b ? a : b; }
static inline double greater(double a, double b) { return a > b ? a : b; }

static void mix(double thrust, const double *torque) {
    const double roll = torque[0] * (1 / (4 * LEVER)), pitch = torque[1] * (1 / (4 * LEVER));
    double a = roll - pitch, b = roll + pitch;
    const double reach = greater(fabs(a), fabs(b)), room = lesser(reach, TOP / 2);
    if (reach > room) a *= room / reach, b *= room / reach;
    const double base = clip(thrust * (1 / (4 * KF)), room, TOP - room);
    const double most = lesser(TOP - base - fabs(a), base - fabs(b));
    const double least = -lesser(base - fabs(a), TOP - base - fabs(b));
    const double yaw = clip(torque[2] * (1 / (4 * KM)), least, most);
    const double squares[4] = {base + a + yaw, base + b - yaw, base - a + yaw, base - b - yaw};
    for (int n = 0; n < 4; n++) command[n] = sqrt(clip(squares[n], 0, TOP));
}

static void steer(double t, const double *x, double heading, double *thrust, double *wanted) {
    const double rate = 2 * M_PI / 10, c = 2 * cos(rate * t), s = 2 * sin(rate * t);
    const double ax = -rate * rate * c + 4 * (c - x[0]) + 3 * (-rate * s - x[3]);
    const double ay = -rate * rate * s + 4 * (s - x[1]) + 3 * (rate * c - x[4]);
    const double up = greater(G + 4 * (1 - x[2]) - 3 * x[5], 0.1 * G);
    const double level = sqrt(ax * ax + ay * ay), scale = level > up ? up / level : 1;
    const double forward = scale * (cos(heading) * ax + sin(heading) * ay);
    const double left = scale * (cos(heading) * ay - sin(heading) * ax);
    const double upright = forward * forward + up * up;
    wanted[0] = atan2(-left, sqrt(upright)), wanted[1] = atan2(forward, up), wanted[2] = 0;
    *thrust = MASS * sqrt(upright + left * left);
}

/* Records the position on every tick. */
void run(long steps, double *rows) {
    const double hover = sqrt(MASS * G / (4 * KF));
    double x[N] = {[6] = 1, [13] = hover, hover, hover, hover}, thrust = 0, wanted[3] = {0};
    for (long tick = 0; tick <= steps; tick++) {
        const double w = x[6], i = x[7], j = x[8], k = x[9];
        if (tick % 5 == 0) {
            const double side = 2 * (j * k + w * i), top = w * w + k * k - i * i - j * j;
            const double attitude[3] = {
                atan2(side, top),
                atan2(2 * (w * j - i * k), sqrt(side * side + top * top)),
                atan2(2 * (i * j + w * k), w * w - k * k + i * i - j * j),
            };
            if (tick % 50 == 0) steer(tick * H, x, attitude[2], &thrust, wanted);
            double torque[3];
            for (int n = 0; n < 3; n++) {
                double error = wanted[n] - attitude[n];
                error -= 2 * M_PI * rint(error * (1 / (2 * M_PI)));
                torque[n] = 5 * (n == 2 ? clip(error, -0.12, 0.12) : error) - 0.5 * x[10 + n];
            }
            mix(thrust, torque);
        }
        for (int n = 0; n < 3; n++) *rows++ = x[n];
        const double scale = 1.5 - 0.5 * (w * w + i * i + j * j + k * k);
        for (int n = 6; n < 10; n++) x[n] *= scale;
        rk4(tick * H, x);
    }
}
