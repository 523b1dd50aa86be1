/* Replays recorded inputs through an export, on QEMU's MPS2 board. Files go through semihosting. */
#include <stdint.h>
#include <stdio.h>

#include "model.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define SYSTICK_MASK 0xFFFFFFu
/* SysTick counts at 25 MHz, and under `-icount shift=0` an instruction takes 1 ns. */
#define INSTRUCTIONS_PER_COUNT 40

void _start(void);

static void reset(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20; /* Turns the FPU on. */
    _start();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset};

int main(void) {
    static model_state state;
    static model_inputs in;
    model_parameters parameters;
    model_outputs out;
    FILE *inputs = fopen("inputs", "rb"), *outputs = fopen("outputs", "wb");
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_CONTROL = 5; /* On, from the processor's clock. */
    model_defaults(&parameters);
    int fault = model_init(&state, &parameters);
    printf("%u\n", (unsigned)sizeof state);
    while (!fault && fread(&in, sizeof in, 1, inputs)) {
        const uint32_t before = SYSTICK_VALUE;
        fault = model_step(&state, &in, &out);
        printf("%lu\n", ((before - SYSTICK_VALUE) & SYSTICK_MASK) * INSTRUCTIONS_PER_COUNT);
        fwrite(&out, sizeof out, 1, outputs);
    }
    fclose(outputs);
    return fault;
}
