# One program with no C library, for five targets: make BOARD=cortex-m run
BOARD = cortex-m
CC = clang
LTO =

TARGET_cortex-m = --target=thumbv7em-none-eabi -mcpu=cortex-m4
TARGET_riscv = --target=riscv32-unknown-elf -march=rv32imc
TARGET_aarch64 = --target=aarch64-none-elf
TARGET_x86-64 = --target=x86_64-linux-gnu -static -fno-pic
TARGET_wasm = --target=wasm32-unknown-unknown
RUN_cortex-m = qemu-arm
RUN_riscv = qemu-riscv32
RUN_aarch64 = qemu-aarch64
RUN_x86-64 = qemu-x86_64
RUN_wasm = node host.cjs

CFLAGS = $(TARGET_$(BOARD)) $(LTO) -Oz -ffreestanding -ffunction-sections -fdata-sections -fomit-frame-pointer
LDFLAGS = $(TARGET_$(BOARD)) $(LTO) -Oz -nostdlib -fuse-ld=lld -Wl,--gc-sections $(if $(filter wasm,$(BOARD)),,-T link.ld)

image: board.o console.o main.o
	$(CC) $(LDFLAGS) $^ -o $@

%.o: %.c firmware.h
	$(CC) $(CFLAGS) -c $< -o $@

run:
	@$(RUN_$(BOARD)) ./image

check:
	$(RUN_$(BOARD)) ./image | diff - expected.txt

.PHONY: run check
