/* The stiff problems of stiff_models.py with their exact Jacobians, and CVODE around them.
   -DROBERTSON and the like choose one, and -DSTATES gives its states. numbalsoda calls `equations`. */
#include <cvode/cvode.h>
#include <math.h>
#include <nvector/nvector_serial.h>
#include <string.h>
#include <sunlinsol/sunlinsol_band.h>
#include <sunlinsol/sunlinsol_dense.h>

#define N STATES
#ifdef BRUSSELATOR
#define J(i, j) SM_ELEMENT_B(matrix, (i), (j))
#else
#define J(i, j) SM_ELEMENT_D(matrix, (i), (j))
#endif

#if defined ROBERTSON
static void slope(const double *restrict y, double *restrict dy) {
    double a = 0.04 * y[0], b = 1e4 * y[1] * y[2], c = 3e7 * y[1] * y[1];
    dy[0] = b - a, dy[1] = a - b - c, dy[2] = c;
}

static void jacobian(const double *y, SUNMatrix matrix) {
    J(0, 0) = -0.04, J(0, 1) = 1e4 * y[2], J(0, 2) = 1e4 * y[1];
    J(1, 0) = 0.04, J(1, 1) = -1e4 * y[2] - 6e7 * y[1], J(1, 2) = -1e4 * y[1];
    J(2, 1) = 6e7 * y[1];
}

#elif defined HIRES
static void slope(const double *restrict y, double *restrict dy) {
    double bound = 280 * y[5] * y[7];
    dy[0] = -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007;
    dy[1] = 1.71 * y[0] - 8.75 * y[1];
    dy[2] = -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4];
    dy[3] = 8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3];
    dy[4] = -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6];
    dy[5] = -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6];
    dy[6] = bound - 1.81 * y[6];
    dy[7] = -dy[6];
}

static void jacobian(const double *y, SUNMatrix matrix) {
    J(0, 0) = -1.71, J(0, 1) = 0.43, J(0, 2) = 8.32;
    J(1, 0) = 1.71, J(1, 1) = -8.75;
    J(2, 2) = -10.03, J(2, 3) = 0.43, J(2, 4) = 0.035;
    J(3, 1) = 8.32, J(3, 2) = 1.71, J(3, 3) = -1.12;
    J(4, 4) = -1.745, J(4, 5) = 0.43, J(4, 6) = 0.43;
    J(5, 3) = 0.69, J(5, 4) = 1.71, J(5, 5) = -280 * y[7] - 0.43, J(5, 6) = 0.69;
    J(5, 7) = -280 * y[5];
    J(6, 5) = 280 * y[7], J(6, 6) = -1.81, J(6, 7) = 280 * y[5];
    J(7, 5) = -280 * y[7], J(7, 6) = 1.81, J(7, 7) = -280 * y[5];
}

#elif defined VAN_DER_POL
static void slope(const double *restrict y, double *restrict dy) {
    dy[0] = y[1], dy[1] = 1000 * (1 - y[0] * y[0]) * y[1] - y[0];
}

static void jacobian(const double *y, SUNMatrix matrix) {
    J(0, 1) = 1, J(1, 0) = -2000 * y[0] * y[1] - 1, J(1, 1) = 1000 * (1 - y[0] * y[0]);
}

#elif defined BRUSSELATOR
/* u and v take turns, which gives two bands on each side. */
#define RATE ((N / 2 + 1.0) * (N / 2 + 1.0) / 50)

static inline void cell(const double *left, const double *y, const double *right, double *dy) {
    double made = y[0] * y[0] * y[1];
    dy[0] = 1 + made - 4 * y[0] + RATE * (left[0] - 2 * y[0] + right[0]);
    dy[1] = 3 * y[0] - made + RATE * (left[1] - 2 * y[1] + right[1]);
}

