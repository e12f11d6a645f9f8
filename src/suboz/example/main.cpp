#include "sheet.h"

int main() {
    const char *lines[] = {
        "flash = 64 * 1024", "code = 51200 + 9 * 1000", "data = max(2048, code / 16, 3000)",
        "free = flash - (code + data)", "used = 100 - free * 100 / flash", "loop = 1 + loop",
    };
    Sheet sheet;
    for (const char *line : lines)
        sheet.define(line);
    sheet.print();
}
