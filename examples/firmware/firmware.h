#pragma once

void put(char character);
void print(const char *text);
void print_reading(const char *label, int tenths);
void print_count(const char *label, int count);
void control(void);
