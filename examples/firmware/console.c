#include "firmware.h"

void print(const char *text) {
    while (*text)
        put(*text++);
}

static void print_number(int value, int width, int decimals) {
    char digits[12];
    int count = 0;
    for (unsigned rest = value < 0 ? -(unsigned)value : value; rest || count <= decimals; rest /= 10)
        digits[count++] = '0' + rest % 10;
    for (int used = count + (value < 0) + (decimals > 0); used < width; used++)
        put(' ');
    if (value < 0)
        put('-');
    while (count) {
        if (count == decimals)
            put('.');
        put(digits[--count]);
    }
}

void print_reading(const char *label, int tenths) {
    print(label);
    print_number(tenths, 6, 1);
}

void print_count(const char *label, int count) {
    print(label);
    print_number(count, 0, 0);
}
