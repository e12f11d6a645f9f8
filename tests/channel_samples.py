"""Programs that make all three advisors ask questions, and small helpers to compile them."""

import subprocess
from pathlib import Path

from suboz.compiler.command import Compile, classify

C_PROGRAM = r"""
int printf(const char *, ...);
static volatile unsigned total;
__attribute__((noinline)) void sink(unsigned x) { total = total * 31 + x; }
static unsigned tiny(unsigned x) { return x + 1; }
static unsigned once(unsigned x) { if (x & 4) sink(x); return tiny(x) * 3; }
unsigned branchy(unsigned x) {
  if (x & 1) { sink(x); sink(x + 2); } else { sink(x * 3); sink(x ^ 9); }
  if (x > 99) sink(tiny(x));
  return total;
}
unsigned pressure(const unsigned *p, unsigned n) {
  unsigned a = p[0], b = p[1], c = p[2], d = p[3], e = p[4], f = p[5], g = p[6], h = p[7], i = p[8];
  while (n--) {
    sink(a);
    a += b; b ^= c; c += d / (h | 1); d *= e; e += f << (g & 7); f -= g; g += h; h ^= i; i += a;
    if (a & 8) sink(e + i);
  }
  return a + b + c + d + e + f + g + h + i;
}
int main(int count, char **words) {
  unsigned seeds[9];
  for (unsigned k = 0; k < 9; k++) seeds[k] = branchy(tiny(k) * count);
  unsigned mixed = once(pressure(seeds, 40 + count));
  printf("%u %u\n", mixed, branchy(mixed));
  return 0;
}
"""

CXX_PROGRAM = r"""
void release(void *) noexcept;
void *acquire(unsigned long);
void use(long);
template <class T> struct Vector {
  T *items = nullptr;
  unsigned long count = 0, room = 0;
  ~Vector() { if (items) release(items); }
  T &operator[](unsigned long i) { return items[i]; }
  void grow() {
    T *fresh = static_cast<T *>(acquire((room = room * 2 + 1) * sizeof(T)));
    for (unsigned long i = 0; i < count; i++) fresh[i] = items[i];
    release(items);
    items = fresh;
  }
  void push(T item) { if (count == room) grow(); items[count++] = item; }
  template <class F> void each(F f) { for (unsigned long i = 0; i < count; i++) f((*this)[i]); }
};
struct Shape { virtual long area() const { return 0; } };
struct Square : Shape {
  long side;
  Square(long s) : side(s) {}
  long area() const override { return side * side; }
};
static long measure(const Shape &shape) { return shape.area(); }
long work(int n) {
  Vector<int> small;
  Vector<long> large;
  for (int i = 0; i < n; i++) { small.push(i); large.push(measure(Square(i))); small.push(-i); }
  long sum = 0;
  small.each([&](int x) { use(sum += x); });
  large.each([&](long x) { use(sum ^= x); });
  return sum;
}
"""


def compile_command(clang, folder, text=C_PROGRAM, *flags, name="sample.c") -> Compile:
    """Write a source file and return the command that compiles it at -Oz."""
    source = folder / name
    source.write_text(text)
    command = classify([clang, "-Oz", *flags, "-c", str(source), "-o", str(source.with_suffix(".o"))])
    assert isinstance(command, Compile)
    return command


def take_object(command) -> bytes:
    """Read and remove the command's object, so that it cannot pass for the next compile's."""
    data = Path(command.output).read_bytes()
    Path(command.output).unlink()
    return data


def plain_object(command) -> bytes:
    subprocess.run(command.argv, check=True, capture_output=True)
    return take_object(command)


def program_output(command) -> str:
    """Link the command's object, and return what the program prints."""
    program = Path(command.output).with_suffix("")
    subprocess.run([*command.compiler, command.output, "-o", program], check=True)
    return subprocess.run([program], check=True, capture_output=True, text=True).stdout
