ENTRY(_start)
SECTIONS {
  . = 0x10000;
  .text : { *(.text .text.*) *(.rodata .rodata.* .srodata*) }
  . = 0x20000000;
  .data : { *(.data .data.* .sdata*) }
  .bss : { *(.bss .bss.* .sbss*) }
  /DISCARD/ : { *(.note* .ARM.exidx*) }
}
