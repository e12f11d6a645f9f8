// A thermostat: it filters a sensor's readings and switches a heater.
#include "firmware.h"

enum kind { PLAIN, SMOOTHED, PEAK };
struct filter { enum kind kind; int low, high; };

static const short samples[] = {181, 176, -990, 169, 188, 214, 231, 1500, 226, 197, 172, 165};
static int smoothed = 180, peak;

static int apply(const struct filter *filter, int value) {
    if (filter->kind == SMOOTHED) {
        smoothed += (value - smoothed) / 4;
        print_reading("  smoothed", smoothed);
        value = smoothed;
    } else if (filter->kind == PEAK) {
        peak = value > peak ? value : peak - 1;
        print_reading("  peak", peak);
        value = peak;
    }
    return value < filter->low ? filter->low : value > filter->high ? filter->high : value;
}

void control(void) {
    int is_heating = 0, switches = 0;
    for (unsigned index = 0; index < sizeof samples / sizeof *samples; index++) {
        struct filter sensor = {PLAIN, -400, 850}, demand = {PLAIN, 0, 40};
        int reading = apply(&sensor, samples[index]);
        if (reading != samples[index]) {
            print("sensor fault\n");
            continue;
        }
        int need = apply(&demand, 200 - reading), was_heating = is_heating;
        is_heating = need > (is_heating ? 0 : 15);
        switches += is_heating != was_heating;
        print_reading("room", reading);
        print(is_heating ? "  heating\n" : "  idle\n");
    }
    print_count("switched ", switches);
    print(" times\n");
}
