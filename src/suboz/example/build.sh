#!/bin/sh
# An ordinary size-conscious build. It needs no make and no C++ library.
set -e
for name in lexer compiler sheet main; do
    $LAUNCHER "$CXX" -Oz -std=c++17 -fno-exceptions -fno-rtti -ffunction-sections -fdata-sections -c $name.cpp
done
$LAUNCHER "$CC" lexer.o compiler.o sheet.o main.o -Wl,--gc-sections -o sheet
