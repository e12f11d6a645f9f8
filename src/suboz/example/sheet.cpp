#include "sheet.h"
#include <stdio.h>

static Cell failed(const char *error) { return {0, 0, Cell::done, 0, error}; }

static long combine(Op op, long left, long right) {
    switch (op) {
    case Op::add: return left + right;
    case Op::subtract: return left - right;
    case Op::multiply: return left * right;
    case Op::divide: return left / right;
    case Op::least: return left < right ? left : right;
    default: return left < right ? right : left;
    }
}

void Sheet::define(Text line) {
    Lexer lexer(line);
    Text name = lexer.take().text;
    size_t first = steps_.size();
    const char *error = lexer.skip('=') ? compile(lexer, steps_) : "a missing =";
    cells_.put(name, error ? failed(error) : Cell{first, steps_.size() - first, Cell::waiting, 0, nullptr});
}

Cell Sheet::evaluate(Text name) {
    Cell *cell = cells_.find(name);
    if (!cell)
        return failed("an unknown cell");
    if (cell->state != Cell::waiting)
        return cell->state == Cell::done ? *cell : failed("a circular reference");
    cell->state = Cell::running;
    List<long> stack;
    for (size_t index = 0; index < cell->step_count; ++index) {
        const Step &step = steps_[cell->first_step + index];
        if (step.op == Op::constant) {
            stack.push(step.value);
        } else if (step.op == Op::load) {
            Cell other = evaluate(step.name);
            if (other.error)
                return *cell = failed(other.error);
            stack.push(other.value);
        } else if (step.op == Op::negate) {
            stack.push(-stack.pop());
        } else {
            long right = stack.pop(), left = stack.pop();
            if (step.op == Op::divide && right == 0)
                return *cell = failed("a division by zero");
            stack.push(combine(step.op, left, right));
        }
    }
    return *cell = {0, 0, Cell::done, stack.pop(), nullptr};
}

void Sheet::print() {
    List<Text> names;
    cells_.each([&](Text name, const Cell &) { names.push(name); });
    names.sort([](Text one, Text other) {
        int order = memcmp(one.begin(), other.begin(), one.first(other.size()).size());
        return order ? order < 0 : one.size() < other.size();
    });
    for (Text name : names) {
        Cell cell = evaluate(name);
        printf("  %-8.*s", static_cast<int>(name.size()), name.begin());
        cell.error ? printf("has %s\n", cell.error) : printf("%ld\n", cell.value);
    }
}