static void slope(const double *restrict y, double *restrict dy) {
    const double edge[] = {1, 3};
    cell(edge, y, y + 2, dy);
    for (int i = 2; i < N - 2; i += 2) cell(y + i - 2, y + i, y + i + 2, dy + i);
    cell(y + N - 4, y + N - 2, edge, dy + N - 2);
}

static void jacobian(const double *y, SUNMatrix matrix) {
    for (int i = 0; i < N; i += 2) {
        double uv = y[i] * y[i + 1], uu = y[i] * y[i];
        J(i, i) = 2 * uv - 4 - 2 * RATE, J(i, i + 1) = uu;
        J(i + 1, i) = 3 - 2 * uv, J(i + 1, i + 1) = -uu - 2 * RATE;
    }
    for (int i = 2; i < N; i++) J(i, i - 2) = J(i - 2, i) = RATE;
}

#elif defined MOTOR
static const double R = 4, L = 2.75e-6, K = 0.0274, INERTIA = 3.2e-6, DRAG = 3.5e-6;
static double voltage, integral;

static void control(long tick, const double *y) {
    double error = 100 * sin(2 * M_PI * 2 * (tick * 1e-3)) - y[1];
    if (!tick) integral = 0;
    voltage = 0.05 * error + integral;
    integral += 2 * 1e-3 * error;
}

static void slope(const double *restrict y, double *restrict dy) {
    dy[0] = (voltage - R * y[0] - K * y[1]) * (1 / L);
    dy[1] = (K * y[0] - DRAG * y[1]) * (1 / INERTIA);
}

static void jacobian(const double *y, SUNMatrix matrix) {
    J(0, 0) = -R / L, J(0, 1) = -K / L, J(1, 0) = K / INERTIA, J(1, 1) = -DRAG / INERTIA;
}
#endif

void equations(double t, const double *y, double *dy, void *data) { slope(y, dy); }

static int on_slope(double t, N_Vector y, N_Vector dy, void *data) {
    slope(NV_DATA_S(y), NV_DATA_S(dy));
    return 0;
}

static int on_jacobian(double t, N_Vector y, N_Vector dy, SUNMatrix matrix, void *data, N_Vector a,
                       N_Vector b, N_Vector c) {
    jacobian(NV_DATA_S(y), matrix);
    return 0;
}

static void *cvode;
static N_Vector state;

/* All memory is allocated here, outside the time that is measured. */
void prepare(void) {
    SUNContext context;
    SUNContext_Create(0, &context);
    state = N_VNew_Serial(N, context);
    N_VEnableFusedOps_Serial(state, SUNTRUE);
    N_VConst(1, state);
    cvode = CVodeCreate(CV_BDF, context);
    CVodeInit(cvode, on_slope, 0, state);
#ifdef BRUSSELATOR
    SUNMatrix matrix = SUNBandMatrix(N, 2, 2, context);
    CVodeSetLinearSolver(cvode, SUNLinSol_Band(state, matrix, context), matrix);
#else
    SUNMatrix matrix = SUNDenseMatrix(N, N, context);
    CVodeSetLinearSolver(cvode, SUNLinSol_Dense(state, matrix, context), matrix);
#endif
    CVodeSetJacFn(cvode, on_jacobian);
    CVodeSetMaxNumSteps(cvode, 100000);
    CVodeSetMaxErrTestFails(cvode, 50);
}

/* Writes a row after each tick. Returns whether it got to the end. */
int solve(const double *start, double step, long ticks, double relative, double absolute,
          double *rows) {
    double *y = NV_DATA_S(state), reached;
    memcpy(y, start, N * sizeof *y);
    CVodeSStolerances(cvode, relative, absolute);
    for (long tick = 0; tick < ticks; tick++) {
#ifdef MOTOR
        control(tick, y);
#endif
        CVodeReInit(cvode, 0, state);
        if (CVode(cvode, step, state, &reached, CV_NORMAL) < 0) return 0;
        memcpy(rows + tick * N, y, N * sizeof *y);
    }
    return 1;
}
