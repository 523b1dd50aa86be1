/* The including file defines N, H and derivative(t, x, dx). */
static inline void rk4(double t, double *restrict x) {
    double k1[N], k2[N], k3[N], k4[N], probe[N];
    derivative(t, x, k1);
    for (int i = 0; i < N; i++) probe[i] = x[i] + H / 2 * k1[i];
    derivative(t + H / 2, probe, k2);
    for (int i = 0; i < N; i++) probe[i] = x[i] + H / 2 * k2[i];
    derivative(t + H / 2, probe, k3);
    for (int i = 0; i < N; i++) probe[i] = x[i] + H * k3[i];
    derivative(t + H, probe, k4);
    for (int i = 0; i < N; i++) x[i] += H / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]);
}

static inline double clip(double u, double low, double high) {
    return u < low ? low : u > high ? high : u;
}
